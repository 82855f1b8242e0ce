"""The folder that `synth` fills: which settings made it, and which scenes it still lacks."""

from typing import NamedTuple

from pydantic import BaseModel

from pipeline.cache import files
from pipeline.cache.documents import Format, differences
from pipeline.cache.errors import DataError
from pipeline.cache.folders import OutputFolder
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.base import mesh_name
from pipeline.stages.synth.buildings import Building
from pipeline.stages.synth.settings import SynthSettings

FLATS_VERSION, WALKS_VERSION = 2, 3
"""Each goes up when the same settings give other scenes: simulated flats, or walks through a user's mesh."""


class _Record(BaseModel, extra="allow"):
    """Beside the version stand the settings that all the folder's scenes share.

    `mesh` says whether they are walks through users' meshes. Earlier releases had the one mesh's digest there.
    """

    version: int = WALKS_VERSION
    mesh: bool | str | None
    style: str = "flats"
    sensor: str = "aria"


RECORD = Format(
    _Record, "synth.json", "the folder's settings are unknown, so use another --out", optional_checksum=True
)


class Walk(NamedTuple):
    """The scene of this `number` in a `building`, or else in a simulated one of its own."""

    number: int
    building: Building | None = None

    def scene_id(self, settings: SynthSettings) -> str:
        """Decimal like ASE's ids but longer than any, and different for each seed, style and mesh."""
        place = f"8{self.building.id}" if self.building else {"flats": "9", "buildings": "7"}[settings.style]
        return f"{place}{settings.seed}{self.number:05d}"


def shard_ranges(settings: SynthSettings) -> list[range]:
    """The snippet numbers in each of a scene's shards."""
    numbers = range(settings.snippets)
    return [numbers[first : first + layout.SHARD_SNIPPETS] for first in numbers[:: layout.SHARD_SNIPPETS]]


def check_folder(out: str, settings: SynthSettings) -> None:
    """Refuse a folder of other settings. More scenes, other seeds and more meshes may always be added."""
    folder, wanted = OutputFolder(out, "synth", RECORD), _record(settings)
    if (stored := folder.claim()) is None:
        return
    if bool(stored.mesh) != wanted.mesh:
        held = "walks through meshes" if stored.mesh else f"simulated {stored.style}"
        folder.require_same([f"its scenes are {held}"], "simulation")
    if stored.version != wanted.version:
        raise DataError(f"{out} holds scenes of another release's simulator, which stay usable; add to another --out")
    folder.require_same(differences(stored.model_dump(), wanted.model_dump()), "simulation")


def claim_folder(out: str, settings: SynthSettings) -> None:
    OutputFolder(out, "synth", RECORD).claim_with(_record(settings))
    check_folder(out, settings)


def _record(settings: SynthSettings) -> _Record:
    shared = settings.model_dump(include={"snippets", "points_per_frame", "edge_length", "style", "sensor"})
    return _Record(version=WALKS_VERSION if settings.mesh else FLATS_VERSION, mesh=bool(settings.mesh), **shared)


def missing_walks(out: str, settings: SynthSettings, walks: list[Walk]) -> list[Walk]:
    started = set(files.list_folder(out))
    return [walk for walk in walks if walk.scene_id(settings) not in started or not finish_scene(out, settings, walk)]


def finish_scene(out: str, settings: SynthSettings, walk: Walk) -> bool:
    """Whether the scene has all its files, each of which appears whole or not at all. If so, tidies its folder."""
    name = walk.scene_id(settings)
    present = files.list_folder(files.join(out, name))
    finished = {mesh_name(name), *map(layout.shard_name, range(len(shard_ranges(settings))))} <= set(present)
    if finished and any(entry.endswith(files.PARTIAL) for entry in present):
        files.remove_partial(files.join(out, name))
    return finished
