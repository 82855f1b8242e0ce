"""Running commands on caches, and comparing what they hold."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
from click.testing import CliRunner

from pipeline.cache.opening import open_cache
from pipeline.cli import main

QUICK_LABELS = "[label.candidates]\ncount = 6\n\n[label.camera]\nscale = 0.05\n"


def pipeline(*arguments, status=0):
    """What the command printed. It must end with this status, and without a traceback."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status and "Traceback" not in result.output, result.output
    return result.output


def as_json(*arguments):
    """What the command prints with --json."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def start(*arguments, module="pipeline", **options):
    """The command as a process in a session of its own, as a shell would start it."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, start_new_session=True, **(output | options))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value


def stage_status(cache, stage):
    return json.loads(pipeline("status", "--cache", cache, "--json"))["stages"][stage]


def contents(cache):
    """Every array of a cache, in a form that `==` compares exactly."""
    return {
        (key, name): (array.dtype.str, array.shape, np.asarray(array).tobytes())
        for key, sample in open_cache(cache).items()
        for name, array in sample.items()
    }


@contextmanager
def dask_cluster(folder, workers=2):
    """`dask scheduler` and one `dask worker` for each worker, on loopback. Yields the scheduler's address."""
    from distributed import Client

    file, loopback = folder / "scheduler.json", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    common = ["--scheduler-file", file, "--no-dashboard", *loopback]
    quiet = {"module": "dask", "stdout": subprocess.DEVNULL}
    processes = [start("scheduler", "--port", 0, *common, **quiet)]
    try:
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        processes += [start("worker", "--nthreads", 1, "--no-nanny", *common, **quiet) for _ in range(workers)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()
