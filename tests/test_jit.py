import subprocess
import sys


def test_cached_code_does_not_outlive_a_function_that_it_calls(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from inner import value\nfrom models.jit import compiled\n@compiled\ndef call(): return value()\n"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"from models.jit import inlined\n@inlined\ndef value(): return {value}\n")
        line = [sys.executable, "-c", "import outer; print(outer.call())"]
        assert subprocess.check_output(line, cwd=tmp_path, text=True).strip() == value
    assert list(tmp_path.rglob("*.nbi"))
