"""The sources by name, and the shards that a path or a pattern gives."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pkgutil import resolve_name

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.patterns import files_below, named_by, walk
from pipeline.cache.sources.base import Source
from pipeline.cache.sources.captures.base import CaptureSource
from pipeline.cache.sources.captures.colmap import Colmap
from pipeline.cache.sources.captures.names import names_of
from pipeline.cache.sources.captures.transforms import FILE, Transforms

SOURCES = [
    "atek.source:Atek",
]
"""As module:class in this package. A file that is named outright and that no source owns goes to the first."""

CAPTURE_SOURCES = [
    "captures.mps:Mps",
    "captures.rgbd:ScanNet",
    "captures.rgbd:FrameFolder",
    "captures.transforms:Transforms",
    "captures.colmap:Colmap",
]
"""Of two that find a capture in one folder, the earlier wins."""


@cache
def _sources() -> list[Source]:
    return [resolve_name(f"{__package__}.{name}")() for name in SOURCES]


@cache
def _capture_sources() -> list[CaptureSource]:
    return [resolve_name(f"{__package__}.{name}")() for name in CAPTURE_SOURCES]


def source_of(shard: str) -> Source | CaptureSource:
    """Of a shard or a capture."""
    if own := next((source for source in _sources() if source.shard_of(shard) == shard), None):
        return own
    if shard.lower().endswith(".json"):
        return Transforms()
    names = files.list_folder(shard) if files.is_folder(shard) else []
    return next((source for source in _capture_sources() if source.capture_in(shard, names) == shard), _sources()[0])


def is_capture(url: str) -> bool:
    return isinstance(source_of(url), CaptureSource)


def find_mesh(scene: str, shard: str, meshes_dir: str | None) -> str:
    return source_of(shard).find_mesh(scene, shard, meshes_dir)


def find_shards(pattern: Location) -> list[str]:
    """The shards in a folder at any depth, or those that a file's name, a glob or a brace pattern gives; sorted."""
    found: set[str] = set()
    for name, outright in named_by(pattern):
        if files.is_folder(name):
            found.update(_shards_among(files_below(name)))
        else:
            found.update(list(_shards_among([name])) or ([name] if outright else []))
    if not found:
        suffixes = [suffix for source in _sources() for suffix in source.suffixes]
        raise DataError(
            f"{pattern}: no shards there (files that end in {', '.join(suffixes)}); other recordings are --captures"
        )
    return sorted(found)


def _shards_among(urls: Iterable[str]) -> Iterator[str]:
    visible = (url for url in urls if not files.base_name(url).startswith("."))
    return filter(None, (source.shard_of(url) for url in visible for source in _sources()))


def find_captures(pattern: Location) -> list[str]:
    """The captures in a folder at any depth, or that of a file, for each name that the pattern gives; sorted."""
    found: set[str] = set()
    for name, outright in named_by(pattern):
        if files.is_folder(name):
            found.update(_captures_below(name))
        elif outright and name.lower().endswith(".json") and files.base_name(name) != "summary.json":
            found.add(name)
        elif capture := _capture_in(files.parent(name), files.list_folder(files.parent(name))):
            found.add(capture)
    if not found and files.exists(bare := files.join(files.absolute(pattern), FILE)):
        found.add(bare)  # Reading it says what it lacks.
    if not found:
        raise DataError(
            f"{pattern}: no captures there. One is a folder of Aria's MPS output, an RGB-D sequence as ScanNet, "
            "7-Scenes or 3DMatch lay it out, a COLMAP model, or a transforms.json that names points or depth"
        )
    return _one_for_each_name(found)


def _capture_in(folder: str, names: Collection[str]) -> str | None:
    return next(filter(None, (source.capture_in(folder, names) for source in _capture_sources())), None)


def _captures_below(top: str) -> Iterator[str]:
    for parent, folders, names in walk(top):
        if capture := _capture_in(parent, [*folders, *names]):
            yield capture


def _one_for_each_name(captures: Iterable[str]) -> list[str]:
    """A COLMAP project may hold its model several times, such as in sparse/0 and dense/sparse, and as nerfstudio's."""
    by_scene: dict[str, str] = {}
    for capture in sorted(captures, key=lambda url: (not url.endswith(FILE), url.count("/"), url.count("dense"), url)):
        names = names_of(capture)
        first = by_scene.setdefault(names.scene, capture)
        is_the_same = names_of(first).home == names.home and _is_sfm(first) and _is_sfm(capture)
        if first != capture and not is_the_same:
            raise DataError(f"{first} and {capture} would both be the scene {names.scene}; rename one's folder")
    return sorted(by_scene.values())


def _is_sfm(capture: str) -> bool:
    return isinstance(source_of(capture), Transforms | Colmap)
