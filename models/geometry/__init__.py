"""Poses, cameras and point clouds, and the checks of them."""
