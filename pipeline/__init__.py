"""Offline next-best-view pipeline. The public names load on first use, so that importing this is instant."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cache.reader import open_cache
    from models.cameras import Fisheye624, Pinhole, camera_from_array
    from models.oracle.elements import Region
    from models.oracle.oracle import Oracle
    from stages.scorer import Scorer

__all__ = ["Fisheye624", "Oracle", "Pinhole", "Region", "Scorer", "camera_from_array", "open_cache"]

_HOMES = {
    "Fisheye624": "models.cameras",
    "Oracle": "models.oracle.oracle",
    "Pinhole": "models.cameras",
    "Region": "models.oracle.elements",
    "Scorer": "stages.scorer",
    "camera_from_array": "models.cameras",
    "open_cache": "cache.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(_load(_HOMES[name]), name)


def _load(module: str) -> Any:
    """Import one of the project's modules. Its packages have common names, which a user's own file may hide."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        found = getattr(sys.modules.get(package), "__file__", None)
        if package in ("cache", "models", "stages") and found:
            raise ImportError(
                f"{found} hides the package {package!r} that pipeline needs; rename it, or work in another folder"
            ) from error
        raise


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
