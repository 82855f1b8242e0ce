"""Telling whether an input has changed, whether it is one file or many."""

from dataclasses import astuple

from pipeline.cache import files
from pipeline.cache.meshes.loading import MESH_PARSERS, files_of
from pipeline.cache.sources.captures.base import CaptureSource
from pipeline.cache.sources.captures.told import Reading
from pipeline.cache.sources.registry import source_of


def stat_input(url: str, reading: Reading) -> tuple[int, str]:
    """As `files.stat`: a size, and a stamp that changes whenever the contents may have."""
    parts, told = _parts(url, reading)
    stats = list(files.each(files.stat, parts))
    return stats[0] if len(parts) == 1 else (sum(size for size, _ in stats), files.digest_json([parts, stats, told]))


def digest_input(url: str, reading: Reading) -> str:
    parts, told = _parts(url, reading)
    digests = list(files.each(files.digest_file, parts))
    return digests[0] if len(parts) == 1 else files.digest_json([list(map(files.base_name, parts)), digests, told])


def _parts(url: str, reading: Reading) -> tuple[list[str], tuple]:
    source = source_of(url)
    if isinstance(source, CaptureSource):
        return source.parts(url), astuple(source.heeded(url, reading))
    return files_of(url) if url.lower().endswith(tuple(MESH_PARSERS)) else source.parts(url), ()
