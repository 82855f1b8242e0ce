"""Running a command in a fork of this process, with a fault. A fork starts in milliseconds, its kernels loaded."""

import errno
import os
import resource
import select
import signal
import sys
import time
import traceback
from dataclasses import dataclass

from pipeline.cli import main

HANG_SECONDS = 60


@dataclass(frozen=True)
class Ending:
    """`status` is negative for a signal."""

    status: int
    output: str
    seconds: float

    @property
    def is_clear_error(self):
        return self.status in (1, 2) and "Error: " in self.output and "Traceback" not in self.output


def forked(arguments, *, fault=None, kill_after=HANG_SECONDS):
    """Run `pipeline ARGUMENTS` after calling `fault()`, and kill it with SIGKILL if it lasts for `kill_after`."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    began = time.perf_counter()
    if (child := os.fork()) == 0:
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        os._exit(_command(arguments, fault))
    os.close(writing)
    output = b""
    while select.select([reading], [], [], max(0, began + kill_after - time.perf_counter()))[0]:
        if not (part := os.read(reading, 1 << 16)):
            break
        output += part
    else:
        os.kill(child, signal.SIGKILL)
    os.close(reading)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Ending(status, output.decode(errors="replace"), time.perf_counter() - began)


def _command(arguments, fault):
    try:
        if fault:
            fault()
        main(list(map(str, arguments)), prog_name="pipeline")
    except SystemExit as ending:
        return ending.code
    except BaseException:
        traceback.print_exc()
        return 70
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def on_each_change(folder, action):
    """From now on, call `action(number, event)` before each change to what lies under `folder`."""
    count = 0

    def hook(event, arguments):
        nonlocal count
        writes = event == "open" and isinstance(arguments[2], int) and arguments[2] & os.O_CREAT
        if (writes or event in ("os.mkdir", "os.rename", "os.link", "os.remove")) and str(folder) in str(arguments[0]):
            count += 1
            action(count, event)

    sys.addaudithook(hook)


def count_changes(folder):
    on_each_change(folder, lambda number, event: os.write(1, b"\x00"))


def die_at_change(folder, moment):
    on_each_change(folder, lambda number, event: number == moment and os.kill(os.getpid(), signal.SIGKILL))


def fill_disk_at_change(folder, moment):
    """No new file or folder fits from that change on."""

    def refuse(number, event):
        if number >= moment and event in ("open", "os.mkdir"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    on_each_change(folder, refuse)


def cut_writes_at_change(folder, moment, size):
    """From that change on the kernel lets no file grow past `size`, so that a write fails half done."""
    limit = (size, size)
    on_each_change(folder, lambda number, event: number == moment and resource.setrlimit(resource.RLIMIT_FSIZE, limit))
