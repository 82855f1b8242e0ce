"""What a capture is called, and the building that it shows."""

import re
from typing import NamedTuple

from pipeline.cache import files
from pipeline.cache.meshes.names import building_of_scan

_SAYS_NOTHING = re.compile(
    r"slam|trajectory|mps|sparse|dense|distorted|undistorted|colmap|colmap_text|model|data|sequence|exported|rgbd-frames",
    re.IGNORECASE,
)


class Names(NamedTuple):
    """The capture lies in `folder`, and has its name from `home`: that folder or one above."""

    scene: str
    building: str
    folder: str
    home: str


def names_of(capture: str) -> Names:
    is_file = capture.lower().endswith(".json")
    home = folder = files.parent(capture) if is_file else capture
    own = files.base_name(capture)
    if own == files.base_name(files.parent(capture)):  # Windows unpacks an archive into a folder of its name.
        capture = files.parent(capture)
    part = re.sub(r"^transforms_?", "", own[: -len(".json")]) if is_file else ""
    is_model_number = own.isdecimal() and files.base_name(files.parent(capture)) == "sparse"
    if is_model_number or re.fullmatch(r"seq-\d+", own):
        home, part = files.parent(capture), "" if own == "0" else own
    while _SAYS_NOTHING.fullmatch(files.base_name(home)) and files.base_name(files.parent(home)):
        home = files.parent(home)
    name = re.sub(r"^mps_(.+)_vrs$", r"\1", files.base_name(home))
    return Names(f"{name}_{part}" if part else name, building_of_scan(name), folder, home)


def in_order(name: str) -> list[str | int]:
    """A key that sorts 9.png before 10.png."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]{1,18})", name))]
