"""EVL, the voxel network of EFM3D."""
