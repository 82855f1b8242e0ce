"""Writing the page: data, styles, scripts and Plotly in one file."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files as resources
from string import Template
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.folders import claim_file
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.geometry.poses import heading
from pipeline.models.learning.gains import GAINS
from pipeline.models.volumes.grid import EXTENT
from pipeline.report import overview
from pipeline.report.geometry import frusta
from pipeline.report.snippets import SnippetView, spread, view_snippets
from pipeline.report.style import COLOURS, SCALES
from pipeline.stages.binner.stored import stored_split
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.wording import counted

FRUSTUM_SIZE = 0.25


def write_report(
    cache_dir: str,
    out: str,
    run: str | None = None,
    *,
    split: str | None = None,
    snippets: int = 18,
    keys: Sequence[str] = (),
    meshes: str | None = None,
    feedback: Feedback = SILENT,
) -> None:
    """Show `keys` and about `snippets` more of the `split`; with a run, a third of them are the worst misses."""
    mark = claim_file(out, "report")
    cache, notes = open_cache(cache_dir), list[str]()
    scenes = cache.labelled_scenes()
    labelled = [key for members in scenes.values() for key in members]
    if unknown := sorted(set(keys) - set(labelled)):
        raise DataError(f"{cache.url} has no labelled snippet {unknown[0]!r}; its keys look like {labelled[0]!r}")
    about = f"{counted(len(labelled), 'labelled snippet')} of {counted(len(scenes), 'scene')}"
    data: dict[str, Any] = {"about": f"{about} in {cache.url}" + (f"; run {run}" if run else "")}
    binner, scores, misses, gain = None, {}, [], GAINS["rri"]
    if run:
        # Imported here because a report without a run needs no torch.
        from pipeline.stages.judge.evaluate import entrant_of, judge
        from pipeline.stages.runs.checkpoints import LAST, read_checkpoint

        entrant = entrant_of(cache, run, None, "auto")
        evaluation, gain = judge(entrant, split or "test", replace(feedback, say=notes.append)), GAINS[entrant.metric]
        last = files.join(run, LAST)
        record = read_checkpoint(last if files.is_folder(run) and files.exists(last) else run).record
        binner, scores = record.binner, evaluation.scores
        misses = overview.worst_misses(cache, scores, gain.array, -(-snippets // 3))
        data["results"] = overview.results(evaluation.summary, misses)
        data["history"] = overview.curves(record.epochs, evaluation.summary["epoch"])
    data |= {"bins": overview.bins(cache, labelled, binner), "gain": gain.title}

    missed = [miss["key"] for miss in misses]
    others = [key for key in scores or _of_split(cache, scenes, split or "all") if key not in missed]
    shown = list(dict.fromkeys([*keys, *(others[n] for n in spread(len(others), snippets - len(missed))), *missed]))
    packed = {}
    with feedback.progress("report", len(shown)) as advance:
        for view in view_snippets(cache, shown, scores, notes, meshes, gain.array):
            packed[view.key] = _packed_view(view)
            advance()
    for note in notes:
        feedback.say(note)
    files.write_bytes(out, _html(data | {"snippets": [packed[key] for key in shown], "notes": notes}, mark).encode())


def _of_split(cache: Cache, scenes: dict[str, list[str]], split: str) -> list[str]:
    rule, buildings = stored_split(cache), cache.buildings()
    keys = [key for scene in scenes if split in ("all", rule.of(scene, buildings[scene])) for key in scenes[scene]]
    if not keys:
        raise DataError(f"{cache.url} has no {split} scene; choose another --split")
    return keys


def pack(values: np.ndarray, dtype: str) -> dict[str, Any]:
    """An array rounded to `dtype` on a scale of its own, for the page's `unpack`. NaN becomes null there."""
    missing, known = int(np.iinfo(dtype).max), np.isfinite(values)
    largest = float(np.abs(values[known]).max(initial=0))
    whole = largest < missing and (values[known] % 1 == 0).all()
    scale = 1 if whole else largest / (missing - 1)
    rounded = np.where(known, np.round(values / scale), missing).astype(np.dtype(dtype).newbyteorder("<"))
    data = base64.b64encode(zlib.compress(rounded.tobytes())).decode()
    return {"type": dtype, "shape": values.shape, "scale": scale, "missing": missing, "data": data}


def _packed_view(view: SnippetView) -> dict[str, Any]:
    geometry = {"points": view.points, "trajectory": view.trajectory}
    geometry["frusta"] = frusta(view.poses, view.camera, FRUSTUM_SIZE)
    arrays = {name: pack(values, "int16") for name, values in geometry.items()}
    if cut := view.cutaway:
        arrays |= {
            "vertices": pack(cut.mesh.vertices, "int16"),
            "faces": pack(cut.mesh.faces, "uint32"),
            "walls": pack(cut.walls, "int16"),
            "heights": pack(cut.heights, "int8"),
        }
    return {
        "key": view.key,
        "facts": f"scene {view.scene}, {counted(len(view.gains), 'candidate')} shown",
        "numbers": view.numbers.tolist(),
        "gains": view.gains.tolist(),
        "scores": None if view.scores is None else view.scores.tolist(),
        "bearings": (90 - np.degrees(heading(view.poses))).round(1).tolist(),
        "box": cut.box.tolist() if cut else None,
        "close_up": view.close_up(1.6).T.tolist(),
        "arrays": arrays,
        "depth": [pack(np.where(depth > 0, depth, np.nan), "uint8") for depth in view.depth],
        "depth_of_points": view.depth_of_points,
        "volumes": {name: pack(volume, "uint8") for name, volume in view.volumes.items()},
    }


def _html(data: dict[str, Any], mark: str) -> str:
    scales = {
        name: [(at, to_hex(scale(at))) for at in np.linspace(0, 1, 11).tolist()] for name, scale in SCALES.items()
    }
    data = data | {"style": COLOURS | {"scales": scales}, "volume_heights": EXTENT[4:]}
    html, style, script = (
        resources(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # With no "<" in it, no text of the user's can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    return Template(html).substitute(mark=mark, style=style, script=script, data=text, plotly=get_plotlyjs())
