"""Where snippets and views come in, whatever their format, and are checked."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.records import Snippet, Spans, snippet_digest, spans_of
from pipeline.cache.sources.base import Source
from pipeline.cache.sources.captures.base import CaptureSource
from pipeline.cache.sources.captures.names import names_of
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.sources.nerfstudio import Views, read_transforms
from pipeline.cache.sources.registry import find_captures, source_of
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import views_by_camera
from pipeline.stages.observe.captures.capture import Capture

MAX_NAME_LENGTH = 200
MAX_REACH = 2.0**16
"""Metres from the world's origin. Points are float32, which beyond this rounds them by more than 2 mm."""


def read_shard(shard: Location, *, images: bool = False, boxes: bool = False) -> Iterator[Snippet]:
    """A shard's snippets, one by one. Their `jpegs` and `boxes` are read only if asked for."""
    return read_snippets(files.absolute(shard), UNTOLD, images=images, boxes=boxes)


def read_snippets(
    url: str, reading: Reading, *, images: bool = False, boxes: bool = False, threads: int | None = None
) -> Iterator[Snippet]:
    """Of a shard, or cut from a capture, which has neither images nor boxes."""
    with _reading(url):
        if isinstance(source := source_of(url), Source):
            snippets = source.snippets(url, images=images, boxes=boxes)
        elif images or boxes:
            raise InputError(f"a capture has no {'images for the network of EVL' if images else 'boxes of objects'}")
        else:
            snippets = open_capture(url, reading, threads).snippets()
        for snippet in snippets:
            with naming(f"{url}: snippet {snippet.key[:MAX_NAME_LENGTH]!r}"):
                checked = _checked(snippet)
            yield checked


def read_capture(
    path: Location,
    *,
    up: str | Sequence[float] | None = None,
    scale: float | None = None,
    applied_transform: str = "keep",
) -> Capture:
    """The one capture at or below `path`. The options are those of the commands' flags."""
    url, *others = find_captures(path)
    if others:
        raise DataError(f"{path} holds {len(others) + 1} captures, such as {url}; find_captures lists them")
    return open_capture(url, Reading.of(up, scale, applied_transform))


def open_capture(url: str, reading: Reading, threads: int | None = None) -> Capture:
    from pipeline.stages.observe.captures.assembly import assemble  # It brings Numba, which shards do without.

    source, names = source_of(url), names_of(url)
    assert isinstance(source, CaptureSource)
    with _reading(url):
        _require_plain("name", names.scene)
        recording = source.read(url, reading)
        if reading.scale and not recording.unscaled:
            recording = replace(recording, notes=(*recording.notes, "it is in metres, so --scale is not used"))
        return assemble(recording, names, source.heeded(url, reading), threads)


def read_buildings(url: str) -> dict[str, str]:
    """The building of each scene in a shard or capture."""
    if isinstance(source := source_of(url), CaptureSource):
        return {(names := names_of(url)).scene: names.building}
    with _reading(url):
        return {scene: building or scene for scene, building in source.buildings(url)}


def read_spans(shard: str) -> Spans:
    """None for a capture, which shares its scene with no other input."""
    with _reading(shard):
        source = source_of(shard)
        return spans_of(source.moments(shard)) if isinstance(source, Source) else {}


def read_views(url: str, applied_transform: str | None = None) -> Views:
    """The views of a transforms.json."""
    views = read_transforms(url, applied_transform)
    with naming(url):
        views_by_camera(views.cameras)
        return Views(checks.poses("frames", views.world_from_camera), views.cameras)


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Models and sources say what is wrong with an input; this adds which one it is."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise DataError(f"{what}: {error}") from None


@contextmanager
def _reading(shard: str) -> Iterator[None]:
    try:
        with naming(shard):
            yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # The libraries behind a source let through whatever a damaged file provokes.
        raise DataError(f"{shard}: it cannot be read ({type(error).__name__}: {error})") from error


def _checked(snippet: Snippet) -> Snippet:
    _require_plain("key", snippet.key)
    _require_plain("scene name", snippet.scene)
    _require_plain("building's name", building := snippet.building or snippet.scene)
    poses = checks.poses("camera poses", snippet.world_from_camera)
    rows, lengths = len(snippet.points), snippet.point_lengths
    if not len(poses) or snippet.frame_ids.shape != (len(poses),) or lengths.shape != (len(poses),):
        raise InputError("it needs one or more frames, each with a pose, a frame id and a point length")
    if snippet.points.shape != (rows, 3) or snippet.inv_dist_std.shape != (rows,):
        raise InputError("its points must be (M, 3), and their inv_dist_std (M,)")
    if lengths.dtype.kind not in "iu" or snippet.frame_ids.dtype.kind not in "iu":
        raise InputError("its frame ids and point lengths must be integers")
    if lengths.min() < 0 or sum(lengths.tolist()) != rows:
        raise InputError(f"its list of point lengths does not add up to the {rows:,} rows of points")
    if snippet.boxes:
        checks.poses("boxes", [box.world_from_object for box in snippet.boxes])
    if (reach := np.abs(poses[:, :3, 3]).max()) > MAX_REACH:
        raise InputError(
            f"it lies {reach / 1e3:,.0f} km from its world's origin, where float32 moves points in steps of "
            f"{np.spacing(np.float32(reach)):.2g} m; shift poses, points and mesh to within {MAX_REACH // 1e3:.0f} km"
        )
    digest = snippet.digest or snippet_digest(snippet.world_from_camera, snippet.points, snippet.point_lengths)
    return replace(snippet, world_from_camera=poses, digest=digest, building=building)


def _require_plain(what: str, name: str) -> None:
    """Keys and scene names end up in file names and on terminals."""
    is_short_text = 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
    if not is_short_text or name.startswith(".") or re.search(r"[/\\\ufffd]", name):
        raise InputError(f"its {what} {name[:MAX_NAME_LENGTH]!r} is not a plain name")
