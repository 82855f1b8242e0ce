"""What views have shown of a place, as voxels, and the classical planners that read it."""
