"""The oracle on a GPU."""
