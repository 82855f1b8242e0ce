"""The exact RRI oracle: a wide tree over the mesh, and the CPU and CUDA kernels that walk it."""
