import os
import subprocess
import sys


def test_cached_code_does_not_outlive_a_function_that_it_calls(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from inner import value\nfrom pipeline.models.compute.jit import compiled\n"
        "@compiled\ndef call(): return value()\n"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(
            f"from pipeline.models.compute.jit import inlined\n@inlined\ndef value(): return {value}\n"
        )
        line = [sys.executable, "-c", "import outer; print(outer.call())"]
        assert subprocess.check_output(line, cwd=tmp_path, text=True).strip() == value
    assert list(tmp_path.rglob("*.nbi"))


UNWRITABLE = "/dev/null/none"  # Permissions would not stop root.


def run_read_only(folder, temporary):
    """A kernel whose own folder and home take no files."""
    (folder / "__pycache__").touch()
    if not (folder / "own.py").exists():
        (folder / "own.py").write_text(
            "from pipeline.models.compute.jit import compiled\n@compiled\ndef call(): return 7\n"
        )
    script = f"import tempfile; tempfile.tempdir = {str(temporary)!r}; import own; print(own.call())"
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    variables |= {"HOME": UNWRITABLE, "XDG_CACHE_HOME": UNWRITABLE}
    run = subprocess.run([sys.executable, "-c", script], cwd=folder, env=variables, capture_output=True, text=True)
    assert run.stdout.strip() == "7", run.stderr
    return run.stderr


def test_a_read_only_install_compiles_once_and_says_so(tmp_path):
    assert run_read_only(tmp_path, tmp_path).count("Compiling kernels") == 1
    assert run_read_only(tmp_path, tmp_path) == ""


def test_kernels_run_with_nowhere_to_keep_them(tmp_path):
    assert "NUMBA_CACHE_DIR" in run_read_only(tmp_path, UNWRITABLE)


def test_a_temporary_folder_that_others_can_write_to_is_not_trusted(tmp_path):
    (planted := tmp_path / f"pipeline-kernels-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    assert "NUMBA_CACHE_DIR" in run_read_only(tmp_path, tmp_path)
    assert not list(planted.iterdir())


def test_a_full_disk_does_not_stop_a_kernel(tmp_path):
    (tmp_path / "own.py").write_text(
        "from pipeline.models.compute.jit import compiled\n@compiled\ndef call(): return 7\n"
    )
    script = "import own, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); print(own.call())"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "7"
