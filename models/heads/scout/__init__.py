"""The scout head: rays through the voxel map, and a small network that sums what each would gain."""
