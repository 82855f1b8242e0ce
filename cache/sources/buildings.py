"""The files that one --mesh gives."""

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import MESH_PARSERS
from pipeline.cache.patterns import files_below, named_by
from pipeline.cache.sources.base import mesh_name


def find_meshes(pattern: str) -> list[str]:
    """Those in a folder at any depth, or those of a glob. A file that is named outright counts whatever its suffix."""
    meshes: list[str] = []
    for name, outright in named_by(pattern):
        if files.is_folder(name):
            meshes += filter(_is_mesh, files_below(name))
        elif outright or _is_mesh(name):
            meshes.append(name)
    if not meshes:
        raise DataError(f"{pattern}: no meshes there (files that end in {', '.join(MESH_PARSERS)})")
    return [url for url in meshes if not _is_a_scenes_copy(url)] or meshes


def _is_mesh(url: str) -> bool:
    name = files.base_name(url)
    return name.lower().endswith(tuple(MESH_PARSERS)) and not name.startswith(".")


def _is_a_scenes_copy(url: str) -> bool:
    """What `synth` wrote may lie among the user's meshes."""
    scene = files.parent(url)
    is_named_so = files.base_name(url) == mesh_name(files.base_name(scene))
    return is_named_so and files.exists(files.join(files.parent(scene), "synth.json"))
