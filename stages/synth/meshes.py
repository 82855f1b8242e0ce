"""The files that one --mesh gives."""

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import MESH_PARSERS
from pipeline.cache.patterns import files_below, named_by
from pipeline.cache.sources.base import mesh_name


def find_meshes(out: str, pattern: str) -> list[str]:
    """Those in a folder at any depth, or those of a glob. A file that is named outright counts whatever its suffix."""
    meshes = []
    for name, outright in named_by(pattern):
        if files.is_folder(name):
            meshes += [url for url in files_below(name) if _is_users_mesh(out, url)]
        elif outright or _is_users_mesh(out, name):
            meshes.append(name)
    if not meshes:
        raise DataError(f"{pattern}: no meshes there (files that end in {', '.join(MESH_PARSERS)})")
    return meshes


def _is_users_mesh(out: str, url: str) -> bool:
    """The output folder may lie among the meshes, and holds a copy for each scene."""
    name, scene = files.base_name(url), files.base_name(files.parent(url))
    is_our_copy = url == files.join(out, scene, mesh_name(scene))
    return name.lower().endswith(tuple(MESH_PARSERS)) and not name.startswith(".") and not is_our_copy
