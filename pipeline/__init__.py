"""Offline next-best-view pipeline. The public names load on first use, so that importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.cache.errors import DataError as DataError
    from pipeline.cache.meshes.loading import load_mesh as load_mesh
    from pipeline.cache.meshes.loading import load_points as load_points
    from pipeline.cache.opening import open_cache as open_cache
    from pipeline.cache.sources.registry import find_captures as find_captures
    from pipeline.cache.sources.registry import find_shards as find_shards
    from pipeline.models.geometry.cameras import Fisheye624 as Fisheye624
    from pipeline.models.geometry.cameras import OpenCV as OpenCV
    from pipeline.models.geometry.cameras import OpenCVFisheye as OpenCVFisheye
    from pipeline.models.geometry.cameras import Pinhole as Pinhole
    from pipeline.models.geometry.cameras import camera_from_array as camera_from_array
    from pipeline.models.interop.pytorch3d import from_pytorch3d as from_pytorch3d
    from pipeline.models.interop.pytorch3d import to_pytorch3d as to_pytorch3d
    from pipeline.models.oracle.elements import Region as Region
    from pipeline.models.oracle.oracle import Oracle as Oracle
    from pipeline.stages.judge.evaluate import evaluate as evaluate
    from pipeline.stages.observe.efm3d import from_efm3d as from_efm3d
    from pipeline.stages.observe.efm3d import to_efm3d as to_efm3d
    from pipeline.stages.observe.reading import read_capture as read_capture
    from pipeline.stages.observe.reading import read_shard as read_shard
    from pipeline.stages.plan.environment import ViewEnv as ViewEnv
    from pipeline.stages.predict.planner import Planner as Planner
    from pipeline.stages.predict.scorer import Scorer as Scorer
    from pipeline.stages.train.dataset import ViewDataset as ViewDataset

_HOMES = {
    "DataError": "cache.errors",
    "Fisheye624": "models.geometry.cameras",
    "OpenCV": "models.geometry.cameras",
    "OpenCVFisheye": "models.geometry.cameras",
    "Oracle": "models.oracle.oracle",
    "Pinhole": "models.geometry.cameras",
    "Planner": "stages.predict.planner",
    "Region": "models.oracle.elements",
    "Scorer": "stages.predict.scorer",
    "ViewDataset": "stages.train.dataset",
    "ViewEnv": "stages.plan.environment",
    "camera_from_array": "models.geometry.cameras",
    "evaluate": "stages.judge.evaluate",
    "find_captures": "cache.sources.registry",
    "find_shards": "cache.sources.registry",
    "from_efm3d": "stages.observe.efm3d",
    "from_pytorch3d": "models.interop.pytorch3d",
    "load_mesh": "cache.meshes.loading",
    "load_points": "cache.meshes.loading",
    "open_cache": "cache.opening",
    "read_capture": "stages.observe.reading",
    "read_shard": "stages.observe.reading",
    "to_efm3d": "stages.observe.efm3d",
    "to_pytorch3d": "models.interop.pytorch3d",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
