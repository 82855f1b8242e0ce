"""`plan` for one shard, capture or mesh: rolls every policy out from its starts."""

import time
from collections import defaultdict
from functools import lru_cache
from itertools import islice, starmap
from statistics import median_low
from typing import NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample, Snippet, UnitResult
from pipeline.cache.sources.registry import find_mesh
from pipeline.cache.store.unit import InputFile, record_url
from pipeline.cache.store.writer import write_samples
from pipeline.models.compute.memory import reuse_freed_memory
from pipeline.models.compute.threads import thread_map
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import moved
from pipeline.models.mapping.samples import Known
from pipeline.models.oracle.oracle import Oracle
from pipeline.stages.label.sample import begin_reconstruction, labelled
from pipeline.stages.observe.history import Start, starts_by_scene
from pipeline.stages.observe.reading import read_buildings, read_snippets
from pipeline.stages.observe.state import State
from pipeline.stages.plan.arena import Arena
from pipeline.stages.plan.episode import Episode, Standing
from pipeline.stages.plan.job import PlanJob
from pipeline.stages.plan.mesh_starts import MeshStarts
from pipeline.stages.plan.parts import Course, Figures, Part, part_file, read_part
from pipeline.stages.plan.policies import Policy
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.predict.own_code import OwnCodeError
from pipeline.stages.surfaces import oracle_for, require_most_aligned
from pipeline.stages.units.task import identify
from pipeline.stages.volumes.shard import evl_samples
from pipeline.stages.wording import left_out_note


class _Outcome(NamedTuple):
    course: Course
    states: dict[int, Sample]
    """By the number of views taken."""


def plan_shard(job: PlanJob, shard: str, threads: int = 1) -> dict[str, Part]:
    """Each policy's part, computed unless `job.out` has it. States go into `job.store` if that is set."""
    if job.store:
        reuse_freed_memory()
    digest = identify(shard, reading=job.reading).digest
    names = {policy: job.part_name(policy, shard, digest) for policy in job.policies}
    stored = {policy: read_part(job.out, name) for policy, name in names.items()}
    parts = {policy: part for policy, part in stored.items() if part and _still_holds(part, job, shard)}
    if wanted := {policy: Part(name=name) for policy, name in names.items() if policy not in parts}:
        (_plan_mesh if job.plan.starts else _plan_snippets)(job, shard, wanted, threads)
        for part in wanted.values():
            part_file(part.name).write(job.out, part)
    return {policy.name: part for policy, part in (parts | wanted).items()}


def _plan_snippets(job: PlanJob, shard: str, parts: dict[Policy, Part], threads: int) -> None:
    needs = {"images": job.evl is not None, "boxes": job.label.target.object is not None}
    is_wanted = job.plan.split == "all" or any(starmap(job.wants, read_buildings(shard).items()))
    snippets = read_snippets(shard, job.reading, threads=threads, **needs) if is_wanted else ()
    chosen = islice((x for x in snippets if job.wants(x.scene, x.building)), 0, None, job.plan.every)
    votes = defaultdict[str, list](list)
    for starts in starts_by_scene(chosen, None):
        own, scene = [start.snippet for start in starts], starts[0].snippet.scene
        mesh = identify(find_mesh(scene, shard, job.meshes))
        oracle = oracle_for(mesh.url, job.label, job.device, max(threads // len(own), 1), own[0].capture_from_world)
        outcomes = _outcomes(job, own, oracle, list(parts), threads)
        votes[scene] += [outcome if isinstance(outcome, InputError) else None for outcome in outcomes]
        require_most_aligned(votes[scene], mesh.url, shard)
        _keep(job, own, outcomes, mesh, oracle, parts)


def _plan_mesh(job: PlanJob, url: str, parts: dict[Policy, Part], threads: int) -> None:
    scenes = job.scenes_of(url)
    if numbers := [number for number, scene in enumerate(scenes) if job.wants(scene, scenes[scene])]:
        source = MeshStarts(url, job.label, job.device, max(threads // len(numbers), 1))
        starts = [source.snippet(number, job.plan.lenses) for number in numbers]
        for start, outcome in zip(starts, _outcomes(job, starts, source.oracle, list(parts), threads), strict=True):
            _keep(job, [start], [outcome], identify(url), source.oracle, parts)


def _still_holds(part: Part, job: PlanJob, shard: str) -> bool:
    meshes = {} if job.plan.starts else part.meshes  # A mesh that stands for a shard is in the part's name.
    if any(identify(find_mesh(scene, shard, job.meshes)).digest != mesh for scene, mesh in meshes.items()):
        return False
    if not job.store or not part.courses:
        return True
    return bool(part.states) and all(files.exists(record_url(job.store, "rollout", name)) for name in part.states)


@lru_cache(maxsize=1)
def _arena(oracle: Oracle, settings: PlanSettings) -> Arena:
    """A scene's shards come one after another."""
    return Arena(oracle, settings)


def _outcomes(
    job: PlanJob, starts: list[Snippet], oracle: Oracle, policies: list[Policy], threads: int
) -> list[dict[Policy, _Outcome] | InputError]:
    networks = evl_samples(starts, job.evl, device=job.device, threads=threads) if job.evl else [{}] * len(starts)
    arena, settings = _arena(oracle, job.plan), job.label.model_copy(update={"store_depth": False})

    def attempt(number: int) -> dict[Policy, _Outcome] | InputError:
        try:
            start = State(Start(starts[number]), settings, networks[number])
            reconstruction = begin_reconstruction(start, oracle)
            return {policy: _roll_out(job, policy, Episode(start, reconstruction, arena)) for policy in policies}
        except OwnCodeError:
            raise
        except InputError as error:
            return error

    return thread_map(attempt, range(len(starts)), threads)


def _keep(
    job: PlanJob,
    starts: list[Snippet],
    outcomes: list[dict[Policy, _Outcome] | InputError],
    mesh: InputFile,
    oracle: Oracle,
    parts: dict[Policy, Part],
) -> None:
    """Add one scene's outcomes to `parts`, and its states to the job's cache."""
    scene = starts[0].scene
    if job.labelled_surfaces.get(scene) not in (None, (mesh.digest, bool(oracle.left_out))):
        raise DataError(f"{job.store} has labels of scene {scene} from another surface than that of {mesh.url}")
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
            for step, state in outcome[policy].states.items():
                states.add(f"{start.key}_{policy.tag(job.plan.metric)}_step{step}", scene, state)
        if states.samples:
            name, settings = f"{min(start.key for start in starts)}_{policy.tag(job.plan.metric)}", job.state_settings()
            unit = write_samples(job.store, states, stage="rollout", settings=settings, name=name, meshes={scene: mesh})
            part.states.append(unit)


def _labelled_state(job: PlanJob, episode: Episode) -> Sample:
    state = episode.state
    sample = labelled(state, episode.candidates, episode.reconstruction, episode.scores)
    sample |= Known.of(state.voxels).around(state.world_from_reference[:3, 3]).arrays()
    return sample | (state.volumes(job.evl is not None) if job.plan.store_volumes else {})


def _roll_out(job: PlanJob, policy: Policy, episode: Episode) -> _Outcome:
    state, states, seconds = episode.state, {}, []
    if job.store and job.plan.starts and not episode.is_stuck:  # `label` stores the other kinds of start.
        states[0] = _labelled_state(job, episode)
    while len(state.taken) < job.plan.steps:
        began = time.perf_counter()
        policy.catch_up(state)  # Drawing candidates may need the map too, and would hide its cost.
        mapping = time.perf_counter() - began
        if not state.taken:
            episode.candidates.require_any()
        if episode.is_stuck:
            break
        began = time.perf_counter()
        if policy.name == "oracle":
            scores = episode.gains(job.plan.metric)
        else:
            scores = policy.scores(state, episode.candidates.world_from_camera, job.plan, job.device)
        seconds.append(mapping + time.perf_counter() - began)
        episode.take(int(np.argmax(scores)))
        if job.store and not episode.is_stuck:
            states[len(state.taken)] = _labelled_state(job, episode)
    # With nowhere to go, the figures stay as they are.
    standings = episode.standings + episode.standings[-1:] * (job.plan.steps - len(state.taken))
    figures = Figures(
        scene=state.snippet.scene,
        building=state.snippet.building,
        views=len(state.taken),
        metres=episode.metres,
        collisions=episode.collisions,
        seconds_per_step=median_low(seconds),  # The first step may have compiled.
        **dict(zip(Standing._fields, np.transpose(standings).tolist(), strict=True)),
    )
    taken, capture_from_world = (
        np.array([view.world_from_camera for view in state.taken]),
        state.snippet.capture_from_world,
    )
    if capture_from_world is not None:
        taken = moved(capture_from_world, taken)
    return _Outcome(Course(figures, taken.tolist(), state.camera.to_array().tolist()), states)
