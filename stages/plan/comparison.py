"""The contents of `plan`'s output folder. A later call with the same settings and starts adds its policies to them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter

import numpy as np
from pydantic import BaseModel

from pipeline.cache import files
from pipeline.cache.documents import Described, Format, differences
from pipeline.cache.errors import DataError
from pipeline.cache.folders import OutputFolder
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.sources.nerfstudio import write_transforms
from pipeline.cache.store.reader import building_mark
from pipeline.models.learning.gains import Metric
from pipeline.stages.plan.job import PlanJob, buildings_of
from pipeline.stages.plan.parts import Figures, Part, part_file
from pipeline.stages.plan.plot import plot
from pipeline.stages.plan.settings import as_noted_now
from pipeline.stages.plan.summary import PlanSummary, Rollouts, TrainedPolicy, summarise_rollouts
from pipeline.stages.runs.familiarity import familiarity
from pipeline.stages.wording import listing

PLOT = "plan.png"


class Results(BaseModel, extra="allow"):
    """What a comparison carries from call to call; the rest of its summary stands beside these.

    `inputs` has a digest of each start and its mesh, by key, and `units` its shard, capture or mesh. With `meshes` and
    `reading`, that lets a report find the starts again. The first release noted none of the three.
    """

    version: int = 1
    plan: Described = {}
    label: Described = {}
    runs: dict[str, TrainedPolicy] = {}
    shards: str = ""
    inputs: dict[str, str] = {}
    units: dict[str, str] = {}
    meshes: str | None = None
    reading: Reading = UNTOLD
    parts: dict[str, list[str]] = {}
    rollouts: Rollouts = {}

    def starts(self) -> dict[str, Figures]:
        return {key: rollout for by_key in self.rollouts.values() for key, rollout in by_key.items()}


RESULTS = Format(Results, "plan.json", "pass --overwrite to replace it", covered=itemgetter("rollouts"))


def stored_metric(out: str) -> Metric | None:
    """That of the comparison in `out`, if there is one."""
    with suppress(DataError):
        return as_noted_now(dict(RESULTS.read(out).plan))["metric"]
    return None


class Comparison:
    """`add` each shard's parts, then `write`. Until then the folder's comparison stays as it is."""

    def __init__(self, job: PlanJob, shards: Sequence[str], overwrite: bool = False) -> None:
        self._job, self._overwrite, self._replacing = job, overwrite, False
        self._folder = OutputFolder(job.out, "plan", RESULTS, beside=(PLOT,))
        self._new = Results(shards=files.digest_json(list(shards)))
        self._parts: dict[str, list[Part]] = {policy.name: [] for policy in job.policies}
        stored = self._folder.claim(overwrite)
        self._old = stored or Results()
        if stored:
            self._replace_for(
                differences({"plan": as_noted_now(dict(stored.plan)), "label": stored.label}, job.settings())
            )
            self._compare_scenes(shards)

    def _compare_scenes(self, shards: Sequence[str]) -> None:
        """Shards under other names may be the same ones, moved. That shows before any work is done."""
        if self._old.shards in ("", self._new.shards):
            return
        old = {rollout.scene for rollout in self._old.starts().values()}
        new = {
            scene
            for scene, building in buildings_of(shards, self._job.plan).items()
            if self._job.wants(scene, building)
        }
        if new and new < old:
            raise DataError(
                f"{self._job.out} also has rollouts in {listing(sorted(old - new))}, which this call does not name; "
                "use another --out"
            )
        self._replace_for(["it starts from other scenes"] if new and new != old else [])

    def _replace_for(self, changes: list[str]) -> None:
        self._folder.require_same(changes, "comparison", overwrite=self._overwrite)
        self._replacing |= bool(changes)

    @property
    def lost_policies(self) -> list[str]:
        """Those that go with the comparison that this one replaces."""
        return sorted(self._old.rollouts.keys() - self._parts.keys()) if self._replacing else []

    @property
    def has_rollouts(self) -> bool:
        return any(self._new.rollouts.values())

    def add(self, unit: str, parts: Mapping[str, Part]) -> None:
        for name, part in parts.items():
            rollouts = self._new.rollouts.setdefault(name, {})
            if repeated := part.courses.keys() & rollouts.keys():
                raise DataError(f"the key {min(repeated)} is in more than one shard")
            for key, course in part.courses.items():
                rollouts[key] = course.figures
                self._new.inputs[key] = start_digest(part.snippets[key], part.meshes[course.figures.scene])
                self._new.units[key] = unit
            self._parts[name].append(part)

    def write(self, *, complete: bool) -> PlanSummary:
        """Write the results, the poses and the plot, and return the summary. `complete` is false if a shard failed."""
        out, new = self._job.out, self._new
        if not self._replacing:
            self._replace_for(self._other_starts())
        if self._replacing and not complete:
            raise DataError(f"kept the comparison in {out}, since not all of the new one stands; a rerun does the rest")
        kept = Results() if self._replacing else self._kept(complete)
        runs, parts = kept.runs | self._runs(), dict(kept.parts)
        rollouts = dict(kept.rollouts)
        for policy in self._job.policies:
            rollouts[policy.name] = dict(sorted((rollouts.get(policy.name, {}) | new.rollouts[policy.name]).items()))
            parts[policy.name] = sorted(
                {*parts.get(policy.name, ()), *(part.name for part in self._parts[policy.name])}
            )
        summary = summarise_rollouts(rollouts, runs, self._job.plan)

        for name, some in self._parts.items():
            for key, course in (pair for part in some for pair in part.courses.items()):
                write_transforms(poses_url(self._job.out, name, key), np.array(course.poses), np.array(course.camera))
        results = {"shards": new.shards, "inputs": kept.inputs | new.inputs, "parts": parts, "rollouts": rollouts}
        sources = {"units": kept.units | new.units, "meshes": self._job.meshes, "reading": self._job.reading}
        RESULTS.write(out, Results.model_validate({**self._job.settings(), **summary, **results, **sources}))
        plot(summary, files.join(out, PLOT))
        self._remove_unused(rollouts, parts)
        return summary

    def _other_starts(self) -> list[str]:
        """How this call's starts differ from the stored. Their first error stands in where digests were not noted."""
        old, new = self._old.starts(), self._new.starts()
        for key in sorted(old.keys() & new.keys()):
            other_files = self._old.inputs.get(key) not in (None, self._new.inputs[key])
            if other_files or not np.isclose(old[key].errors[0], new[key].errors[0], rtol=1e-3):
                return [f"the snippet {key} or its mesh has changed"]
        if old and old.keys() != new.keys() and (self._old.shards != self._new.shards or old.keys().isdisjoint(new)):
            return ["it starts from other snippets"]
        return []

    def _kept(self, complete: bool) -> Results:
        """The stored rows that stay. One whose name has come to mean other weights gets its digest added."""
        kept, named = self._old.model_copy(deep=True), {policy.name: policy for policy in self._job.policies}
        for name, run in self._old.runs.items():
            present = named[name].digest if name in named else _weights_at(run["run"])
            earlier = f"{name.removesuffix('@' + run['digest'][:8])}@{run['digest'][:8]}"
            is_back = earlier == name and any(policy.digest == run["digest"] for policy in named.values())
            if not is_back and (present in (None, run["digest"]) or earlier == name):
                continue
            is_retrained = name in named and named[name].run == run["run"]
            is_replaced = complete and (is_back or (self._overwrite and is_retrained))
            for table in (kept.runs, kept.rollouts, kept.parts):
                if (row := table.pop(name, None)) is not None and not is_replaced:
                    table[earlier] = row  # type: ignore[assignment]
            for key in kept.rollouts.get(earlier, ()):
                if poses := files.read_if_there(poses_url(self._job.out, name, key)):
                    files.write_bytes(poses_url(self._job.out, earlier, key), poses, replace=False)
        if complete:  # Otherwise a failed shard would lose the rollouts that it had.
            kept.rollouts |= {name: {} for name in named if name in kept.rollouts}
            kept.parts = {name: parts for name, parts in kept.parts.items() if name not in named}
        return kept

    def _runs(self) -> dict[str, TrainedPolicy]:
        marks: dict[str, list[str]] = {}
        for part in self._parts[self._job.policies[0].name]:
            for key, course in part.courses.items():
                scene = course.figures.scene
                first_marks = [part.meshes[scene], building_mark(course.figures.building)]
                marks.setdefault(scene, first_marks).append(part.snippets[key])
        runs = {}
        for policy in (policy for policy in self._job.policies if policy.run):
            record = policy.scorer(self._job.device).record
            trained = familiarity(record, marks, marks, record.marks).trained
            runs[policy.name] = TrainedPolicy(run=str(policy.run), digest=policy.digest, training_scenes=trained)
        return runs

    def _remove_unused(self, now: Rollouts, parts: dict[str, list[str]]) -> None:
        """Other files stay, even among the poses."""
        for name, by_key in self._old.rollouts.items():
            for url in (poses_url(self._job.out, name, key) for key in by_key.keys() - now.get(name, {}).keys()):
                files.remove(url)
                files.remove_if_empty(files.parent(url))
            files.remove_if_empty(files.join(self._job.out, "poses", name))
        for name in set().union(*self._old.parts.values()) - set().union(*parts.values()):
            files.remove(part_file(name).url(self._job.out))


def poses_url(out: str, policy: str, key: str) -> str:
    return files.join(out, "poses", policy, key, "transforms.json")


def start_digest(snippet: str, mesh: str) -> str:
    return files.digest_json([snippet, mesh])[:16]


def _weights_at(run: str) -> str | None:
    """The digest of a run's weights, if it is still there."""
    from pipeline.stages.runs.checkpoints import read_checkpoint

    with suppress(DataError):
        return read_checkpoint(run).record.tensor_digest
    return None
