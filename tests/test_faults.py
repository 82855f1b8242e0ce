"""A short version of each line of the fault and scale benchmarks. They fork, so each gets a process of its own."""

import re
from pathlib import Path

import pytest

from tests.caches import start


def benchmark(name, *arguments):
    process = start(*arguments, module=f"benchmarks.{name}", cwd=Path(__file__).parents[1])
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.parametrize(
    "counts",
    [{"kills": 10, "full-disks": 5}, {"workers-killed": 1, "interrupts": 1}, {"mutations": 60}],
    ids=lambda counts: " ".join(counts),
)
def test_faults_end_in_the_right_result_or_a_clear_error(counts):
    output = benchmark("faults", *(f"--{name}={count}" for name, count in counts.items()))
    assert sum(map(int, re.findall(r"(\d+) of \1 right", output))) == sum(counts.values())


def test_a_cache_has_a_few_files_for_each_snippet(tmp_path):
    from benchmarks.scale import fill

    fill(tmp_path, 160)
    assert 160 < sum(path.is_file() for path in (tmp_path / "cache").rglob("*")) < 3 * 160
