"""One offline HTML page about a cache and a run, and a picture of one snippet."""

from cache import files
from models.errors import InputError

MARK = "made by pipeline report"
"""Stands near the start of every page and picture."""


def refuse_others(url: str) -> None:
    """An earlier report may be replaced; any other file may not."""
    if files.exists(url) and MARK.encode() not in files.read_bytes(url, 0, 200):
        raise InputError(f"{url} exists and is not from `pipeline report`, so it stays; name another file")
