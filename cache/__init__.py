"""What is on disk: shards, meshes, the Zarr store and the records they hold."""
