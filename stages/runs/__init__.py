"""A trained run: its settings and checkpoints, and how samples reach its head."""
