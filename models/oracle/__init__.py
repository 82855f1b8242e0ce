"""The exact RRI oracle, on the CPU and on CUDA."""
