"""The same results with AVX-512, AVX2 or SSE alone, and kernels that compile for Arm."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy._core import _multiarray_umath as numpy_build

from pipeline import Scorer, open_cache
from tests.support.caches import pipeline
from tests.support.on_processor import four_stages
from tests.support.shards import write_scene

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not numpy_build.__cpu_features__["AVX2"], reason="needs an x86 host with AVX2"
)
_WIDEST = [name for name in numpy_build.__cpu_dispatch__ if "512" in name or name == "X86_V4"]
PROCESSORS = {
    "AVX2": {
        "NUMBA_CPU_NAME": "haswell",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "NPY_DISABLE_CPU_FEATURES": " ".join(_WIDEST),
    },
    "SSE": {
        "NUMBA_CPU_NAME": "x86-64",
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "NPY_DISABLE_CPU_FEATURES": " ".join(numpy_build.__cpu_dispatch__),
    },
}
KERNELS_AGAINST_THEIR_TWINS = [
    "tests/models/test_oracle.py::test_index_equals_brute_force",
    "tests/models/test_oracle.py::test_labels_equal_brute_force",
    "tests/models/test_oracle.py::test_long_lists_equal_brute_force",
    "tests/models/test_oracle.py::test_no_ray_slips_between_faces",
    "tests/models/test_oracle.py::test_a_region_restricts_both_terms",
    "tests/stages/test_synth.py::test_shading_equals_its_plain_twin",
    "tests/models/test_evidence.py",
    "tests/models/heads/test_sightline.py",
    "tests/models/heads/test_vin.py",
]


def python(variables, *arguments):
    environment = os.environ | {"NUMBA_CPU_FEATURES": "", "OMP_NUM_THREADS": "1"} | variables
    line = [sys.executable, "-m", *map(str, arguments)]
    run = subprocess.run(line, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("processor", PROCESSORS)
def test_kernels_equal_their_plain_twins(processor, tmp_path):
    python(PROCESSORS[processor], "pytest", "--basetemp", tmp_path / "inner", *KERNELS_AGAINST_THEIR_TWINS)


def test_all_stages_give_the_same_on_outside_data(shared_data, tmp_path):
    shards, kitchen = tmp_path / "shards", shared_data / "buildings" / "hololens_kitchen.ply"
    pipeline("synth", "--mesh", kitchen, "--out", shards, "--scenes", 2, "--snippets", 4)
    shutil.copytree(shared_data / "atek", shards / "atek", copy_function=os.symlink)
    four_stages(tmp_path / "native", shards)
    expected = open_cache(tmp_path / "native" / "cache")
    assert len(expected) == 10
    for name, variables in PROCESSORS.items():
        python(variables, "tests.support.on_processor", tmp_path / name, shards)
        found, scorer = open_cache(tmp_path / name / "cache"), Scorer.load(tmp_path / name / "sightline")
        for key, sample in expected.items():
            np.testing.assert_allclose(found[key]["rri"], sample["rri"], rtol=0, atol=1e-5, err_msg=name)
            for volume in ("occ_input", "free_input", "counts"):
                assert np.count_nonzero(found[key][volume] != sample[volume]) <= 10
            assert np.ptp(scorer.score(sample)) > 0


def test_kernels_compile_for_arm(tmp_path):
    write_scene(tmp_path / "shards")
    portable = {"NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    output = python(portable, "tests.support.on_processor", tmp_path, tmp_path / "shards", "--arm")
    for processor in ("neoverse-n1", "apple-m1"):
        assert all(f"{processor} {kernel} uses NEON" in output for kernel in ("sweep", "render_tiles", "nearest_faces"))
