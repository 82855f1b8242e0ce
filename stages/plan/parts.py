"""What one policy did from one shard's snippets. Each part is a file, so that a killed `plan` goes on from there."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pipeline.cache.documents import Format
from pipeline.cache.errors import DataError


class Figures(BaseModel):
    """Of one rollout: each `Standing` before and after each step, how far it went, and how long a choice took.

    The first release noted nothing from `building` on.
    """

    scene: str
    accuracy: list[float]
    completeness: list[float]
    views: int
    metres: float
    building: str = ""
    coverage: list[float] = []
    completion_cm: list[float] = []
    chamfer_cm: list[float] = []
    f_score: list[float] = []
    collisions: int = 0
    seconds_per_step: float = 0.0

    @property
    def errors(self) -> np.ndarray:
        return np.add(self.accuracy, self.completeness)


class Course(NamedTuple):
    """With the views (K, 4, 4) that were taken, in a capture's own world if it is from one, and their camera."""

    figures: Figures
    poses: list[list[list[float]]]
    camera: list[float]


class Part(BaseModel):
    """`courses`, `rejected` and `snippets` (their digests) are by key; `meshes` (digests) and `left_out` by scene.

    `states` names the units that went into the job's cache of states.
    """

    version: int = 1
    name: str
    courses: dict[str, Course] = {}
    rejected: dict[str, str] = {}
    snippets: dict[str, str] = {}
    meshes: dict[str, str] = {}
    left_out: dict[str, str] = {}
    states: list[str] = []
    notes: tuple[str, ...] = ()


def part_file(name: str) -> Format[Part]:
    return Format(Part, f"parts/{name}.json", "delete it")


def read_part(out: str, name: str) -> Part | None:
    """None if it is missing or damaged: it only saves time."""
    with suppress(DataError):
        if (part := part_file(name).read(out)).name == name:
            return part
    return None
