import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline import Oracle, Region
from pipeline.models.errors import InputError
from pipeline.models.oracle.devices import why_no_cuda
from tests.support.plain.oracle import CAMERA, clutter


def test_kernels_in_the_simulator():
    run = subprocess.run(
        [sys.executable, "-m", "tests.support.cuda_simulation"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.strip() == "equal", run.stderr


@pytest.mark.skipif(not why_no_cuda(), reason="there is a GPU")
def test_asking_for_an_absent_gpu_says_why():
    with pytest.raises(InputError, match="cannot run on cuda"):
        Oracle(*clutter(0, faces=5)[:2], device="cuda")


@pytest.mark.skipif(bool(why_no_cuda()), reason=why_no_cuda() or "")
@pytest.mark.parametrize("region", [None, Region.between([0, -2, -1], [3, 2, 1])])
@pytest.mark.parametrize("form", ["faces", "surface"])
def test_cuda_equals_the_cpu(form, region):
    vertices, faces, points, poses = clutter(1, faces=5000, points=3000, views=9)
    results = []
    for device in ("cpu", "cuda"):
        growing = Oracle(vertices, faces, form, device).begin(points, region)
        growing.add_view(poses[0], CAMERA)
        results.append(growing.score(poses, CAMERA.scaled(5)))
    for name, value in vars(results[0]).items():
        np.testing.assert_allclose(vars(results[1])[name], value, atol=1e-4, err_msg=name)
