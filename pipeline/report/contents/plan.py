"""The page of a comparison in closed loop."""

from typing import Any

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.records import Mesh
from pipeline.models.learning.gains import GAINS
from pipeline.report.contents.packing import bearings, pack, packed_floor, short_name
from pipeline.report.geometry import STOREY, floor_plan
from pipeline.report.snippets import spread
from pipeline.stages.feedback import Feedback
from pipeline.stages.plan.comparison import RESULTS, Results
from pipeline.stages.plan.replay import Replay, replay
from pipeline.stages.plan.settings import as_noted_now
from pipeline.stages.wording import counted, extent, intervals_note

MAX_SAMPLES = 25_000
_BELOW_THE_CEILING = 0.5
"""Metres above the start. Surface that is higher would hide the floor."""


def plan_contents(folder: str, most: int, keys: tuple[str, ...], meshes: str | None, feedback: Feedback) -> dict:
    """The figures of all starts, and the paths from `keys` and about `most` more."""
    if not RESULTS.is_in(folder):
        raise DataError(f"{folder} has no {RESULTS.file}; --plan takes the --out of `pipeline plan`")
    results = RESULTS.read(folder)
    if not results.rollouts:
        raise DataError(f"the comparison in {folder} has not finished; run `pipeline plan` again")
    starts, summary = sorted(set.intersection(*map(set, results.rollouts.values()))), results.model_extra or {}
    if unknown := sorted(set(keys) - set(starts)):
        raise DataError(f"{folder} has no start {unknown[0]!r}; its keys look like {starts[0]!r}")
    chosen, shown, notes = dict.fromkeys([*keys, *(starts[n] for n in spread(len(starts), most))]), [], []
    with feedback.progress("report", len(chosen)) as advance:
        for key in chosen:
            try:
                shown.append(_packed(key, results, replay(folder, results, key, meshes)))
            except DataError as error:
                notes.append(f"Some paths are not shown: {error}")
            advance()
    counts = summary["scenes"], summary.get("buildings", summary["scenes"])
    for name, run in results.runs.items():
        if trained := len(run["training_scenes"]):
            notes.append(f"{name} trained in the buildings of {trained} of these scenes.")
    if "oracle" in results.rollouts:
        gain = GAINS[as_noted_now(dict(results.plan))["metric"]]
        notes.append(f"The oracle takes the view with the highest {gain.title}.")
    plan = {
        "caption": f"{counted(summary['starts'], 'start')} in {extent(*counts)}. {intervals_note(*counts)}",
        "policies": list(summary["policies"].items()),
        "starts": shown,
    }
    return {"about": f"The comparison in {folder}", "notes": list(dict.fromkeys(notes)), "plan": plan}


def _packed(key: str, results: Results, found: Replay) -> dict[str, Any]:
    origin, heights = found.start[:3, 3], found.surface[:, 2] - found.start[2, 3]
    rows = np.flatnonzero((heights > STOREY[0, 2]) & (heights < _BELOW_THE_CEILING))
    area_of_each = found.area / len(heights) * max(len(rows) / MAX_SAMPLES, 1)
    rows = rows[spread(len(rows), MAX_SAMPLES)]
    rows = rows[np.argsort(heights[rows])]
    paths = {}
    for name, course in found.courses.items():
        poses = np.concatenate([found.start[None], course.poses])
        paths[name] = {
            "places": (poses[:, :2, 3] - origin[:2]).round(3).tolist(),
            "bearings": bearings(poses),
            "coverage": results.rollouts[name][key].coverage,
            "first_covered": pack(course.first_covered[rows], "int16"),
        }
    index, figures = found.mesh, next(iter(results.rollouts.values()))[key]
    return {
        "name": short_name(key, figures.scene, figures.building),
        "floor": packed_floor(floor_plan(Mesh(index.vertices + index.origin, index.faces), index, origin)),
        "surface": pack(found.surface[rows, :2] - origin[:2], "int16"),
        "spacing": area_of_each**0.5,
        "paths": list(paths.items()),
    }
