"""Compiling with Numba, cached on disk wherever there is a place for it."""

import logging
import os
import stat
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import config, njit
from numba.core.caching import FunctionCache, NullCache
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def versioned(function: Function) -> Function:
    """Tie a function's cached code to every source that it may call: all of `models`, and those beside it.

    Numba looks only at the function's own file, so after an update it could run old code of a function in another.
    """
    models, own_folder = Path(__file__).resolve().parents[1], Path(function.__code__.co_filename).parent
    function.__qualname__ += f"_{_digest(models, '**/*.py') ^ _digest(own_folder, '*.py'):08x}"
    return function


@cache
def _digest(folder: Path, pattern: str) -> int:
    return zlib.crc32(b"".join(source.read_bytes() for source in sorted(folder.glob(pattern))))


def can_cache(function: Callable[..., Any]) -> bool:
    """Whether compiled code can be kept. If the install and the home are read-only, it goes to a temporary folder."""
    with suppress(RuntimeError):
        FunctionCache(function)
        return True
    with suppress(RuntimeError, OSError):
        config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = _private_folder()  # Numba reads its variables anew at times.
        FunctionCache(function)
        return True
    return False


def _private_folder() -> str:
    """Numba runs what it finds in its cache, so nobody else may be able to write there."""
    if not hasattr(os, "getuid"):  # On Windows the temporary folder is the user's own.
        return str(Path(tempfile.gettempdir(), "pipeline-kernels"))
    folder = Path(tempfile.gettempdir(), f"pipeline-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is open to other users")
    return str(folder)


@cache
def _announce(kept: bool) -> None:
    outlook = "they are kept for later runs" if kept else "set NUMBA_CACHE_DIR to a writable folder to keep them"
    logging.getLogger("pipeline").warning("Compiling kernels for this processor (under a minute); %s.", outlook)


class _DiskCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        found = super().load_overload(signature, context)
        if found is None:
            _announce(kept=True)
        return found

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # A full disk or quota costs only the next run's time.
            super().save_overload(signature, code)


class _NoCache(NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce(kept=False)


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    """`compiled` with further options of `njit`."""

    def compile_function(function: Function) -> Function:
        dispatcher = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(versioned(function))
        dispatcher._cache = _DiskCache(function) if can_cache(function) else _NoCache()
        return dispatcher

    return compile_function


def compiled(function: Function) -> Function:
    """Compile a function that releases the interpreter lock, and divides by zero as NumPy does."""
    return compiled_with()(function)


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing. Doing without reference counts makes passing arrays free."""
    return compiled_with(_nrt=False)(function)


def inlined(function: Function) -> Function:
    """Compile a part of another function, which allocates nothing."""
    unwrapped = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}  # Wrappers take long to compile.
    register = register_jitable(forceinline=True, error_model="numpy", _nrt=False, **unwrapped)
    return cast(Function, register(function))
