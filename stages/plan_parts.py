"""What one policy did from one shard's snippets. Each part is a file, so that a killed `plan` goes on from there."""

import json
from contextlib import suppress

from pydantic import BaseModel

from cache import files

PARTS = "parts"


class Course(BaseModel):
    """Both error terms before and after each step, the views (K, 4, 4) that were taken, and their camera."""

    scene: str
    accuracy: list[float]
    completeness: list[float]
    views: int
    metres: float
    poses: list[list[list[float]]]
    camera: list[float]


class Part(BaseModel):
    """`courses`, `rejected` and `snippets` (their digests) are by key; `meshes` (digests) and `left_out` by scene.

    `states` names the units that went into the job's cache of states.
    """

    name: str
    courses: dict[str, Course] = {}
    rejected: dict[str, str] = {}
    snippets: dict[str, str] = {}
    meshes: dict[str, str] = {}
    left_out: dict[str, str] = {}
    states: list[str] = []

    def write(self, out: str) -> None:
        document = self.model_dump()
        text = json.dumps({"part": document, "checksum": files.digest_json(document)})
        files.write_bytes(part_url(out, self.name), text.encode())


def part_url(out: str, name: str) -> str:
    return files.join(out, PARTS, f"{name}.json")


def read_part(out: str, name: str) -> Part | None:
    """None if it is missing or damaged: it only saves time."""
    with suppress(ValueError, LookupError, TypeError):
        document = json.loads(files.read_if_there(part_url(out, name)) or b"")
        if document["checksum"] == files.digest_json(document["part"]) and document["part"]["name"] == name:
            return Part.model_validate(document["part"])
    return None
