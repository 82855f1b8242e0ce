"""A scene's oracle, built once and kept for the scene's next shard."""

from collections.abc import Sequence
from threading import Lock

from cache import files
from cache.errors import DataError
from cache.meshes import load_mesh
from models.errors import InputError
from models.oracle.alignment import MisalignedError
from models.oracle.oracle import Oracle
from models.oracle.stray import separate_stray
from stages.label_settings import LabelSettings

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
            try:
                _last[key] = Oracle(
                    mesh.vertices,
                    mesh.faces,
                    settings.completeness,
                    device,
                    threads,
                    keep_stray=settings.keep_stray,
                    quiet=True,
                )
            except InputError as error:
                raise DataError(f"{mesh_url}: {error}") from None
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
