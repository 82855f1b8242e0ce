"""A short version of each line of the fault and scale benchmarks. They fork, so each gets a process of its own."""

import re
import signal
from functools import partial
from pathlib import Path

import pytest

from benchmarks.scale import fill
from tests.support.caches import start


def benchmark(name, *arguments):
    """With SIGINT ignored, as when a shell starts `make test` in the background."""
    ignoring = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    process = start(*arguments, module=f"benchmarks.{name}", cwd=Path(__file__).parents[1], preexec_fn=ignoring)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.parametrize(
    ("options", "trials"), [("--kills=10 --full-disks=5", 15), ("--on-dask=1", 3), ("--mutations=60", 60)]
)
def test_faults_end_in_the_right_result_or_a_clear_error(options, trials):
    output = benchmark("faults", *options.split())
    assert sum(map(int, re.findall(r"(\d+) of \1 right", output))) == trials


def test_a_cache_has_a_few_files_for_each_snippet(tmp_path):
    fill(tmp_path, 160)
    assert 160 < sum(path.is_file() for path in (tmp_path / "cache").rglob("*")) < 3 * 160
