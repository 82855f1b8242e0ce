"""The comparison that `plan` writes: every rollout's errors, their summary for each policy, and a plot."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cache import files
from cache.errors import DataError
from cache.store import differences
from models.metrics import scene_interval
from stages.plan_job import PlanJob
from stages.wording import counted

RESULTS_VERSION = 1
RESULTS, PLOT = "plan.json", "plan.png"

Rollouts = dict[str, dict[str, dict[str, Any]]]
"""By policy, then by the starting snippet's key."""


class Comparison:
    """The contents of one output folder. A later call with the same settings and shards adds its policies to it."""

    def __init__(self, job: PlanJob, shards: Sequence[str], overwrite: bool = False) -> None:
        self._job, self._url = job, files.join(job.out, RESULTS)
        self._heading = {"version": RESULTS_VERSION, **job.settings(), "shards": files.digest_json(list(shards))}
        self._runs: dict[str, dict[str, Any]] = {
            policy.name: {"run": policy.run, "digest": policy.digest} for policy in job.policies if policy.run
        }
        self.rollouts: Rollouts = {}
        if overwrite:
            _clear(job.out)
        elif files.exists(self._url):
            self._resume()
        elif files.exists(plot := files.join(job.out, PLOT)):
            raise DataError(f"{plot} belongs to no comparison; use another --out, or --overwrite")
        self.rollouts |= {policy.name: {} for policy in job.policies}

    def _resume(self) -> None:
        try:
            stored = json.loads(files.read_text(self._url))
            changes = differences({name: stored[name] for name in self._heading}, self._heading)
            changes += [
                f"{name} has other weights"
                for name, run in stored["runs"].items()
                if self._runs.get(name, run)["digest"] != run["digest"]
            ]
            self._runs, self.rollouts = stored["runs"] | self._runs, stored["rollouts"]
            if stored["checksum"] != files.digest_json(self.rollouts):
                raise ValueError("its checksum does not match")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{self._url} is damaged ({error}); pass --overwrite to replace it") from None
        if changes:
            raise DataError(
                f"{self._url} holds another comparison ({'; '.join(changes)}); use another --out, or --overwrite"
            )

    def add(self, rollouts: Rollouts) -> None:
        for name, by_key in rollouts.items():
            if repeated := by_key.keys() & self.rollouts[name].keys():
                raise DataError(f"the key {min(repeated)} is in more than one shard")
            self.rollouts[name] |= by_key

    def write(self) -> dict[str, Any]:
        """Write the results and the plot, and return the summary."""
        rollouts = {name: dict(sorted(by_key.items())) for name, by_key in self.rollouts.items()}
        summary = summarise(rollouts)
        scenes = {rollout["scene"] for by_key in rollouts.values() for rollout in by_key.values()}
        for policy in (policy for policy in self._job.policies if policy.run):
            trained = policy.scorer(self._job.device).record.binner.provenance.scenes
            self._runs[policy.name]["training_scenes"] = sorted(scenes & trained.keys())
        summary["runs"] = self._runs
        document = self._heading | summary | {"rollouts": rollouts, "checksum": files.digest_json(rollouts)}
        files.write_bytes(self._url, json.dumps(document, indent=1).encode())
        _plot(summary, files.join(self._job.out, PLOT))
        return summary


def _clear(out: str) -> None:
    """Remove a comparison. Other files stay, even among its poses."""
    poses = files.join(out, "poses")
    files.remove_partial(poses)
    found = files.modified_below(poses)
    ours = [name for name in found if re.fullmatch(r"[^/]+/[^/]+/transforms\.json", name)]
    if files.exists(files.join(out, RESULTS)):
        for url in [poses] if len(ours) == len(found) else [files.join(poses, name) for name in ours]:
            files.remove(url)
    for name in (PLOT, RESULTS):
        files.remove(files.join(out, name))


def summarise(rollouts: Rollouts) -> dict[str, Any]:
    """Means over the starts that all policies share, each with its 95% interval over scenes."""
    keys = sorted(set.intersection(*map(set, rollouts.values())))
    if not keys:
        raise DataError("the policies have no starting snippet in common; use another --out, or --overwrite")
    scenes = [next(iter(rollouts.values()))[key]["scene"] for key in keys]
    errors = {
        name: np.array([np.add(by_key[key]["accuracy"], by_key[key]["completeness"]) for key in keys])
        for name, by_key in rollouts.items()
    }
    before = next(iter(errors.values()))[:, 0]
    if not all(np.allclose(error[:, 0], before, rtol=1e-3) for error in errors.values()):
        raise DataError(
            "the shards or meshes changed since the earlier policies ran; use another --out, or --overwrite"
        )

    def mean(values: np.ndarray) -> dict[str, Any]:
        return {"mean": float(values.mean()), "interval": scene_interval(values, scenes)}

    def ratio(above: np.ndarray, below: np.ndarray) -> dict[str, Any] | None:
        """Of the two means. Its interval is that of its first-order expansion, which keeps the starts paired."""
        if not below.mean() > 0:
            return None
        value = above.mean() / below.mean()
        return mean(value + (above - value * below) / below.mean())

    policies: dict[str, dict[str, Any]] = {}
    for name, error in errors.items():
        policies[name] = {
            "error": [mean(step) for step in error.T],
            "relative_error": [mean(step / np.maximum(before, 1e-12)) for step in error.T],
            "metres": mean(np.array([rollouts[name][key]["metres"] for key in keys])),
            "stuck": sum(rollouts[name][key]["views"] < error.shape[1] - 1 for key in keys),
        }
        if "oracle" in errors:
            policies[name]["share_of_oracle_reduction"] = ratio(before - error[:, -1], before - errors["oracle"][:, -1])
        if "coverage" in errors:
            policies[name]["error_over_coverage"] = ratio(error[:, -1], errors["coverage"][:, -1])
    return {"starts": len(keys), "scenes": len(set(scenes)), "policies": policies}


def _plot(summary: dict[str, Any], url: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4), layout="constrained")
    measures = {"error": "reconstruction error (m²)", "relative_error": "share of the starting error"}
    for axes, (measure, title) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        lines = []
        for number, policy in enumerate(summary["policies"].values()):
            steps = policy[measure]
            lines += axes.plot([step["mean"] for step in steps], marker="os^D"[number // 10 % 4])  # Ten colours.
            if summary["scenes"] > 1:
                low, high = np.array([step["interval"] for step in steps]).T
                axes.fill_between(range(len(steps)), low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="views taken", ylabel=title, ylim=(0, None))
        axes.locator_params("x", integer=True)
    for text in figure.legend(lines, list(summary["policies"]), loc="outside right center").get_texts():
        text.set_parse_math(False)
    bands = "; bands are 95% intervals over scenes" if summary["scenes"] > 1 else ""
    figure.suptitle(f"Means of {counted(summary['starts'], 'rollout')} in {counted(summary['scenes'], 'scene')}{bands}")
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=120)
