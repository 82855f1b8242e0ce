"""Numba kernels for float32 on the CPU. The torch code beside them serves all else, and is their twin in the tests."""
