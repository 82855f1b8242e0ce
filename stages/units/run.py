"""The books of one run of a stage: what it changes in the cache before the first unit and after the last."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

from pipeline.cache import files
from pipeline.cache.documents import differences
from pipeline.cache.errors import DataError
from pipeline.cache.store import groups, writer
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.drop import drop_scenes, drop_stale_states
from pipeline.cache.store.groups import DamageError, Ledger, StageSettings
from pipeline.cache.store.join import Mismatch, mismatch_advice, mismatches
from pipeline.cache.store.unit import Unit, write_unit
from pipeline.models.compute.threads import thread_map
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.units.agenda import (
    IO_THREADS,
    Agenda,
    is_whole,
    joined_settings,
    make_agenda,
    repeated,
    sufficient,
)
from pipeline.stages.units.succession import succession
from pipeline.stages.units.task import Stage, Task, run_task
from pipeline.stages.wording import apart_from_skips, counted, left_out_note, listing

NOTE_INTERVAL = 10.0
"""Seconds for which a failure may stay out of the ledger, which is written whole."""


@dataclass(frozen=True)
class Summary:
    """Counts of the shards that a run was given, and of all the stage's snippets; `unnamed` of those are from other
    shards. There is a line in `problems` for all that is not done, and in `notes` for what the user should know."""

    computed: int
    skipped: int
    failed: int
    snippets: int
    unnamed: int
    problems: list[str]
    notes: list[str]


class StageRun:
    """Call `work(task, threads)` on each of `tasks`, anywhere; `note` what came of each; then `finish`.

    Nothing is deleted before `finish`. Until then new units wait beside those that they replace, unseen by readers.
    """

    def __init__(
        self, cache: str, stage: Stage, shards: Sequence[str], *, overwrite: bool = False, feedback: Feedback = SILENT
    ) -> None:
        self._cache, self._stage, self._overwrite, self._shards = cache, stage, overwrite, set(shards)
        groups.create(cache)
        self._catalog, self._settings = self._join_stage()
        assert self._catalog.settings
        self._replacing = None if self._settings == self._catalog.settings else self._catalog.settings.settings
        agenda = make_agenda(self._catalog, stage, self._settings, shards, feedback)
        self._refuse_losses(agenda)
        # Readers prefer the older unit, so a run must count as the later one even on a clock that lags.
        started = max([time.time(), *(unit.started + 1e-3 for unit in self._catalog.found)])
        self.tasks, self.work = agenda.tasks, partial(run_task, cache, stage, started, self._replacing)
        self._skipped, self._failed, self._notes = set(agenda.done), agenda.failed, list[str]()
        self._inputs = {url: unit.inputs for url, unit in agenda.done.items()}
        if agenda.meshless and stage.meshes_dir:
            self._notes.append(
                f"{stage.meshes_dir} has no mesh of {listing(sorted(agenda.meshless))}; the labels stay."
            )
        for unit in agenda.amended:
            write_unit(cache, stage.name, unit, self._catalog.contents(unit))
        if agenda.amended:
            self._reread()
        writer.sweep(self._catalog)
        self._deleted = _deleted(list(self._catalog.waiting().keys() - self._shards))
        self._write_ledger()

    def _join_stage(self) -> tuple[Catalog, StageSettings]:
        """The stage as it is, and its settings once this run has finished."""
        cache, name = self._cache, self._stage.name
        catalog = Catalog.read(cache, name)
        for url in (groups.settings_url(cache, name), groups.ledger_url(cache, name)):
            if url in catalog.damage:
                raise DamageError(catalog.damage[url])
        own = StageSettings.of(self._stage.described)
        if catalog.settings is None:
            # Of two runs that start at once on an empty cache, one sets the settings and the other is held to them.
            own.write(cache, name, replace=False)
            catalog = Catalog.read(cache, name)
        settings = joined_settings(catalog.settings or own, self._stage)
        if settings is None and any(unit.keys for unit in catalog.units.values()):
            return catalog, own
        if (settings := settings or own) != catalog.settings:
            settings.write(cache, name, replace=True)
            catalog = Catalog.read(cache, name)
        return catalog, settings

    def _refuse_losses(self, agenda: Agenda) -> None:
        cache, name = self._cache, self._stage.name
        if self._replacing is not None:
            changes = "".join(f"\n  {change}" for change in differences(self._replacing, self._stage.described))
            other_settings = f"{cache} holds {name} results of other settings:{changes}\n"
            if unnamed := sorted({scene for unit in agenda.unnamed for scene in unit.scenes}):
                raise DataError(
                    f"{other_settings}They include shards of {listing(unnamed)} that --shards does not name, and which "
                    "--overwrite would lose. Use the stored settings or another --cache; or name all the shards, or "
                    "`pipeline drop` the other scenes, and pass --overwrite."
                )
            if not self._overwrite:
                raise DataError(
                    f"{other_settings}Use the stored settings, or another --cache, or pass --overwrite to replace them."
                )
        if agenda.outdated and not self._overwrite:
            reasons = list(dict.fromkeys(change for _, change in agenda.outdated))
            listed = "".join(f"\n  {change}" for change in reasons[:10])
            if len(reasons) > 10:
                listed += "\n  ..."
            raise DataError(
                f"the inputs of {len(agenda.outdated)} {name} units in {cache} have changed:{listed}\n"
                "Put the former files back, or use another --cache, or pass --overwrite to redo just those units."
            )

    def _reread(self) -> None:
        self._catalog = Catalog.read(self._cache, self._stage.name)

    def _write_ledger(self) -> None:
        catalog, stored = self._catalog, Ledger.read(self._cache, self._stage.name)
        standing = {unit.shard.url: digest for digest, unit in catalog.units.items()}
        done = {
            digest: entry
            for digest, entry in stored.done.items()
            if catalog.accepts(entry[1]) and standing.get(entry[0], digest) == digest
        }
        done |= catalog.ledger_entries()
        waiting = {
            url: why for url, why in stored.waiting.items() if url not in self._shards and url not in self._deleted
        }
        for url in sorted(self._shards - self._inputs.keys()):
            if not (self._overwrite and url in standing):  # A failed replacement leaves nothing missing.
                waiting[url] = self._failed.get(url)
        if (ledger := Ledger(done=dict(sorted(done.items())), waiting=waiting)) != stored:
            ledger.write(self._cache, self._stage.name)
        self._noted = time.monotonic()

    def note(self, task: Task, inputs: str | None, error: str | None) -> None:
        """Take what `work` returned for a task, or why it failed."""
        if inputs:
            self._inputs[task.shard] = inputs
            return
        self._failed[task.shard] = str(error) if task.shard in str(error) else f"{task.shard}: {error}"
        if time.monotonic() - self._noted > NOTE_INTERVAL:
            self._write_ledger()

    def finish(self) -> Summary:
        if self.tasks:
            self._reread()
        misfits = self._check_join() if self.tasks or self._overwrite else set()
        held_back = self._replace(misfits) if self._overwrite else []
        self._fail_clashes(keep=bool(held_back))
        ours = self._own_units()
        self._sweep(ours, held_back=bool(held_back))
        self._write_ledger()

        catalog = self._catalog
        catalog.ledger = Ledger.read(self._cache, self._stage.name)
        problems = held_back + [self._failed[url] for url in sorted(self._failed)]
        problems += [f"{url}: {key}: {why}" for url, unit in ours.items() for key, why in unit.rejected.items()]
        problems, skips = apart_from_skips(problems, any(unit.keys for unit in catalog.units.values()))
        problems += [str(DamageError(problem)) for problem in catalog.problems()]
        left_out = {x.meshes[scene].url: what for x in ours.values() for scene, what in (x.left_out or {}).items()}
        readings = [note for unit in ours.values() for note in unit.notes]
        named = {unit.shard.digest for unit in ours.values()}
        unnamed = [x for digest, x in catalog.units.items() if digest not in named and x.shard.url not in self._shards]
        return Summary(
            computed=len(ours.keys() - self._skipped),
            skipped=len(ours.keys() & self._skipped),
            failed=len(self._failed),
            snippets=sum(len(unit.keys) for unit in catalog.units.values()),
            unnamed=sum(len(unit.keys) for unit in unnamed),
            problems=problems,
            notes=[*map(left_out_note, left_out, left_out.values()), *self._notes, *readings, *skips],
        )

    def _own_units(self) -> dict[str, Unit]:
        """By shard, the units that this run asked for and that exist. Another run's equal unit does as well."""
        catalog, enough = self._catalog, sufficient(self._settings, self._stage)
        whole = [unit for unit in catalog.found if unit.fingerprint in enough and is_whole(unit, self._stage)]
        by_inputs = {unit.inputs: unit for unit in sorted(whole, key=catalog.counts)}
        for url, inputs in list(self._inputs.items()):
            if inputs not in by_inputs:
                self._fail(url, f"{url}: another run deleted its result; run again")
        return {url: by_inputs[inputs] for url, inputs in sorted(self._inputs.items())}

    def _fail(self, url: str, reason: str) -> None:
        self._failed[url] = reason
        self._inputs.pop(url, None)

    def _replace(self, misfits: set[str]) -> list[str]:
        """Retire the old units whose successors stand. Returns why any others stay."""
        cache, name = self._cache, self._stage.name
        retired, reasons = succession(self._catalog, self._own_units(), self._shards, self._settings, misfits)
        if reasons and self._replacing is not None:
            retired = []
        if retired:
            writer.flush(cache, name, list(self._own_units().values()))
            scenes = {scene for unit in filter(self._catalog.counts, retired) for scene in unit.all_scenes}
            states = drop_scenes(Catalog.read(cache, "rollout"), scenes) if name == "label" else 0
            if self._replacing is not None:
                self._settings.write(cache, name, replace=True)  # From this one write on, readers see the new units.
                self._reread()
                self._write_ledger()
                retired = [unit for unit in self._catalog.found if not self._catalog.accepts(unit.fingerprint)]
            writer.withdraw(self._catalog, retired)
            self._reread()
            if states := states + drop_stale_states(cache):
                self._notes.append(f"Dropped {counted(states, 'rollout state')} that rested on the old {name} results.")
        if not reasons:
            return []
        scope = "all" if self._replacing is not None else "these scenes'"
        return [
            f"Kept {scope} old {name} results, which would be lost. The new ones wait until this is mended or dropped:",
            *(f"  {reason}" for reason in reasons),
        ]

    def _fail_clashes(self, keep: bool) -> None:
        """Fail the shards that repeat others, or whose mesh differs from the scene's; older units stay."""
        clashes = {clash.unit.name: clash for clash in self._catalog.clashes}
        refused = []
        for url, unit in self._own_units().items():
            if clash := clashes.get(unit.name):
                is_replaceable = not self._overwrite and clash.older.shard.url not in self._shards
                advice = "; --overwrite replaces the older unit if it has the same snippets" if is_replaceable else ""
                self._fail(url, clash.reason + advice)
                refused.append(unit)
            elif unit.shard.url != url and self._inputs.get(unit.shard.url) == unit.inputs:
                self._fail(url, repeated(url, unit.shard.url))
        if refused and not keep:
            writer.withdraw(self._catalog, refused)
            self._reread()

    def _check_join(self) -> set[str]:
        """Fail the new units whose keys stand for other snippets in the other stage. Returns the old ones that do.

        A shard that has changed must be redone by one stage first, so --overwrite lets that pass.
        """
        is_label, ours = self._stage.name == "label", self._own_units()
        other = Catalog.read(self._cache, "evl" if is_label else "label").units.values()
        new = [unit for unit in ours.values() if not self._catalog.counts(unit)]
        found: list[Mismatch] = []
        for units in (self._catalog.units.values(), new):
            found += mismatches(self._cache, units, other) if is_label else mismatches(self._cache, other, units)
        misfits, refused = set(), []
        for pair in found:
            unit = pair.label if is_label else pair.evl
            url, is_same_file = unit.shard.url, pair.label.shard.url == pair.evl.shard.url
            if ours.get(url) is not unit:
                misfits.add(unit.name)
            elif url in self._skipped or (self._overwrite and is_same_file):
                self._notes.append(f"The cache cannot be used as it is: {mismatch_advice(pair)}.")
            else:
                self._fail(url, mismatch_advice(pair))
                refused.append(unit)
        if refused:
            writer.withdraw(self._catalog, refused)
            self._reread()
        return misfits

    def _sweep(self, ours: dict[str, Unit], held_back: bool) -> None:
        """Delete the other results for the shards that are done. Those of other shards may be a running job's."""
        catalog = self._catalog
        settled = {} if held_back else {url: unit for url, unit in ours.items() if catalog.counts(unit)}
        digests = {unit.shard.digest for unit in settled.values()}
        unused = [unit for unit in catalog.found if not catalog.counts(unit)]
        writer.withdraw(catalog, [unit for unit in unused if unit.shard.url in settled or unit.shard.digest in digests])


def _deleted(shards: list[str]) -> set[str]:
    """Those that are certainly gone, and so no longer waited for."""

    def is_gone(url: str) -> bool:
        with suppress(DataError):
            return not files.exists(url)
        return False

    return set(compress(shards, thread_map(is_gone, shards, IO_THREADS)))
