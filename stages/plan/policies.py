"""The ways to choose the next view. Only a trained run, or a user's own code, brings in torch."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.cache import files, schema
from pipeline.cache.records import Sample
from pipeline.models.errors import InputError
from pipeline.models.heads.blocks.projection import reference_points, screen_sums
from pipeline.models.learning.gains import Metric
from pipeline.models.mapping.classical import GAIN_REACH, frontier_scores, unknown_volume
from pipeline.stages.observe.state import State
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.predict.own_code import OwnScorer, names_code
from pipeline.stages.runs.shipped import SHIPPED, names_shipped

if TYPE_CHECKING:
    from pipeline.stages.predict.scorer import Scorer

BUILT_IN = ("oracle", "gain", "frontier", "coverage", "random")
_COVERAGE_POINTS = 20_000


@dataclass(frozen=True)
class Policy:
    """A built-in policy; the run at `run`, whose weights have the `digest`; or `code`, as module:name and its folder.

    Nothing tells whether code has changed, so its digest is new in each call.
    """

    name: str
    run: str | None = None
    digest: str = ""
    code: tuple[str, str] | None = None

    def tag(self, metric: Metric) -> str:
        """What the policy is, whatever it is called."""
        if self.name == "oracle" and metric != "rri":
            return f"oracle_{metric}"
        return f"run{self.digest[:8]}" if self.run else self.name

    def catch_up(self, state: State) -> None:
        """Bring the state's map up to date, if this policy reads it."""
        if self.name in ("gain", "frontier"):
            _ = state.voxels

    def scorer(self, device: str = "cpu") -> "Scorer":
        return _load(str(self.run), self.digest, device)

    def scores(self, state: State, views: np.ndarray, settings: PlanSettings, device: str) -> np.ndarray:
        """(N,) for the `views` (N, 4, 4); the highest wins. The oracle has none here: no policy sees the mesh."""
        if self.run:
            return self.scorer(device).choose(state, views)
        sample = state.inputs() | {"world_from_camera": views}
        if self.code:
            return _own_scores(OwnScorer.imported(*self.code), state, sample)
        if self.name == "gain":
            return unknown_volume(state.voxels, views, state.camera, GAIN_REACH)
        if self.name == "frontier":
            return frontier_scores(state.voxels, views, state.camera)
        if self.name == "coverage":
            points, _ = reference_points(sample, _COVERAGE_POINTS)
            return (screen_sums(sample, points, settings.coverage_side)[:, 0] == 0).sum(axis=(1, 2))
        return state.stream("choice").random(len(views))


def _own_scores(scorer: OwnScorer, state: State, sample: Sample) -> np.ndarray:
    """The volumes are made only if it asks for one."""
    volumes = cache(partial(state.volumes, with_network=True))
    names = {*sample, *schema.names(made_by="evidence"), *(state.network or ())} & schema.names(role="input")
    where = f"step {len(state.taken) + 1} from {state.snippet.key}"
    return scorer(lambda name: sample[name] if name in sample else volumes()[name], names, where)


def is_code(name: str) -> bool:
    return names_code(name) and not Path(name).exists()


def _is_path(name: str) -> bool:
    return not (name in BUILT_IN or names_shipped(name) or is_code(name))


def find_policies(names: Sequence[str]) -> list[Policy]:
    """A run is called by its folder's name, and by the folders above it as far as it takes to tell runs apart."""
    given = list(dict.fromkeys(files.absolute(name) if _is_path(name) else name for name in names))
    taken = [*BUILT_IN, SHIPPED, *(name.replace(":", ".") for name in given if is_code(name))]
    runs = list(filter(_is_path, given))
    policies = []
    for name in given:
        if name in runs:
            policies.append(_run_policy(name, [run for run in runs if run != name], taken))
        elif name == SHIPPED:
            policies.append(Policy(name, name, _digest_of(name)))
        elif name in BUILT_IN:
            policies.append(Policy(name))
        else:
            code = name, str(Path.cwd())
            policies.append(Policy(OwnScorer.imported(*code).name, digest=secrets.token_hex(16), code=code))
    return policies


def _run_policy(run: str, other_runs: list[str], taken: list[str]) -> Policy:
    if not files.exists(run):
        raise InputError(
            f"the policy {files.base_name(run)!r} is not {SHIPPED}, {', '.join(BUILT_IN)}, module:name or a run: "
            f"{run} does not exist"
        )

    def tail(url: str, parts: int) -> str:
        return "_".join(url.split("/")[-parts:])

    lengths = range(1, run.count("/") + 2)
    tails = (tail(run, n) for n in lengths if tail(run, n) not in (*taken, *(tail(other, n) for other in other_runs)))
    return Policy(next(tails, files.digest_json(run)), run, _digest_of(run))


def _digest_of(run: str) -> str:
    from pipeline.stages.runs.checkpoints import read_checkpoint

    return read_checkpoint(run).record.tensor_digest


@lru_cache(maxsize=16)
def _load(run: str, digest: str, device: str) -> "Scorer":
    from pipeline.stages.predict.scorer import Scorer

    scorer = Scorer.load(run, device, check_upright=False)  # The poses are our own.
    if scorer.record.tensor_digest != digest:
        raise InputError(f"{run} changed while planning; wait for its training to end")
    return scorer
