"""Mesh and point files."""
