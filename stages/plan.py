"""The `plan` stage: rolls every policy out from a shard's snippets."""

from copy import copy
from typing import NamedTuple

import numpy as np

from cache import files
from cache.atek import read_shard
from cache.catalog import record_url
from cache.errors import DataError
from cache.meshes import find_mesh
from cache.records import Sample, Snippet, UnitResult
from cache.writer import write_samples
from models.errors import InputError
from models.oracle.oracle import Oracle
from models.parallel import thread_map
from stages.cache_evl import evl_samples
from stages.history import starts_by_scene
from stages.label import label_arrays
from stages.label_mesh import oracle_for, require_most_aligned
from stages.plan_job import PlanJob
from stages.plan_parts import Course, Part, read_part
from stages.plan_policies import Policy
from stages.plan_rollout import Rollout
from stages.units import identify
from stages.wording import left_out_note


class _Outcome(NamedTuple):
    course: Course
    states: list[Sample]


def plan_shard(job: PlanJob, shard: str, threads: int = 1) -> dict[str, Part]:
    """Each policy's part, computed unless `job.out` has it. States go into `job.store` if that is set."""
    digest = identify(shard).digest
    names = {policy: job.part_name(policy, digest) for policy in job.policies}
    stored = {policy: read_part(job.out, name) for policy, name in names.items()}
    parts = {policy: part for policy, part in stored.items() if part and _still_holds(part, job, shard)}
    if wanted := {policy: Part(name=name) for policy, name in names.items() if policy not in parts}:
        snippets = read_shard(shard, images=job.evl is not None, boxes=job.label.target.object is not None)
        chosen = [snippet for snippet in snippets if job.wants(snippet.scene)][:: job.plan.every]
        for starts in starts_by_scene(chosen, None):
            _plan_scene(job, shard, [start.snippet for start in starts], wanted, threads)
        for part in wanted.values():
            part.write(job.out)
    return {policy.name: part for policy, part in (parts | wanted).items()}


def _still_holds(part: Part, job: PlanJob, shard: str) -> bool:
    if any(identify(find_mesh(scene, shard, job.meshes)).digest != mesh for scene, mesh in part.meshes.items()):
        return False
    if not job.store or not part.courses:
        return True
    return bool(part.states) and all(files.exists(record_url(job.store, "rollout", name)) for name in part.states)


def _plan_scene(job: PlanJob, shard: str, starts: list[Snippet], parts: dict[Policy, Part], threads: int) -> None:
    scene, side_by_side = starts[0].scene, min(threads, len(starts))
    mesh = identify(find_mesh(scene, shard, job.meshes))
    oracle = oracle_for(mesh.url, job.label, job.device, threads // side_by_side)
    if job.labelled_surfaces.get(scene) not in (None, (mesh.digest, bool(oracle.left_out))):
        raise DataError(f"{job.store} has labels of scene {scene} from another surface than that of {mesh.url}")
    networks = evl_samples(starts, job.evl, device=job.device, threads=threads) if job.evl else [{}] * len(starts)

    def attempt(number: int) -> dict[Policy, _Outcome] | InputError:
        try:
            first = _first_state(job, starts[number], oracle, networks[number])
            return {policy: _roll_out(job, policy, copy(first)) for policy in parts}
        except InputError as error:
            return error

    outcomes = thread_map(attempt, range(len(starts)), side_by_side)
    require_most_aligned(outcomes, mesh.url, shard)
    for policy, part in parts.items():
        part.meshes[scene] = mesh.digest
        states = UnitResult(left_out={scene: oracle.left_out} if oracle.left_out else {})
        if oracle.left_out:
            part.left_out[scene] = left_out_note(mesh.url, oracle.left_out)
        for start, outcome in zip(starts, outcomes, strict=True):
            if isinstance(outcome, InputError):
                part.rejected[start.key] = str(outcome)
                continue
            part.courses[start.key], part.snippets[start.key] = outcome[policy].course, start.digest
            for step, state in enumerate(outcome[policy].states, 1):
                states.add(f"{start.key}_{policy.tag}_step{step}", scene, state)
        if states.samples:
            name, settings = f"{min(start.key for start in starts)}_{policy.tag}", job.state_settings()
            unit = write_samples(job.store, states, stage="rollout", settings=settings, name=name, meshes={scene: mesh})
            part.states.append(unit)


def _first_state(job: PlanJob, start: Snippet, oracle: Oracle, network: Sample) -> Rollout:
    rollout = Rollout(start, oracle, job.label, job.plan.points_per_view, network)
    if job.label.check_alignment:
        rollout.reconstruction.require_alignment(job.label.mesh_up, job.label.mesh_scale)
    rollout.candidates.require_any()
    return rollout


def _roll_out(job: PlanJob, policy: Policy, rollout: Rollout) -> _Outcome:
    reconstruction, states = rollout.reconstruction, []
    origin = rollout.sample()["world_from_reference"][:3, 3]
    terms = [(reconstruction.accuracy, reconstruction.completeness)]
    for _ in range(job.plan.steps):
        if len(rollout.candidates.draw):  # With nowhere to go, the error stays as it is.
            rollout.take(int(np.argmax(policy.scores(rollout, job.plan, job.device))))
            if job.store and len(rollout.candidates.draw):
                volumes = rollout.volumes(with_network=job.evl is not None)
                states.append({**rollout.sample(), **volumes, **label_arrays(rollout.candidates, rollout.scores)})
        terms.append((reconstruction.accuracy, reconstruction.completeness))
    poses = np.array([pose for pose, _ in rollout.taken])
    accuracy, completeness = np.array(terms).T.tolist()
    course = Course(
        scene=rollout.snippet.scene,
        accuracy=accuracy,
        completeness=completeness,
        views=len(poses),
        metres=np.linalg.norm(np.diff([origin, *poses[:, :3, 3]], axis=0), axis=1).sum(),
        poses=poses.tolist(),
        camera=rollout.camera.to_array().tolist(),
    )
    return _Outcome(course, states)
