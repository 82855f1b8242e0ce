"""The `plan` stage: rolls every policy out from a shard's snippets."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from cache import files
from cache.atek import read_shard
from cache.errors import DataError
from cache.meshes import find_mesh
from cache.records import Sample, Snippet, UnitResult
from cache.transforms import write_transforms
from models.errors import InputError
from models.oracle.alignment import MisalignedError
from models.oracle.oracle import Oracle
from models.parallel import thread_map
from stages.cache_evl import evl_samples
from stages.label import label_arrays
from stages.label_mesh import oracle_for
from stages.plan_job import PlanJob
from stages.plan_policies import Policy
from stages.plan_rollout import Rollout


@dataclass
class ShardPlan:
    """`rollouts[policy][key]` holds the scene, both error terms before and after each step, and the metres moved."""

    rollouts: dict[str, dict[str, dict[str, Any]]]
    rejected: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Course:
    """What one policy did from one start."""

    figures: dict[str, Any]
    poses: np.ndarray
    camera: np.ndarray
    states: list[Sample]


def plan_shard(job: PlanJob, shard: str, threads: int = 1) -> ShardPlan:
    """Writes each rollout's poses under `job.out`, and its states into `job.store` if that is set."""
    snippets = read_shard(shard, images=job.evl is not None, boxes=job.label.target.object is not None)
    starts = [snippet for snippet in snippets if job.wants(snippet.scene)][:: job.plan.every]
    result = ShardPlan({policy.name: {} for policy in job.policies})
    states = {policy: UnitResult() for policy in job.policies}
    for scene, group in groupby(starts, key=lambda snippet: snippet.scene):
        for key, outcome in _plan_scene(job, shard, list(group), threads).items():
            if isinstance(outcome, InputError):
                result.rejected[key] = str(outcome)
                continue
            for policy, course in outcome.items():
                result.rollouts[policy.name][key] = {"scene": scene, **course.figures}
                write_transforms(
                    files.join(job.out, "poses", policy.name, key, "transforms.json"), course.poses, course.camera
                )
                for step, state in enumerate(course.states, 1):
                    states[policy].add(f"{key}_{_tag(policy)}_step{step}", scene, state)
    for policy, unit in states.items():
        if unit.samples:
            from cache.writer import write_samples

            write_samples(
                job.store, unit, stage="rollout", settings=job.state_settings(), name=f"{starts[0].key}_{_tag(policy)}"
            )
    return result


def _tag(policy: Policy) -> str:
    return f"run{policy.digest[:8]}" if policy.run else policy.name


def _plan_scene(
    job: PlanJob, shard: str, starts: list[Snippet], threads: int
) -> dict[str, dict[Policy, _Course] | InputError]:
    mesh, side_by_side = find_mesh(starts[0].scene, shard, job.meshes), min(threads, len(starts))
    oracle = oracle_for(mesh, job.label, job.device, threads // side_by_side)
    networks = evl_samples(starts, job.evl, device=job.device, threads=threads) if job.evl else [{}] * len(starts)

    def attempt(number: int) -> dict[Policy, _Course] | InputError:
        try:
            return {policy: _roll_out(job, policy, starts[number], oracle, networks[number]) for policy in job.policies}
        except MisalignedError as error:
            raise DataError(f"{mesh} and {shard}: {error}") from None
        except InputError as error:
            return error

    return dict(
        zip((start.key for start in starts), thread_map(attempt, range(len(starts)), side_by_side), strict=True)
    )


def _roll_out(job: PlanJob, policy: Policy, start: Snippet, oracle: Oracle, network: Sample) -> _Course:
    rollout = Rollout(start, oracle, job.label, job.plan.points_per_view, network)
    reconstruction, states = rollout.reconstruction, []
    if job.label.check_alignment:
        reconstruction.require_alignment(job.label.mesh_up, job.label.mesh_scale)
    rollout.candidates.require_any()
    origin = rollout.sample()["world_from_reference"][:3, 3]
    terms = [(reconstruction.accuracy, reconstruction.completeness)]
    for _ in range(job.plan.steps):
        if len(rollout.candidates.draw):  # With nowhere to go, the error stays as it is.
            rollout.take(int(np.argmax(policy.scores(rollout, job.plan, job.device))))
            if job.store and len(rollout.candidates.draw):
                volumes = rollout.volumes(with_network=bool(network))
                states.append({**rollout.sample(), **volumes, **label_arrays(rollout.candidates, rollout.scores)})
        terms.append((reconstruction.accuracy, reconstruction.completeness))
    poses = np.array([pose for pose, _ in rollout.taken])
    metres = np.linalg.norm(np.diff([origin, *poses[:, :3, 3]], axis=0), axis=1).sum()
    accuracy, completeness = np.array(terms).T.tolist()
    figures = {"accuracy": accuracy, "completeness": completeness, "views": len(poses), "metres": float(metres)}
    return _Course(figures, poses, rollout.camera.to_array(), states)
