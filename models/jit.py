"""Compiling with Numba, cached on disk."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def versioned(function: Function) -> Function:
    """Tie a function's cached code to the sources that it may call: its own package's, and the modules beside this.

    Numba looks only at the function's own file, so after an update it could run old code of a function in another.
    """
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent):08x}"
    return function


@cache
def _digest(folder: Path) -> int:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    """`compiled` with further options of `njit`."""
    jit = njit(cache=True, nogil=True, error_model="numpy", **options)
    return lambda function: jit(versioned(function))


def compiled(function: Function) -> Function:
    """Compile a function that releases the interpreter lock, and divides by zero as NumPy does."""
    return compiled_with()(function)


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing. Doing without reference counts makes passing arrays free."""
    return compiled_with(_nrt=False)(function)


def inlined(function: Function) -> Function:
    """Compile a part of another function, which allocates nothing."""
    return cast(Function, njit(forceinline=True, error_model="numpy", _nrt=False)(function))
