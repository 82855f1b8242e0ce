"""A stored comparison's rollouts from one start, taken again to see what each view covered."""

from typing import NamedTuple

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.records import Snippet
from pipeline.cache.sources.nerfstudio import read_transforms
from pipeline.cache.sources.registry import find_mesh
from pipeline.models.geometry.poses import moved
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.oracle.oracle import Oracle
from pipeline.models.oracle.seeable import Yardstick
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.reading import naming, read_snippets
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.plan.arena import Arena
from pipeline.stages.plan.comparison import Results, poses_url, start_digest
from pipeline.stages.plan.mesh_starts import MeshStarts, scene_of_start
from pipeline.stages.plan.settings import PlanSettings, as_noted_now
from pipeline.stages.surfaces import oracle_for
from pipeline.stages.units.task import identify


class Replayed(NamedTuple):
    """The views (K, 4, 4), and for each sample of the surface how many had been taken when it was covered, or NaN."""

    poses: np.ndarray
    first_covered: np.ndarray


class Replay(NamedTuple):
    """The `start` (4, 4), samples (S, 3) of the seeable `surface` with its `area`, and each policy's course."""

    mesh: MeshIndex
    start: np.ndarray
    surface: np.ndarray
    area: float
    courses: dict[str, Replayed]


def replay(folder: str, results: Results, key: str, meshes: str | None = None) -> Replay:
    """It reads the inputs that `plan` read. `meshes` is where the meshes of shards or captures are now."""
    if key not in results.units:
        raise DataError(f"{folder} does not say where its inputs are; run `pipeline plan` again to note that")
    plan = PlanSettings.model_validate(as_noted_now(dict(results.plan)))
    label = LabelSettings.from_described(results.label)
    snippet, mesh, oracle = _start(results, key, plan, label, meshes)
    if start_digest(snippet.digest, identify(mesh).digest) != results.inputs[key]:
        raise DataError(f"{results.units[key]} or its mesh has changed since it was planned in")
    with naming(results.units[key]):
        state = State(Start(snippet), label)
        surface = Arena(oracle, plan).around(state)[1]
    world_from_own = np.eye(4) if snippet.capture_from_world is None else np.linalg.inv(snippet.capture_from_world)
    courses = {}
    for policy in results.rollouts:
        poses = moved(world_from_own, read_transforms(poses_url(folder, policy, key)).world_from_camera)
        yardstick, first_covered = Yardstick(surface), np.full(len(surface.samples), np.nan)
        for step in range(len(poses) + 1):
            yardstick.add(oracle.see(poses[step - 1], state.camera)[1] if step else state.points)
            first_covered[yardstick.are_covered & np.isnan(first_covered)] = step
        courses[policy] = Replayed(poses, first_covered)
    return Replay(oracle.index, state.world_from_reference, surface.samples, surface.area, courses)


def _start(
    results: Results, key: str, plan: PlanSettings, label: LabelSettings, meshes: str | None
) -> tuple[Snippet, str, Oracle]:
    unit = results.units[key]
    if plan.starts:
        source = MeshStarts(unit, label)
        number = next(n for n in range(plan.starts) if scene_of_start(source.building, n) == key)
        return source.snippet(number, plan.lenses), unit, source.oracle
    snippets = read_snippets(unit, results.reading, boxes=label.target.object is not None)
    if (snippet := next((snippet for snippet in snippets if snippet.key == key), None)) is None:
        raise DataError(f"{unit} no longer has the snippet {key}")
    mesh = find_mesh(snippet.scene, unit, meshes or results.meshes)
    return snippet, mesh, oracle_for(mesh, label, capture_from_world=snippet.capture_from_world)
