"""The WebDataset export."""
