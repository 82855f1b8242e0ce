"""The folder that `synth` fills: which settings made it, and which scenes it still lacks."""

import json
from typing import Any

from cache import atek_layout as layout
from cache import files
from cache.errors import DataError
from stages.synth_settings import SynthSettings
from stages.units import identify

FLATS_VERSION, WALKS_VERSION = 1, 2
"""Each goes up when the same settings give other scenes: simulated flats, or walks through a user's mesh."""

RECORD = "synth.json"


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
    url = files.join(out, RECORD)
    if not files.exists(url):
        files.write_bytes(url, json.dumps(wanted, indent=1).encode(), replace=False)
    stored = _read_record(url)
    if bool(stored.get("mesh")) == bool(settings.mesh) and stored.get("version") != wanted["version"]:
        raise DataError(f"{out} holds scenes of another release's simulator, which stay usable; add to another --out")
    if changes := [
        f"{name} {stored.get(name)}, not {value}" for name, value in wanted.items() if stored.get(name) != value
    ]:
        raise DataError(f"{out} was simulated with {'; '.join(changes)}. Use those settings, or another --out")
    started = set(files.list_folder(out))
    return [
        n for n in range(settings.scenes) if scene_id(settings, n) not in started or not finish_scene(out, settings, n)
    ]


def finish_scene(out: str, settings: SynthSettings, number: int) -> bool:
    """Whether the scene has all its files, each of which appears whole or not at all. If so, tidies its folder."""
    name = scene_id(settings, number)
    present = files.list_folder(files.join(out, name))
    finished = {layout.mesh_name(name), *map(layout.shard_name, range(len(shard_ranges(settings))))} <= set(present)
    if finished and any(entry.endswith(files.PARTIAL) for entry in present):
        files.remove_partial(files.join(out, name))
    return finished


def _read_record(url: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.read_text(url)))
    except (ValueError, TypeError) as error:
        raise DataError(
            f"{url} is damaged ({error}), so the folder's settings are unknown; use another --out"
        ) from None
