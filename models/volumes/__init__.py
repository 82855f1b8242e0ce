"""The voxel grid, and the evidence on it that needs no weights."""
