"""The books of one run of a stage: what it changes in the cache before the first unit and after the last."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

from cache import files, store, writer
from cache.catalog import Catalog, Unit
from cache.errors import DataError
from cache.store import DamageError, Ledger, StageSettings
from models.parallel import thread_map
from stages.feedback import SILENT, Feedback
from stages.units import Stage, Task, run_task
from stages.units_plan import IO_THREADS, make_plan, repeated, settle_settings

NOTE_INTERVAL = 10.0
"""Seconds for which a failure may stay out of the ledger, which is written whole."""


@dataclass(frozen=True)
class Summary:
    """Counts of the shards that a run was given and of their stored snippets, and a line for all that is not."""

    computed: int
    skipped: int
    failed: int
    snippets: int
    problems: list[str]


class StageRun:
    """Call `work(task, threads)` on each of `tasks`, anywhere; `note` what came of each; then `finish`."""

    def __init__(
        self, cache: str, stage: Stage, shards: Sequence[str], *, overwrite: bool = False, feedback: Feedback = SILENT
    ) -> None:
        self._cache, self._stage, self._overwrite, self._shards = cache, stage, overwrite, set(shards)
        store.create(cache)
        self._catalog = self._join_stage()
        plan = make_plan(self._catalog, stage, shards, feedback)
        if plan.outdated and not overwrite:
            changes = list(dict.fromkeys(change for _, change in plan.outdated))
            listed = "".join(f"\n  {change}" for change in changes[:10]) + "\n  ..." * (len(changes) > 10)
            raise DataError(
                f"the inputs of {len(plan.outdated)} {stage.name} units in {cache} have changed:{listed}\n"
                "Put the former files back, or use another --cache, or pass --overwrite to redo just those units."
            )
        self.tasks = plan.tasks
        self.work = partial(run_task, cache, stage, time.time())
        self._skipped, self._failed = len(plan.done), plan.failed
        self._digests = {url: unit.shard.digest for url, unit in plan.done.items()}
        for unit, shard, meshes in plan.moved:
            writer.relocate(cache, stage.name, unit, shard, meshes)
        self._deleted = _deleted(list(self._catalog.waiting().keys() - self._shards))
        self._changed = bool(plan.tasks or plan.moved)
        self._withdraw([unit for unit, _ in plan.outdated])

    def _join_stage(self) -> Catalog:
        cache, name = self._cache, self._stage.name
        catalog = Catalog.read(cache, name)
        for url in (store.settings_url(cache, name), store.ledger_url(cache, name)):
            if url in catalog.damage:
                raise DamageError(catalog.damage[url])
        if catalog.settings is None:
            # Of two runs that start at once on an empty cache, one sets the settings and the other is held to them.
            StageSettings.of(self._stage.described).write(cache, name, replace=False)
            catalog = Catalog.read(cache, name)
        settings = settle_settings(catalog, self._stage, self._overwrite)
        if settings != catalog.settings:
            settings.write(cache, name, replace=True)
            catalog = Catalog.read(cache, name)
        return catalog

    def _withdraw(self, units: list[Unit]) -> None:
        """Delete units. The ledger forgets them first, or they would seem lost if this process were killed."""
        gone = {unit.shard.digest for unit in units}
        for digest in gone:
            self._catalog.units.pop(digest, None)
        self._write_ledger(gone)
        writer.sweep(self._catalog)
        for unit in units:
            writer.discard(self._cache, self._stage.name, unit.name)

    def _write_ledger(self, forget: Collection[str] = ()) -> None:
        stored = Ledger.read(self._cache, self._stage.name)
        done = {
            digest: entry
            for digest, entry in stored.done.items()
            if digest not in forget
            and self._catalog.accepts(entry[1])
            and self._digests.get(entry[0], digest) == digest
        }
        done |= self._catalog.ledger_entries()
        waiting = {
            url: why for url, why in stored.waiting.items() if url not in self._shards and url not in self._deleted
        }
        waiting |= {url: self._failed.get(url) for url in sorted(self._shards) if url not in self._digests}
        if (ledger := Ledger(dict(sorted(done.items())), waiting)) != stored:
            ledger.write(self._cache, self._stage.name)
        self._noted = time.monotonic()

    def note(self, task: Task, digest: str | None, error: str | None) -> None:
        """Take what `work` returned for a task, or why it failed."""
        if digest:
            self._digests[task.shard] = digest
            return
        self._failed[task.shard] = str(error) if task.shard in str(error) else f"{task.shard}: {error}"
        if time.monotonic() - self._noted > NOTE_INTERVAL:
            self._write_ledger()

    def finish(self) -> Summary:
        if self._changed:
            self._catalog = Catalog.read(self._cache, self._stage.name)
        self._settle_clashes()
        catalog = self._catalog
        units = [catalog.units[digest] for digest in self._digests.values() if digest in catalog.units]
        problems = [self._failed[url] for url in sorted(self._failed)]
        problems += [f"{unit.shard.url}: {key}: {why}" for unit in units for key, why in unit.rejected.items()]
        catalog.ledger = Ledger.read(self._cache, self._stage.name)
        problems += [str(DamageError(problem)) for problem in catalog.problems()]
        computed = len(self._digests) - self._skipped
        return Summary(computed, self._skipped, len(self._failed), sum(len(unit.keys) for unit in units), problems)

    def _settle_clashes(self) -> None:
        """Fail the shards that repeat others, or whose mesh differs from the scene's; older units stay."""
        while self._overwrite and (replaced := self._replaced()):
            self._withdraw(replaced)
            self._catalog = Catalog.read(self._cache, self._stage.name)
        catalog = self._catalog
        refused = {clash.unit.shard.digest: clash for clash in catalog.clashes}
        for url, digest in list(self._digests.items()):
            kept = catalog.units[digest].shard.url if digest in catalog.units else url
            if clash := refused.get(digest):
                advice = "" if clash.older.shard.url in self._shards else "; pass --overwrite to replace the older unit"
                self._failed[url] = clash.reason + advice
            elif kept != url and self._digests.get(kept) == digest:
                self._failed[url] = repeated(url, kept)
        self._digests = {url: digest for url, digest in self._digests.items() if url not in self._failed}
        # Another run's clashes are for that run to report.
        self._withdraw([clash.unit for clash in catalog.clashes if clash.unit.shard.url in self._shards])

    def _replaced(self) -> list[Unit]:
        ours = self._shards
        clashes = self._catalog.clashes
        return [old for new, old, _ in clashes if new.shard.url in ours and old.shard.url not in ours]


def _deleted(shards: list[str]) -> set[str]:
    """Those that are certainly gone, and so no longer waited for."""

    def is_gone(url: str) -> bool:
        with suppress(DataError):
            return not files.exists(url)
        return False

    return set(compress(shards, thread_map(is_gone, shards, IO_THREADS)))
