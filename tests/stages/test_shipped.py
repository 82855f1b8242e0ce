"""The head that comes with the package, and the command that makes it."""

import shutil

import numpy as np
import pytest
from scipy.stats import spearmanr

from pipeline import Oracle, Pinhole, Planner, Scorer, evaluate
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.commands.heads.train_shipped import RecipeSettings
from pipeline.models.geometry.poses import look
from pipeline.models.simulator.interiors.buildings import random_building
from pipeline.stages.runs.checkpoints import read_checkpoint
from pipeline.stages.runs.shipped import WEIGHTS
from tests.support.caches import as_json, pipeline
from tests.support.shards import ROOM, room_mesh


def test_it_is_small_and_is_what_the_recipe_makes(tmp_path):
    flags = "--out", tmp_path, "--buildings", 1, "--steps", 2, "--epochs", 1
    pipeline("train-shipped", *flags)
    trained = (weights := tmp_path / "run" / "best.safetensors").stat().st_mtime_ns
    assert "--run" in pipeline("train-shipped", *flags) and weights.stat().st_mtime_ns == trained
    shipped, again = read_checkpoint(None).record, read_checkpoint(weights).record
    assert WEIGHTS.stat().st_size < 2e6
    assert (shipped.head_settings, shipped.metric) == (again.head_settings, "coverage")
    assert shipped.binner.provenance.labels == again.binner.provenance.labels
    assert shipped.train == again.train.model_copy(update={"epochs": RecipeSettings().epochs})
    assert again.binner.provenance.scenes.keys() <= shipped.binner.provenance.scenes.keys()


def test_it_explores_a_new_building_nearly_as_well_as_the_oracle(tmp_path):
    building = random_building(np.random.default_rng(12345), 0.4, "suite")
    (mesh := tmp_path / "suite.ply").write_bytes(encode_ply(Mesh(building.vertices, building.faces)))
    flags = "--mesh", mesh, "--starts", 3, "--steps", 15, "--out", tmp_path / "plan"
    assert list(as_json("plan", *flags)["policies"]) == ["shipped"]
    summary = as_json("plan", *flags, "--policy", "frontier,oracle")
    own, classical, oracle = (policy["auc"]["mean"] for policy in summary["policies"].values())
    assert summary["metric"] == "coverage" and not summary["runs"]["shipped"]["training_scenes"]
    assert own - classical > 0.5 * (oracle - classical) > 0


def test_it_ranks_semidense_walks_better_than_the_baselines_on_the_caches_own_split(tmp_path, monkeypatch):
    pipeline("synth", "--out", tmp_path / "data", "--scenes", 3, "--snippets", 4, "--edge-length", 0.4)
    pipeline("label", "--shards", tmp_path / "data", "--cache", cache := tmp_path / "cache")
    summary = as_json("evaluate", "--cache", cache, "--split", "all")
    assert summary["head"] == "shipped" and summary["unseen"]
    assert summary["spearman"] > 0.1 + max(baseline["spearman"] for baseline in summary["baselines"].values())
    assert evaluate(cache)["snippets"] == 4
    assert len(as_json("predict", "--shards", tmp_path / "data", "--top", 1)["snippets"]) == 12

    monkeypatch.chdir(tmp_path)
    (tmp_path / "shipped").mkdir()
    assert Scorer.load("shipped").checkpoint.is_shipped
    shutil.copy(WEIGHTS, "shipped/best.safetensors")
    assert not Scorer.load("shipped").checkpoint.is_shipped


@pytest.mark.parametrize("degrees", [50, 120])
@pytest.mark.parametrize("sensor", ["depth", "semidense", "sparse"])
def test_a_planner_ranks_views_as_the_oracle_does_with_any_lens_and_sensor(degrees, sensor):
    focal, room = 80 / np.tan(np.radians(degrees / 2)), room_mesh()
    camera, oracle = Pinhole(160, 120, focal, focal, 79.5, 59.5), Oracle(room.vertices, room.faces)
    planner, rng, known = Planner(camera), np.random.default_rng(0), []
    views = look(ROOM.mean(axis=0) + rng.uniform(-1, 1, (36, 3)) * [1, 1, 0.2], rng.uniform(-np.pi, np.pi, 36), -0.2)
    for view in views[:6]:
        depth, points = oracle.see(view, camera)
        known.append(points[:: {"depth": 1, "semidense": 7, "sparse": 53}[sensor]])
        if sensor == "depth":
            planner.add_view(view, depth)
        else:
            planner.add_points(known[-1], view)
    truth = oracle.score(np.concatenate(known), views, camera).coverage_gain
    assert spearmanr(planner.score(views), truth).statistic > 0.6
