"""A scene's oracle, built once and kept for the scene's next shard."""

from collections.abc import Sequence
from threading import Lock

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import load_mesh
from pipeline.models.errors import InputError
from pipeline.models.mesh.alignment import MisalignedError
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.oracle.oracle import Oracle
from pipeline.stages.observe.reading import naming
from pipeline.stages.observe.settings import LabelSettings

_last: dict[tuple, Oracle] = {}
_building = Lock()


def oracle_for(mesh_url: str, settings: LabelSettings, device: str = "auto", threads: int | None = None) -> Oracle:
    """Only the last one is kept: an index of millions of faces takes gigabytes."""
    reading = settings.mesh_up, settings.mesh_scale, settings.completeness, settings.keep_stray
    key = mesh_url, files.stat(mesh_url), reading, device
    with _building:
        if key not in _last:
            _last.clear()
            mesh = load_mesh(mesh_url, up=settings.mesh_up, scale=settings.mesh_scale)
            with naming(mesh_url):
                surface = mesh.vertices, mesh.faces, settings.completeness
                _last[key] = Oracle(*surface, device, threads, keep_stray=settings.keep_stray, quiet=True)
        _last[key].index.threads = threads
        return _last[key]


def has_stray(mesh_url: str, settings: LabelSettings) -> bool:
    mesh = load_mesh(mesh_url, up=settings.mesh_up, scale=settings.mesh_scale)
    return separate_stray(mesh.vertices, mesh.faces) is not None


def require_most_aligned(outcomes: Sequence[object], mesh: str, shard: str) -> None:
    """Each snippet's outcome is a result or an error. A few can fit a wrong mesh by chance, so they take a vote."""
    misaligned = [outcome for outcome in outcomes if isinstance(outcome, MisalignedError)]
    if misaligned and len(misaligned) >= sum(not isinstance(outcome, InputError) for outcome in outcomes):
        raise DataError(f"{mesh} and {shard}: {misaligned[0]}")
