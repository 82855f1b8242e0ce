"""A scene's oracle, built once and kept for the scene's next shard."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.records import Mesh
from pipeline.cache.sources.captures.told import UNTOLD
from pipeline.cache.sources.identity import stat_input
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import transform
from pipeline.models.mesh.alignment import MisalignedError
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.oracle.oracle import Oracle
from pipeline.stages.observe.reading import naming
from pipeline.stages.observe.settings import LabelSettings

_last: dict[tuple, Oracle] = {}
_building = Lock()


_OF_THE_ORACLE = {"mesh_up", "mesh_scale", "mesh_stated", "keep_stray", "completeness", "coverage_distance"}


def oracle_for(
    mesh_url: str,
    settings: LabelSettings,
    device: str = "auto",
    threads: int | None = None,
    capture_from_world: np.ndarray | None = None,
) -> Oracle:
    """Only the last one is kept: an index of millions of faces takes gigabytes."""
    reading = settings.model_dump_json(include=_OF_THE_ORACLE)
    world = None if capture_from_world is None else capture_from_world.tobytes()
    key = mesh_url, stat_input(mesh_url, UNTOLD), reading, device, world
    with _building:
        if key not in _last:
            _last.clear()
            mesh = mesh_in_world(mesh_url, settings, capture_from_world)
            with naming(mesh_url):
                surface = mesh.vertices, mesh.faces, settings.completeness
                _last[key] = Oracle(
                    *surface,
                    device,
                    threads,
                    keep_stray=settings.keep_stray,
                    quiet=True,
                    coverage_distance=settings.coverage_distance,
                )
        _last[key].index.threads = threads
        return _last[key]


def mesh_in_world(url: str, settings: LabelSettings, capture_from_world: np.ndarray | None = None) -> Mesh:
    """A capture's mesh is levelled and scaled with it, unless it is given an up axis or a scale of its own."""
    mesh = load_mesh(url, up=settings.mesh_up, scale=settings.mesh_scale)
    if capture_from_world is None:
        return mesh
    world_from_mesh = np.linalg.inv(capture_from_world)
    capture_scale = np.linalg.norm(world_from_mesh[:3, 0])
    if settings.mesh_up != "z" or "mesh_up" in settings.mesh_stated:
        world_from_mesh[:3, :3] = capture_scale * np.eye(3)
    if settings.mesh_scale != 1 or "mesh_scale" in settings.mesh_stated:
        world_from_mesh[:3, :3] /= capture_scale
    return Mesh(transform(world_from_mesh, mesh.vertices), mesh.faces)


def has_stray(mesh_url: str, settings: LabelSettings) -> bool:
    mesh = load_mesh(mesh_url, up=settings.mesh_up, scale=settings.mesh_scale)
    return separate_stray(mesh.vertices, mesh.faces) is not None


def require_most_aligned(outcomes: Sequence[object], mesh: str, shard: str) -> None:
    """Each snippet's outcome is a result or an error. A few can fit a wrong mesh by chance, so they take a vote."""
    misaligned = [outcome for outcome in outcomes if isinstance(outcome, MisalignedError)]
    if misaligned and len(misaligned) >= sum(not isinstance(outcome, InputError) for outcome in outcomes):
        raise DataError(f"{mesh} and {shard}: {misaligned[0]}")
