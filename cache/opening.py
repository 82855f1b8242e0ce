"""Opening a cache, whichever of its two forms it has."""

from pipeline.cache import files
from pipeline.cache.export.reader import ExportedCache
from pipeline.cache.files import Location
from pipeline.cache.folders import is_export
from pipeline.cache.store.reader import Cache


def open_cache(url: Location | Cache) -> Cache:
    """A store's complete units, or an export. Every array is checked as it is read; damage raises DataError."""
    if isinstance(url, Cache):
        return url
    url = files.absolute(url)
    return ExportedCache(url) if is_export(url) else Cache(url)
