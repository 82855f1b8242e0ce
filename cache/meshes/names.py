"""Which building a mesh shows, going by its file's name."""

import re
from pathlib import PurePosixPath

from pipeline.cache import files

_SCANNET = re.compile(r"(?P<scan>(?P<building>scene\d{4})_\d{2})([_.].*)?")
_SCANNET_USUAL = "_vh_clean_2"
_GENERIC = re.compile(
    r"((mesh(es)?|models?|scene|scans?|untitled|export|output|result|textured|semantic|refined|fused|meshed|poisson"
    r"|delaunay|dense|habitat)[-_. ]?)+",
    re.IGNORECASE,
)
"""What tools call any mesh, or the folder that they put it in."""

_LONGEST = 90
"""Two names, joined, are still short enough for a snippet."""


def building_of_mesh(url: str) -> str:
    """A plain name without commas: the file's stem, or its folder's name where the stem says nothing.

    ScanNet's `scene0000_01_vh_clean_2.ply` shows `scene0000`, and `scene_ply_<id>.ply` shows `<id>`.
    """
    stem = _stem(url)
    return _folder_name(url) if _GENERIC.fullmatch(stem) else _plain(building_of_scan(stem).removeprefix("scene_ply_"))


def building_of_scan(name: str) -> str:
    """`scene0000` for ScanNet's `scene0000_01`, and any other name as it is."""
    scannet = _SCANNET.fullmatch(name)
    return scannet["building"] if scannet else name


def place_of_mesh(url: str) -> tuple[str, str]:
    """Equal for two files of one building, such as office.ply and office.obj, or a folder's mesh.ply and model.glb."""
    name = building_of_mesh(url)
    return (str(_home(url)) if _GENERIC.fullmatch(_stem(url)) else "" if scan_of_mesh(url) else files.parent(url)), name


def names_for_mesh(url: str) -> list[str]:
    """`building_of_mesh`, and then two choices of what to call the building if that name is another's too."""
    folder = _folder_name(url)
    return [building_of_mesh(url), folder, f"{folder}_{_plain(_stem(url))}"]


def scan_of_mesh(url: str) -> str | None:
    """For ScanNet, which has several scans of a building and several files of a scan: the scan, as `scene0000_01`."""
    scannet = _SCANNET.fullmatch(_stem(url))
    return scannet["scan"] if scannet else None


def is_scan_variant(url: str) -> bool:
    """Whether it is one of a ScanNet scan's files other than the usual mesh."""
    return scan_of_mesh(url) is not None and not _stem(url).endswith(_SCANNET_USUAL)


def _stem(url: str) -> str:
    return PurePosixPath(url).stem


def _home(url: str) -> PurePosixPath:
    """The nearest folder above the file whose name says something."""
    path = PurePosixPath(files.absolute(url).rpartition("://")[2])
    return next((folder for folder in path.parents if folder.name and not _GENERIC.fullmatch(folder.name)), path)


def _folder_name(url: str) -> str:
    return _plain(_home(url).name.removesuffix(files.base_name(url)) or _stem(url))


def _plain(name: str) -> str:
    """Commas part the names in an option's list, and the other characters have no place in a file's name."""
    printable = "".join(letter if letter.isprintable() else "_" for letter in name)
    return re.sub(r"[,/\\\ufffd]", "_", printable).lstrip(". ")[:_LONGEST].rstrip() or "_"
