"""How work runs: Numba, SIMD, threads, random streams and torch's devices."""
