"""Offline next-best-view pipeline. The public names load on first use, so that importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cache.reader import open_cache
    from models.cameras import Fisheye624, Pinhole
    from models.oracle.elements import Region
    from models.oracle.oracle import Oracle
    from stages.scorer import Scorer

__all__ = ["Fisheye624", "Oracle", "Pinhole", "Region", "Scorer", "open_cache"]

_HOMES = {
    "Fisheye624": "models.cameras",
    "Oracle": "models.oracle.oracle",
    "Pinhole": "models.cameras",
    "Region": "models.oracle.elements",
    "Scorer": "stages.scorer",
    "open_cache": "cache.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
