"""The commands that fill and keep a cache."""
