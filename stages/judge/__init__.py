"""`evaluate` and `ablate`."""
