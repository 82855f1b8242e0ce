"""What a whole command costs, as a new process."""

import subprocess
import sys
import time
from typing import NamedTuple

# The kernel's own figure for a child includes what its parent held when it forked.
_WITH_PEAK = """
import atexit
import os
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], sum(os.times()[:4])))
"""
PIPELINE = "from pipeline.cli import main; main()"


class Cost(NamedTuple):
    """`cpu_seconds` include those of its workers, and `megabytes` are the peak of its main process."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    said: str


def measured(*arguments, program=PIPELINE, python=sys.executable, statuses=(0,), **options):
    began = time.perf_counter()
    line = [python, "-c", _WITH_PEAK + program, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, **options)
    seconds = time.perf_counter() - began
    assert done.returncode in statuses, done.stderr
    said, _, last_line = done.stdout.rstrip().rpartition("\n")
    peak, cpu_seconds = map(float, last_line.split())
    return Cost(seconds, cpu_seconds, peak / 1e3, said)
