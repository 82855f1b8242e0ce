"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pipeline.models.errors import InputError


def pick_device(name: str) -> torch.device:
    """`auto` is the GPU if there is one."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"there is no device {name!r}; choose from auto, cpu, cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def torch_threads(threads: int | None) -> Iterator[int]:
    """Use this many CPU threads inside the block (None: as many as before). Yields their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield threads or before
    finally:
        torch.set_num_threads(before)
