"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from pipeline.models.errors import InputError

_KERNEL_THREADS = ContextVar[int | None]("kernel threads", default=None)


def pick_device(name: str) -> torch.device:
    """`auto` is the GPU if there is one."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"there is no device {name!r}; choose from auto, cpu, cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def kernel_threads() -> int:
    """For our own kernels inside a network."""
    return _KERNEL_THREADS.get() or torch.get_num_threads()


@contextmanager
def torch_threads(threads: int | None, for_kernels: int | None = None) -> Iterator[int]:
    """Use this many CPU threads inside the block (None: as many as before). Yields their number.

    Our kernels may get more: their threads sleep between calls, while torch's spin.
    """
    before, token = torch.get_num_threads(), _KERNEL_THREADS.set(for_kernels)
    changes = threads not in (None, before)  # Setting the number makes torch forget its prepared convolutions.
    if changes:
        torch.set_num_threads(threads or before)
    try:
        yield threads or before
    finally:
        if changes:
            torch.set_num_threads(before)
        _KERNEL_THREADS.reset(token)
