import subprocess
import sys

import pytest


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [("-c", "from pipeline import Pinhole"), ("-m", "pipeline", "--help")])
def test_a_module_that_hides_one_of_ours_is_named(tmp_path, arguments):
    (tmp_path / "models.py").touch()
    assert "models.py hides the package 'models'" in python(tmp_path, *arguments).stderr


def test_data_folders_hide_nothing(tmp_path):
    for name in ("cache", "models", "stages"):
        (tmp_path / name).mkdir()
    assert python(tmp_path, "-c", "from pipeline import Pinhole, open_cache").returncode == 0
