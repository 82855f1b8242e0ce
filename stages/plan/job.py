"""What one call of `plan` is asked to do, checked before any work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import starmap

from pipeline.cache import files
from pipeline.cache.documents import Described, differences
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.names import building_of_mesh
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.drop import drop_stale_states
from pipeline.cache.store.groups import StageSettings, create
from pipeline.cache.store.join import meaning_changes
from pipeline.models.errors import InputError
from pipeline.models.learning.gains import Metric
from pipeline.models.learning.splits import SplitRule, SplitSettings, deal
from pipeline.models.oracle.devices import engine_class
from pipeline.models.volumes.grid import DESKTOP_SIDE
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.observe.reading import read_buildings
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.plan.mesh_starts import scene_of_start
from pipeline.stages.plan.policies import Policy, find_policies
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.runs.shipped import changes_that_matter
from pipeline.stages.volumes.settings import EvlSettings
from pipeline.stages.volumes.shard import check_checkpoint


@dataclass(frozen=True)
class PlanJob:
    """`store` is a cache for the rollouts' states. `network` describes the checkpoint in `evl`, as a cache does.

    `labelled_surfaces` has what each scene in `store` was labelled against, as `Unit.surface` gives it.
    """

    out: str
    policies: tuple[Policy, ...]
    plan: PlanSettings
    label: LabelSettings
    split: SplitRule
    meshes: str | None = None
    store: str | None = None
    device: str = "auto"
    evl: EvlSettings | None = None
    network: Described | None = None
    labelled_surfaces: dict[str, tuple[str, bool]] = field(default_factory=dict)
    reading: Reading = UNTOLD

    def wants(self, scene: str, building: str) -> bool:
        return self.plan.split in ("all", self.split.of(scene, building))

    def scenes_of(self, url: str) -> dict[str, str]:
        return _scenes_of(url, self.plan)

    def settings(self) -> Described:
        """What all policies of one comparison share."""
        return {"plan": self.plan.described(), "label": self.label.described()}

    def part_name(self, policy: Policy, shard: str, shard_digest: str) -> str:
        """Made of all that shapes a policy's rollouts from a shard, but for the meshes, which the part itself notes."""
        name = building_of_mesh(shard) if self.plan.starts else None
        split = None if self.plan.split == "all" else self.split.model_dump(mode="json")
        return files.digest_json(
            [self.settings(), split, name, self.network, policy.digest or policy.name, shard_digest]
        )

    def state_settings(self) -> Described:
        """What all stored states of one cache share."""
        return {
            **self.settings(),
            "plan": self.plan.of_states(),
            "evl": self.network,
        }


def prepare_job(
    out: str,
    policies: Sequence[str],
    plan: PlanSettings,
    label: LabelSettings,
    *,
    shards: Sequence[str] = (),
    reading: Reading = UNTOLD,
    split: SplitSettings | None = None,
    meshes: str | None = None,
    store: str | None = None,
    evl: EvlSettings | None = None,
    device: str = "auto",
    metric: Metric | None = None,
    feedback: Feedback = SILENT,
) -> PlanJob:
    """The scenes of `shards` are split by the runs' own rule if they held any out, and else by `split`.

    If `plan` sets no metric, it is `metric`, or else the one that the runs share.
    """
    engine_class(device)
    found, network = tuple(find_policies(policies)), check_checkpoint(evl) if evl else None
    scorers = {policy.name: policy.scorer(device) for policy in found if policy.run}
    for name, scorer in scorers.items():
        if scorer.record.needs_network and not evl:
            raise InputError(f"the head of {name} reads the volumes of EVL's network; pass its --checkpoint")
        if other := scorer.record.network_changes(network):
            raise InputError(f"the head of {name} was trained on another network: {other[0]}")
        if changes := _label_changes(scorer.record.binner.provenance.labels, label, scorer.checkpoint.is_shipped):
            feedback.say(f"{name} was trained on other labels than those of the [label] table: {changes}.")
    if "metric" not in plan.model_fields_set:
        metrics = {metric} if metric else {scorer.record.metric for scorer in scorers.values()}
        plan = plan.model_copy(update={"metric": metrics.pop() if len(metrics) == 1 else "rri"})
    if plan.starts and evl:
        raise InputError("a start from a mesh has no images for the network of EVL")
    buildings = buildings_of(shards, plan) if plan.split != "all" else {}
    splits = (scorer.record.binner.provenance.split for scorer in scorers.values())
    rules = [own.meeting(buildings) for own in splits if own.holdout]
    if len({tuple(starmap(rule.of, buildings.items())) for rule in rules}) > 1:
        raise InputError(f"the runs split their scenes differently, so --split {plan.split} has no one meaning")
    rule = rules[0] if rules else deal(split or SplitSettings(), buildings)
    job = PlanJob(out, found, plan, label, rule, meshes, store, device, evl, network, reading=reading)
    return replace(job, labelled_surfaces=_check_store(job, store)) if store else job


def buildings_of(shards: Sequence[str], plan: PlanSettings) -> dict[str, str]:
    buildings: dict[str, str] = {}
    for shard in shards:
        with suppress(DataError):  # It will fail again, and be named then.
            buildings |= _scenes_of(shard, plan)
    return buildings


def _scenes_of(url: str, plan: PlanSettings) -> dict[str, str]:
    """Each with its building."""
    if not plan.starts:
        return read_buildings(url)
    building = building_of_mesh(url)
    return {scene_of_start(building, number): building for number in range(plan.starts)}


def _check_store(job: PlanJob, cache: str) -> dict[str, tuple[str, bool]]:
    """Refuse a cache that the job's states do not belong in. Returns the surfaces that it was labelled against."""
    create(cache)
    labels, volumes = (Catalog.read(cache, stage) for stage in ("label", "evl"))
    if labels.settings and labels.units and (changes := _label_changes(labels.settings.settings, job.label)):
        raise DataError(f"{cache} was labelled with other settings ({changes}); give plan the same [label] table")
    if volumes.settings and volumes.units:
        stored, own = volumes.settings.settings, job.network or {"grid_side": DESKTOP_SIDE}
        if not stored["checkpoint_sha256"]:
            stored, own = {"grid_side": stored["grid_side"]}, {"grid_side": own["grid_side"]}
        if changes := "; ".join(differences(stored, own, "evl")):
            raise DataError(f"states need the --checkpoint and [evl] table that filled {cache}: {changes}")
    drop_stale_states(cache)
    states = StageSettings.read(cache, "rollout")
    if states and (changes := "; ".join(differences(states.settings, job.state_settings()))):
        raise DataError(
            f"{cache} holds rollout states of other settings ({changes}); use those or another cache, or delete the "
            "states with `pipeline drop --stage rollout`"
        )
    return {scene: unit.surface(scene) for unit in labels.units.values() for scene in unit.meshes}


def _label_changes(stored: Described, label: LabelSettings, is_shipped: bool = False) -> str:
    return "; ".join(changes_that_matter(meaning_changes(stored, label.described()), is_shipped)) if stored else ""
