"""The ways to choose the next view. Only a trained run brings in torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pipeline.cache import files
from pipeline.models.candidates.sampling import Candidates
from pipeline.models.errors import InputError
from pipeline.models.heads.blocks.projection import reference_points, screen_sums
from pipeline.stages.observe.state import State
from pipeline.stages.plan.settings import PlanSettings

if TYPE_CHECKING:
    from pipeline.stages.predict.scorer import Scorer

BUILT_IN = ("oracle", "coverage", "random")


@dataclass(frozen=True)
class Policy:
    """A built-in policy, or the run at `run`, whose weights have the `digest`."""

    name: str
    run: str | None = None
    digest: str = ""

    @property
    def tag(self) -> str:
        """What the policy is, whatever it is called."""
        return f"run{self.digest[:8]}" if self.run else self.name

    def scorer(self, device: str = "cpu") -> "Scorer":
        return _load(str(self.run), self.digest, device)

    def scores(self, state: State, candidates: Candidates, settings: PlanSettings, device: str) -> np.ndarray:
        """(N,); the highest wins. The oracle has no scores here, as a policy never sees the mesh."""
        sample = state.sample | {"world_from_camera": candidates.world_from_camera}
        if self.run:
            scorer = self.scorer(device)
            if scorer.record.reads_volumes:
                sample |= state.volumes(scorer.record.needs_network, scorer.record.grid_side)
            return scorer.score(sample)
        if self.name == "coverage":
            sample["points"] = state.points
            points, _ = reference_points(sample, len(state.points))
            return (screen_sums(sample, points, settings.coverage_side)[:, 0] == 0).sum(axis=(1, 2))
        return state.stream("choice").random(len(candidates.draw))


def find_policies(names: Sequence[str]) -> list[Policy]:
    """A run is called by its folder's name, and by the folders above it as far as it takes to tell runs apart."""
    given = list(dict.fromkeys(name if name in BUILT_IN else files.absolute(name) for name in names))
    runs = [name for name in given if name not in BUILT_IN]

    def tail(run: str, parts: int) -> str:
        return "_".join(run.split("/")[-parts:])

    policies = []
    for name in given:
        if name in BUILT_IN:
            policies.append(Policy(name))
            continue
        if not files.exists(name):
            raise InputError(
                f"the policy {files.base_name(name)!r} is not {', '.join(BUILT_IN)} or a run: {name} does not exist"
            )
        from pipeline.stages.runs.checkpoints import read_checkpoint

        others = [run for run in runs if run != name]
        tails = (
            tail(name, n)
            for n in range(1, name.count("/") + 2)
            if tail(name, n) not in (*BUILT_IN, *(tail(run, n) for run in others))
        )
        policies.append(Policy(next(tails, files.digest_json(name)), name, read_checkpoint(name).record.tensor_digest))
    return policies


@lru_cache(maxsize=16)
def _load(run: str, digest: str, device: str) -> "Scorer":
    from pipeline.stages.predict.scorer import Scorer

    scorer = Scorer.load(run, device, check_upright=False)  # The poses are our own.
    if scorer.record.tensor_digest != digest:
        raise InputError(f"{run} changed while planning; wait for its training to end")
    return scorer
