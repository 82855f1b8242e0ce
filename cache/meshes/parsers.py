"""What the parsers of all formats share. A parser takes a file's URL, and raises ValueError for a bad file."""

from typing import NamedTuple

import numpy as np

from pipeline.cache import files

MAX_FILE_BYTES = 2**33
MAX_FACES = 100_000_000
MAX_VERTICES = 200_000_000

EXPORT_AGAIN = "copy or export it again"
CUT_SHORT = f"it is cut short; {EXPORT_AGAIN}"
SURPLUS = f"it holds more data than its header describes; {EXPORT_AGAIN}"


class Polygons(NamedTuple):
    """`vertices` (V, 3), every polygon's `corners` in a row, and each polygon's count of them."""

    vertices: np.ndarray
    corners: np.ndarray = np.empty(0, np.int32)
    counts: np.ndarray = np.empty(0, np.int32)

    @classmethod
    def of_triangles(cls, vertices: np.ndarray, faces: np.ndarray) -> "Polygons":
        return cls(vertices, faces.reshape(-1), np.broadcast_to(3, faces.size // 3))


def check_counts(vertices: int = 0, faces: int = 0, size: int = 0) -> None:
    limits = (vertices, MAX_VERTICES, "vertices"), (faces, MAX_FACES, "faces"), (size, MAX_FILE_BYTES, "bytes")
    for count, limit, what in limits:
        if count > limit:
            raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")


def read_content(url: str) -> bytes:
    check_counts(size=files.stat(url)[0])
    content = files.read_bytes(url)
    if not content:
        raise ValueError(f"it is empty; {EXPORT_AGAIN}")
    if content.startswith(b"version https://git-lfs"):
        raise ValueError("it is only a Git LFS pointer; fetch the file with `git lfs pull`")
    return content


def is_padding(rest: bytes | memoryview) -> bool:
    """Whether what follows a file's data is only what writers and transfers fill up with."""
    return not bytes(rest).strip(b"\0\x1a \t\r\n")
