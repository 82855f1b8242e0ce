import subprocess
import sys

import pytest

USE = """
import cache, models, stages
from pipeline import *
assert (cache.OWNER, models.OWNER, stages.OWNER) == ("user",) * 3
assert Pinhole(4, 2, 1, 1, 0, 0).rays().shape == (2, 4, 3)
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [("-c", USE), ("-m", "pipeline", "synth", "--out", "data", "--scenes", "1")])
def test_a_project_may_have_packages_of_our_folders_names(tmp_path, arguments):
    for name in ("cache", "models", "stages"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text('OWNER = "user"')
    run = python(tmp_path, *arguments)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", ["cache", "models", "stages"])
def test_no_other_name_is_installed(tmp_path, name):
    assert "ModuleNotFoundError" in python(tmp_path, "-c", f"import {name}").stderr
