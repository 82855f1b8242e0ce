"""`cache-evl`: the voxel volumes."""
