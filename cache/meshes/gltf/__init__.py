"""glTF 2.0, as .gltf or .glb. trimesh misreads valid files: quantised, sparse, instanced, morphed or skinned ones."""
