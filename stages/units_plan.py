"""Comparing what a run is asked for with what the cache holds. Nothing is written here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from cache import files
from cache.catalog import Catalog, Source, Unit
from cache.errors import DataError
from cache.meshes import find_mesh
from cache.store import StageSettings, differences
from models.parallel import thread_map
from stages.feedback import Feedback
from stages.units import Stage, Task, history_digest, identify
from stages.units_history import find_earlier

IO_THREADS = 16


@dataclass
class Plan:
    """`done` and `failed` are by shard URL. `outdated` units come with what has changed in their inputs, and
    `moved` ones with where their unchanged shard and meshes lie now."""

    tasks: list[Task] = field(default_factory=list)
    done: dict[str, Unit] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    outdated: list[tuple[Unit, str]] = field(default_factory=list)
    moved: list[tuple[Unit, Source, dict[str, Source]]] = field(default_factory=list)


def settle_settings(catalog: Catalog, stage: Stage, overwrite: bool) -> StageSettings:
    """The stage's settings once this run has joined it."""
    stored, wanted = catalog.settings, stage.described
    if stored and stage.is_part(wanted, stored.settings):
        return StageSettings.of(stored.settings, *stored.variants.values(), wanted)
    if stored and stage.is_part(stored.settings, wanted):
        return StageSettings.of(wanted, *stored.variants.values())
    snippets = sum(len(unit.keys) for unit in catalog.units.values())
    if stored and snippets and not overwrite:
        changes = "".join(f"\n  {change}" for change in differences(stored.settings, wanted))
        raise DataError(
            f"{catalog.cache} holds {stage.name} results of other settings:{changes}\n"
            f"Use the stored settings, or another --cache, or pass --overwrite to delete the {stage.name} results of "
            f"all {snippets} snippets and start again."
        )
    return StageSettings.of(wanted)


def make_plan(catalog: Catalog, stage: Stage, shards: Sequence[str], feedback: Feedback) -> Plan:
    plan = Plan()
    by_url = {unit.shard.url: unit for unit in catalog.units.values()}
    sources = _identify_known(shards, by_url, plan.failed, feedback) if by_url else {}
    owners = {source.digest: url for url, source in reversed(sources.items())}
    owners |= {source.digest: url for url, source in sources.items() if _is_at(catalog, source)}
    found = {url: catalog.units[digest] for digest, url in owners.items() if digest in catalog.units}
    earlier: dict[str, tuple[str, ...]] = {}
    if stage.history:
        earlier, without_history = find_earlier(shards, found)
        plan.failed |= without_history

    meshes = _CurrentMeshes(stage.meshes_dir)
    variants = catalog.settings.variants if catalog.settings else {}
    sufficient = {name for name, variant in variants.items() if stage.is_part(stage.described, variant)}
    for url in shards:
        source, unit = sources.get(url), found.get(url)
        if url in plan.failed:
            continue
        if source and owners[source.digest] != url:
            plan.failed[url] = repeated(url, owners[source.digest])
            continue
        if source and unit:
            current = {scene: meshes.get(scene, url, mesh) for scene, mesh in unit.meshes.items()}
            history = history_digest([sources.get(other) or identify(other) for other in earlier.get(url, ())])
            if changed := [mesh.url for scene, mesh in current.items() if mesh.digest != unit.meshes[scene].digest]:
                plan.outdated.append((unit, f"the mesh {changed[0]} is not the one that was used"))
            elif history != unit.history:
                plan.outdated.append((unit, f"the shards before {url} are not the ones that were its history"))
            elif unit.fingerprint in sufficient:
                plan.done[url] = unit
                if (source, current) != (unit.shard, unit.meshes):
                    plan.moved.append((unit, source, current))
                continue
        elif url in by_url and by_url[url].shard.digest not in owners:
            plan.outdated.append((by_url[url], f"the shard {url} has other contents than it had"))
        plan.tasks.append(Task(url, source, earlier.get(url, ())))
    return plan


def repeated(url: str, original: str) -> str:
    return f"{url} repeats every key of {original}: the two files are equal"


def _is_at(catalog: Catalog, source: Source) -> bool:
    unit = catalog.units.get(source.digest)
    return unit is not None and unit.shard.url == source.url


def _identify_known(
    shards: Sequence[str], by_url: dict[str, Unit], failed: dict[str, str], feedback: Feedback
) -> dict[str, Source]:
    """The shards that the cache may hold already, by their place or their size. Workers hash the others."""
    sizes = {unit.shard.size for unit in by_url.values()}
    sources: dict[str, Source] = {}
    doubtful: list[str] = []

    def look(url: str) -> None:
        with noting_failure(url):
            size, stamp = files.stat(url)
            if url in by_url and by_url[url].shard[1:3] == (size, stamp):
                sources[url] = by_url[url].shard
            elif url in by_url or size in sizes:
                doubtful.append(url)

    def read(url: str) -> None:
        with noting_failure(url):
            sources[url] = identify(url)
        advance()

    @contextmanager
    def noting_failure(url: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            failed[url] = str(error)

    thread_map(look, shards, IO_THREADS if files.is_remote(shards[0]) else 1)
    if doubtful:
        with feedback.progress("compare shards", len(doubtful)) as advance:
            thread_map(read, doubtful, IO_THREADS)
    return {url: sources[url] for url in shards if url in sources}


class _CurrentMeshes:
    """Looks each scene's mesh up once. Labels whose mesh has been deleted stay good."""

    def __init__(self, meshes_dir: str | None) -> None:
        self._meshes_dir = meshes_dir
        self._seen: dict[tuple[str, str], Source | None] = {}

    def get(self, scene: str, shard: str, used: Source) -> Source:
        place = scene, files.parent(shard)
        if place not in self._seen:
            try:
                url = find_mesh(scene, shard, self._meshes_dir)
            except DataError:
                self._seen[place] = None
            else:
                self._seen[place] = identify(url, used)
        return self._seen[place] or used
