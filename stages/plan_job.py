"""What one call of `plan` is asked to do, checked before any work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cache.errors import DataError
from cache.store import StageSettings, create, differences
from models.errors import InputError
from models.oracle.devices import engine_class
from models.splits import SplitSettings
from stages.cache_evl import check_checkpoint
from stages.cache_evl_settings import EvlSettings
from stages.feedback import SILENT, Feedback
from stages.label_settings import LabelSettings
from stages.plan_policies import Policy, find_policies
from stages.plan_settings import PlanSettings

_NOT_IN_A_LABELS_MEANING = ("seed", "history", "store_depth", "check_alignment")


@dataclass(frozen=True)
class PlanJob:
    """`store` is a cache for the rollouts' states. `network` describes the checkpoint in `evl`, as a cache does."""

    out: str
    policies: tuple[Policy, ...]
    plan: PlanSettings
    label: LabelSettings
    split: SplitSettings
    meshes: str | None = None
    store: str | None = None
    device: str = "auto"
    evl: EvlSettings | None = None
    network: dict[str, Any] | None = None

    def wants(self, scene: str) -> bool:
        return self.plan.split in ("all", self.split.of(scene))

    def settings(self) -> dict[str, Any]:
        """What all policies of one comparison share."""
        return {"plan": self.plan.model_dump(mode="json"), "label": self.label.model_dump(mode="json")}

    def state_settings(self) -> dict[str, Any]:
        """What all stored states of one cache share."""
        return self.settings() | {
            "plan": self.plan.model_dump(include={"steps", "every", "points_per_view"}),
            "evl": self.network,
        }


def prepare_job(
    out: str,
    policies: Sequence[str],
    plan: PlanSettings,
    label: LabelSettings,
    *,
    split: SplitSettings | None = None,
    meshes: str | None = None,
    store: str | None = None,
    evl: EvlSettings | None = None,
    device: str = "auto",
    feedback: Feedback = SILENT,
) -> PlanJob:
    """Scenes are split by the runs' own rule if there are runs, and else by `split`."""
    engine_class(device)
    found, network = tuple(find_policies(policies)), check_checkpoint(evl) if evl else None
    job = PlanJob(out, found, plan, label, split or SplitSettings(), meshes, store, device, evl, network)
    scorers = {policy.name: policy.scorer(device) for policy in found if policy.run}
    for name, scorer in scorers.items():
        if scorer.record.needs_network and not evl:
            raise InputError(f"the head of {name} reads the volumes of EVL's network; pass its --checkpoint")
        if other := scorer.record.network_changes(network):
            raise InputError(f"the head of {name} was trained on another network: {other[0]}")
        if changes := _label_changes(scorer.record.binner.provenance.labels, label):
            feedback.say(f"{name} was trained on other labels than those of the [label] table: {changes}.")
    if rules := {scorer.record.binner.provenance.split for scorer in scorers.values()}:
        if len(rules) > 1 and plan.split != "all":
            raise InputError(f"the runs split their scenes differently, so --split {plan.split} has no one meaning")
        job = replace(job, split=rules.pop())
    if store:
        _check_store(job, store)
    return job


def _check_store(job: PlanJob, cache: str) -> None:
    create(cache)
    labels, volumes, states = (
        getattr(StageSettings.read(cache, stage), "settings", None) for stage in ("label", "evl", "rollout")
    )
    if changes := _label_changes(labels, job.label):
        raise DataError(f"{cache} was labelled with other settings ({changes}); give plan the same [label] table")
    if (
        volumes
        and volumes["checkpoint_sha256"]
        and (changes := "; ".join(differences(volumes, job.network or {}, "evl")))
    ):
        raise DataError(
            f"{cache} holds the network's volumes, so states need the same --checkpoint and [evl] table: {changes}"
        )
    if states and (changes := "; ".join(differences(states, job.state_settings()))):
        raise DataError(f"{cache} holds rollout states of other settings ({changes}); use those, or another cache")


def _label_changes(stored: dict[str, Any] | None, label: LabelSettings) -> str:
    wanted = label.model_dump(mode="json", exclude=set(_NOT_IN_A_LABELS_MEANING))
    return "; ".join(differences({name: stored.get(name) for name in wanted}, wanted, "label")) if stored else ""
