"""A scene's oracle, built once and kept for the scene's next shard."""

from threading import Lock

from cache import files
from cache.errors import DataError
from cache.meshes import load_mesh
from models.errors import InputError
from models.oracle.oracle import Oracle
from stages.label_settings import LabelSettings

_last: dict[tuple, Oracle] = {}
_building = Lock()


def oracle_for(mesh_url: str, settings: LabelSettings, device: str = "auto", threads: int | None = None) -> Oracle:
    """Only the last one is kept: an index of millions of faces takes gigabytes."""
    key = mesh_url, files.stat(mesh_url), settings.mesh_up, settings.mesh_scale, settings.completeness, device
    with _building:
        if key not in _last:
            _last.clear()
            mesh = load_mesh(mesh_url, up=settings.mesh_up, scale=settings.mesh_scale)
            try:
                _last[key] = Oracle(mesh.vertices, mesh.faces, settings.completeness, device, threads)
            except InputError as error:
                raise DataError(f"{mesh_url}: {error}") from None
        _last[key].index.threads = threads
        return _last[key]
