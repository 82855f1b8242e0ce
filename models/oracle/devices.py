"""Choosing between the CPU and the GPU."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from pipeline.models.errors import InputError
from pipeline.models.oracle.cpu import CpuEngine


def engine_class(device: str) -> Any:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device is 'auto', 'cpu' or 'cuda', not {device!r}")
    if device != "cuda":
        return CpuEngine
    if reason := why_no_cuda():
        raise InputError(f"the oracle cannot run on cuda: {reason}")
    from pipeline.models.oracle.cuda.engine import CudaEngine

    return CudaEngine


@cache
def why_no_cuda() -> str | None:
    from numba import config

    if not config.ENABLE_CUDASIM and find_spec("numba_cuda") is None:
        return 'numba-cuda is not installed; from the project\'s folder run pip install ".[cuda]"'
    from numba import cuda

    return None if cuda.is_available() else "no GPU was found"
