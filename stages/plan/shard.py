"""`plan` for one shard: rolls every policy out from its snippets."""

from collections import defaultdict
from itertools import islice, starmap
from typing import NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample, Snippet, UnitResult
from pipeline.cache.sources.registry import find_mesh
from pipeline.cache.store.unit import record_url
from pipeline.cache.store.writer import write_samples
from pipeline.models.compute.threads import thread_map
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import moved
from pipeline.models.oracle.oracle import Oracle
from pipeline.stages.label.sample import begin_reconstruction, labelled
from pipeline.stages.observe.history import Start, starts_by_scene
from pipeline.stages.observe.reading import read_buildings, read_snippets
from pipeline.stages.observe.state import State
from pipeline.stages.plan.job import PlanJob
from pipeline.stages.plan.parts import Course, Figures, Part, part_file, read_part
from pipeline.stages.plan.policies import Policy
from pipeline.stages.plan.rollout import Rollout
from pipeline.stages.surfaces import oracle_for, require_most_aligned
from pipeline.stages.units.task import identify
from pipeline.stages.volumes.shard import evl_samples
from pipeline.stages.wording import left_out_note


class _Outcome(NamedTuple):
    course: Course
    states: list[Sample]


def plan_shard(job: PlanJob, shard: str, threads: int = 1) -> dict[str, Part]:
    """Each policy's part, computed unless `job.out` has it. States go into `job.store` if that is set."""
    digest = identify(shard, reading=job.reading).digest
    names = {policy: job.part_name(policy, digest) for policy in job.policies}
    stored = {policy: read_part(job.out, name) for policy, name in names.items()}
    parts = {policy: part for policy, part in stored.items() if part and _still_holds(part, job, shard)}
    if wanted := {policy: Part(name=name) for policy, name in names.items() if policy not in parts}:
        needs = {"images": job.evl is not None, "boxes": job.label.target.object is not None}
        is_wanted = job.plan.split == "all" or any(starmap(job.wants, read_buildings(shard).items()))
        snippets = read_snippets(shard, job.reading, threads=threads, **needs) if is_wanted else ()
        chosen = islice((x for x in snippets if job.wants(x.scene, x.building)), 0, None, job.plan.every)
        votes = defaultdict[str, list](list)
        for starts in starts_by_scene(chosen, None):
            own = [start.snippet for start in starts]
            _plan_scene(job, shard, own, wanted, votes[own[0].scene], threads)
        for part in wanted.values():
            part_file(part.name).write(job.out, part)
    return {policy.name: part for policy, part in (parts | wanted).items()}


def _still_holds(part: Part, job: PlanJob, shard: str) -> bool:
    if any(identify(find_mesh(scene, shard, job.meshes)).digest != mesh for scene, mesh in part.meshes.items()):
        return False
    if not job.store or not part.courses:
        return True
    return bool(part.states) and all(files.exists(record_url(job.store, "rollout", name)) for name in part.states)


def _plan_scene(
    job: PlanJob, shard: str, starts: list[Snippet], parts: dict[Policy, Part], votes: list, threads: int
) -> None:
    """Adds to `parts`. `votes` gathers whether each of the scene's starts lies on the mesh."""
    scene, side_by_side = starts[0].scene, min(threads, len(starts))
    mesh = identify(find_mesh(scene, shard, job.meshes))
    oracle = oracle_for(mesh.url, job.label, job.device, threads // side_by_side, starts[0].capture_from_world)
    if job.labelled_surfaces.get(scene) not in (None, (mesh.digest, bool(oracle.left_out))):
        raise DataError(f"{job.store} has labels of scene {scene} from another surface than that of {mesh.url}")
    networks = evl_samples(starts, job.evl, device=job.device, threads=threads) if job.evl else [{}] * len(starts)

    def attempt(number: int) -> dict[Policy, _Outcome] | InputError:
        try:
            first = _first_step(job, starts[number], oracle, networks[number])
            return {policy: _roll_out(job, policy, first) for policy in parts}
        except InputError as error:
            return error

    outcomes = thread_map(attempt, range(len(starts)), side_by_side)
    votes += [outcome if isinstance(outcome, InputError) else None for outcome in outcomes]
    require_most_aligned(votes, mesh.url, shard)
    for policy, part in parts.items():
        part.meshes[scene], part.notes = mesh.digest, starts[0].notes
        states = UnitResult(left_out={scene: oracle.left_out} if oracle.left_out else {})
        if starts[0].building != scene:
            states.buildings[scene] = starts[0].building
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


def _first_step(job: PlanJob, snippet: Snippet, oracle: Oracle, network: Sample) -> Rollout:
    state = State(Start(snippet), job.label.model_copy(update={"store_depth": False}), network)
    rollout = Rollout(state, begin_reconstruction(state, oracle))
    rollout.choice[1].require_any()
    return rollout


def _roll_out(job: PlanJob, policy: Policy, rollout: Rollout) -> _Outcome:
    first, states, poses = rollout.choice[0], [], []
    accuracy, completeness = [rollout.reconstruction.accuracy], [rollout.reconstruction.completeness]
    for _ in range(job.plan.steps):
        if not rollout.is_stuck:  # With nowhere to go, the error stays as it is.
            state, candidates = rollout.choice
            is_oracle = policy.name == "oracle"
            scores = rollout.scores.rri if is_oracle else policy.scores(state, candidates, job.plan, job.device)
            chosen = int(np.argmax(scores))
            poses.append(candidates.world_from_camera[chosen])
            rollout = rollout.after(chosen, job.plan.points_per_view)
            if job.store and not rollout.is_stuck:
                volumes = rollout.choice[0].volumes(with_network=job.evl is not None)
                states.append(labelled(*rollout.choice, rollout.reconstruction, rollout.scores) | volumes)
        accuracy.append(rollout.reconstruction.accuracy)
        completeness.append(rollout.reconstruction.completeness)
    path = np.array([first.world_from_reference, *poses])[:, :3, 3]
    metres = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    figures = Figures(
        scene=first.snippet.scene,
        building=first.snippet.building,
        accuracy=accuracy,
        completeness=completeness,
        views=len(poses),
        metres=metres,
    )
    taken, capture_from_world = np.array(poses), first.snippet.capture_from_world
    if capture_from_world is not None:
        taken = moved(capture_from_world, taken)
    return _Outcome(Course(figures, taken.tolist(), first.camera.to_array().tolist()), states)
