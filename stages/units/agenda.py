"""Comparing what a run is asked for with what the cache holds. Nothing is written here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.sources.captures.told import Reading
from pipeline.cache.sources.identity import stat_input
from pipeline.cache.sources.registry import find_mesh, is_capture
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.groups import StageSettings
from pipeline.cache.store.unit import InputFile, Unit
from pipeline.models.compute.threads import thread_map
from pipeline.stages.feedback import Feedback
from pipeline.stages.observe.earlier import Earlier, find_earlier
from pipeline.stages.units.task import Stage, Task, history_digest, identify

IO_THREADS = 16


@dataclass
class Agenda:
    """`done` and `failed` are by shard URL. A unit that is done may still be waiting to replace an older one.

    `outdated` units come with what has changed in their inputs. `amended` ones have a record to be brought up to date.
    `unnamed` are the units of shards that the run was not given, and `meshless` the scenes whose mesh is gone.
    """

    tasks: list[Task] = field(default_factory=list)
    done: dict[str, Unit] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    outdated: list[tuple[Unit, str]] = field(default_factory=list)
    amended: list[Unit] = field(default_factory=list)
    unnamed: list[Unit] = field(default_factory=list)
    meshless: set[str] = field(default_factory=set)


def joined_settings(stored: StageSettings, stage: Stage) -> StageSettings | None:
    """The stage's settings once this run has joined it; None if the run's results cannot stand beside the stored."""
    if stage.is_part(stage.described, stored.settings):
        return StageSettings.of(stored.settings, *stored.variants.values(), stage.described)
    if stage.is_part(stored.settings, stage.described):
        return StageSettings.of(stage.described, *stored.variants.values())
    return None


def sufficient(settings: StageSettings, stage: Stage) -> set[str]:
    """The fingerprints of units that hold all that the run is asked for."""
    return {name for name, variant in settings.variants.items() if stage.is_part(stage.described, variant)}


def is_whole(unit: Unit, stage: Stage) -> bool:
    return not unit.partial and (stage.arrays <= unit.arrays or not unit.keys)


def make_agenda(
    catalog: Catalog, stage: Stage, settings: StageSettings, shards: Sequence[str], feedback: Feedback
) -> Agenda:
    """`settings` are those that the stage will have once the run has finished."""
    agenda = Agenda()
    by_url = {unit.shard.url: unit for unit in catalog.units.values()}
    by_digest: dict[str, list[Unit]] = {}
    for unit in sorted(catalog.found, key=catalog.counts, reverse=True):
        by_digest.setdefault(unit.shard.digest, []).append(unit)
    known = {unit.shard.url: unit for unit in catalog.found} | by_url
    sources = _identify_known(shards, stage.reading, known, agenda.failed, feedback) if known else {}
    owners = {source.digest: url for url, source in reversed(sources.items())}
    owners |= {source.digest: url for url, source in sources.items() if _is_at(catalog, source)}
    counted = {url: catalog.units[digest] for digest, url in owners.items() if digest in catalog.units}
    earlier: dict[str, Earlier] = {}
    if stage.history:
        earlier, without_history = find_earlier(shards, counted)
        agenda.failed |= without_history

    inputs, enough = _CurrentInputs(stage, agenda.meshless), sufficient(settings, stage)
    for url in shards:
        source = sources.get(url)
        if url in agenda.failed:
            continue
        if source and owners[source.digest] != url:
            agenda.failed[url] = repeated(url, owners[source.digest])
            continue
        if url in by_url and by_url[url].shard.digest not in owners:
            agenda.outdated.append((by_url[url], _changed(url)))
        candidates = by_digest.get(source.digest, []) if source else []
        before, history, incomplete = earlier.get(url, Earlier()), None, None
        if candidates:
            history = history_digest([sources.get(x) or identify(x) for x in before.shards], before.interleaved)
        for unit in (unit for unit in candidates if unit.fingerprint in settings.variants):
            assert source
            if change := inputs.change(unit, url, history):
                if catalog.counts(unit):
                    agenda.outdated.append((unit, change))
            elif unit.fingerprint in enough and is_whole(unit, stage):
                agenda.done[url] = inputs.brought_up_to_date(unit, source)
                if agenda.done[url] != unit:
                    agenda.amended.append(agenda.done[url])
                break
            elif unit.fingerprint in enough and not unit.partial:
                incomplete = unit
        else:
            agenda.tasks.append(Task(url, source, before, incomplete))
    named = {by_url[url].shard.digest for url in shards if url in by_url} | owners.keys()
    agenda.unnamed = [unit for digest, unit in catalog.units.items() if digest not in named]
    return agenda


def _changed(url: str) -> str:
    if is_capture(url):
        return f"the capture {url} has other contents than it had, or another --up, --scale or --applied-transform"
    return f"the shard {url} has other contents than it had"


def repeated(url: str, original: str) -> str:
    return f"{url} repeats every key of {original}: the two files are equal"


def _is_at(catalog: Catalog, source: InputFile) -> bool:
    unit = catalog.units.get(source.digest)
    return unit is not None and unit.shard.url == source.url


def _identify_known(
    shards: Sequence[str], reading: Reading, by_url: dict[str, Unit], failed: dict[str, str], feedback: Feedback
) -> dict[str, InputFile]:
    """The shards that the cache may hold already, by their place or their size. Workers hash the others."""
    sizes = {unit.shard.size for unit in by_url.values()}
    sources: dict[str, InputFile] = {}
    doubtful: list[str] = []

    def look(url: str) -> None:
        with noting_failure(url):
            size, stamp = stat_input(url, reading)
            if url in by_url and by_url[url].shard[1:3] == (size, stamp):
                sources[url] = by_url[url].shard
            elif url in by_url or size in sizes:
                doubtful.append(url)

    def read(url: str) -> None:
        with noting_failure(url):
            sources[url] = identify(url, reading=reading)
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


class _CurrentInputs:
    """Looks each scene's mesh up once. Labels whose mesh has been deleted stay good."""

    def __init__(self, stage: Stage, meshless: set[str]) -> None:
        self._meshes_dir, self._meshless, self._has_stray = stage.meshes_dir, meshless, cache(stage.has_stray)
        self._seen: dict[tuple[str, str], InputFile | None] = {}

    def change(self, unit: Unit, shard: str, history: str | None) -> str | None:
        """What makes the unit outdated, if anything."""
        meshes = self._meshes(unit, shard)
        for scene, mesh in meshes.items():
            if mesh.digest != unit.meshes[scene].digest:
                return f"the mesh {mesh.url} is not the one that was used"
            if unit.left_out is None and self._has_stray(mesh.url):
                return f"the mesh {mesh.url} has surface outside its building, which an earlier release counted"
        if history != unit.history:
            return f"the shards before {shard} are not the ones that were its history"
        return None

    def brought_up_to_date(self, unit: Unit, shard: InputFile) -> Unit:
        """For a unit without a `change`."""
        meshes = self._meshes(unit, shard.url)
        screened = unit.left_out is None and unit.meshes and len(meshes) == len(unit.meshes)
        return unit._replace(shard=shard, meshes={**unit.meshes, **meshes}, left_out={} if screened else unit.left_out)

    def _meshes(self, unit: Unit, shard: str) -> dict[str, InputFile]:
        found = {scene: self._mesh(scene, shard, used) for scene, used in unit.meshes.items()}
        return {scene: mesh for scene, mesh in found.items() if mesh}

    def _mesh(self, scene: str, shard: str, used: InputFile) -> InputFile | None:
        place = scene, files.parent(shard)
        if place not in self._seen:
            try:
                url = find_mesh(scene, shard, self._meshes_dir)
            except DataError:
                self._seen[place] = None
                self._meshless.add(scene)
            else:
                self._seen[place] = identify(url, used)
        return self._seen[place]
