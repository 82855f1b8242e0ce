"""Run by test_oracle_cuda in a process of its own, since Numba chooses its simulator as it is imported."""

import copy

import numpy as np

from pipeline import Oracle, Region
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.mesh import surface
from pipeline.models.oracle.cuda import engine as cuda
from tests.support.plain.oracle import clutter

# Each simulated thread is a real one.
cuda.BLOCK, cuda._MOST_MEASURING_BLOCKS, cuda.kernels.WIDEST_BLOCK, surface.PIECES_ACROSS = 4, 2, 4, 2
camera = Pinhole(4, 3, 3.0, 3.0, 1.4, 1.1)
half, corner = (
    Region.between([-4, -3, -1], [0, 3, 3]),
    Region.between([3, 2, -1], [4, 3, 1]),
)  # The second has no points.
for completeness, size, region in (
    ("faces", 260, None),
    ("surface", 20, None),
    ("faces", 20, half),
    ("faces", 9, corner),
):
    vertices, faces, points, poses = clutter(3, faces=size, points=12, views=2)
    oracles = [Oracle(vertices, faces, completeness, device, coverage_distance=3) for device in ("cpu", "cuda")]
    on_cpu, on_gpu = (oracle.begin(points, region) for oracle in oracles)
    expected, found = on_cpu.score(poses, camera), copy.copy(on_gpu).score(poses, camera)
    assert (expected.rri.max() > 0.01 or region is corner) and 0 < expected.valid_pixels.sum() < 24
    for name, value in vars(expected).items():
        np.testing.assert_allclose(vars(found)[name], value, rtol=1e-4, atol=1e-6, err_msg=name)
    if not region:
        gains = [oracle.coverage_gain(points[:0], poses, camera) for oracle in oracles]
        assert gains[0].any() and np.allclose(*gains, rtol=1e-4)
print("equal")
