"""The folder that `synth` fills: which settings made it, and which scenes it still lacks."""

from pydantic import BaseModel

from pipeline.cache import files
from pipeline.cache.documents import Format, differences
from pipeline.cache.errors import DataError
from pipeline.cache.folders import OutputFolder
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.base import mesh_name
from pipeline.stages.synth.settings import SynthSettings
from pipeline.stages.units.task import identify

FLATS_VERSION, WALKS_VERSION = 1, 2
"""Each goes up when the same settings give other scenes: simulated flats, or walks through a user's mesh."""


class _Record(BaseModel, extra="allow"):
    """Beside the version stand the settings that all the folder's scenes share."""

    version: int = WALKS_VERSION
    mesh: str | None


RECORD = Format(
    _Record, "synth.json", "the folder's settings are unknown, so use another --out", optional_checksum=True
)


def scene_id(settings: SynthSettings, number: int) -> str:
    """Decimal like ASE's ids but longer than any, and different for each seed and each of users' meshes."""
    if not settings.mesh:
        return f"9{settings.seed}{number:05d}"
    building = files.digest_json([identify(settings.mesh).digest, settings.mesh_up, settings.mesh_scale])
    return f"8{int(building, 16) % 10**10:010d}{settings.seed}{number:05d}"


def shard_ranges(settings: SynthSettings) -> list[range]:
    """The snippet numbers in each of a scene's shards."""
    numbers = range(settings.snippets)
    return [numbers[first : first + layout.SHARD_SNIPPETS] for first in numbers[:: layout.SHARD_SNIPPETS]]


def missing_scenes(out: str, settings: SynthSettings) -> list[int]:
    """Claims the folder for these settings, or refuses it. More scenes and other seeds may always be added."""
    wanted = settings.model_dump(exclude={"scenes", "seed"} if settings.mesh else {"scenes", "seed", "keep_stray"})
    wanted["mesh"] = settings.mesh and identify(settings.mesh).digest
    wanted["version"] = WALKS_VERSION if settings.mesh else FLATS_VERSION
    folder = OutputFolder(out, "synth", RECORD)
    stored = folder.claim_with(_Record(**wanted))
    if bool(stored.mesh) == bool(settings.mesh) and stored.version != wanted["version"]:
        raise DataError(f"{out} holds scenes of another release's simulator, which stay usable; add to another --out")
    folder.require_same(differences(stored.model_dump(), wanted), "simulation")
    started = set(files.list_folder(out))
    return [
        n for n in range(settings.scenes) if scene_id(settings, n) not in started or not finish_scene(out, settings, n)
    ]


def finish_scene(out: str, settings: SynthSettings, number: int) -> bool:
    """Whether the scene has all its files, each of which appears whole or not at all. If so, tidies its folder."""
    name = scene_id(settings, number)
    present = files.list_folder(files.join(out, name))
    finished = {mesh_name(name), *map(layout.shard_name, range(len(shard_ranges(settings))))} <= set(present)
    if finished and any(entry.endswith(files.PARTIAL) for entry in present):
        files.remove_partial(files.join(out, name))
    return finished
