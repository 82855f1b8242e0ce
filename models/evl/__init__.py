"""EVL, the voxel network of EFM3D. `grid`, `sight` and `evidence` need neither weights nor torch."""
