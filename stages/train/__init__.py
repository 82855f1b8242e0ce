"""`train-from-cache`."""
