"""What a whole command costs, as a new process."""

import resource
import subprocess
import sys
import time
from typing import NamedTuple

# The kernel's own figure for a child includes what its parent held when it forked.
_WITH_PEAK = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
PIPELINE = "from pipeline.cli import main; main()"


class Cost(NamedTuple):
    """`cpu_seconds` include those of its workers, and `megabytes` are the peak of its main process."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    said: str


def measured(*arguments, program=PIPELINE, python=sys.executable, **options):
    began, cpu = time.perf_counter(), _children()
    line = [python, "-c", _WITH_PEAK + program, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, **options)
    seconds = time.perf_counter() - began
    assert done.returncode == 0, done.stderr
    said, _, peak = done.stdout.rstrip().rpartition("\n")
    return Cost(seconds, _children() - cpu, int(peak) / 1e3, said)


def _children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
