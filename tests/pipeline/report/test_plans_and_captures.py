"""The pages of a comparison and of captures."""

import numpy as np
import pytest

from pipeline.cache.meshes.ply import encode_ply
from pipeline.stages.plan.comparison import RESULTS
from pipeline.stages.plan.replay import replay
from tests.support.caches import as_json, pipeline
from tests.support.captures import Walk, write_scannet
from tests.support.reports import data_of
from tests.support.shards import room_mesh, write_scene

UNCOVERED = "#ee8d9c"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """In a world of its own, with y up."""
    root = tmp_path_factory.mktemp("capture")
    walk = Walk.simulated(root / "synth", snippets=1).moved(np.eye(4)[[1, 2, 0, 3]])
    write_scannet(walk, root / "scan")
    walk.write_mesh(root / "scan" / "mesh.ply")
    return root / "scan"


@pytest.mark.parametrize("kind", ["mesh", "shards", "captures"])
def test_a_replay_covers_what_the_rollout_did(tmp_path, capture, kind):
    write_scene(tmp_path / "data", "0", snippets=1)
    inputs = {"mesh": tmp_path / "data/0/scene_ply_0.ply", "shards": tmp_path / "data", "captures": capture}
    flags = f"--{kind}", inputs[kind], *("--starts", 2) * (kind == "mesh"), "--policy", "gain,random", "--steps", 3
    pipeline("plan", *flags, "--out", out := str(tmp_path / "plan"))
    results = RESULTS.read(out)
    key = max(results.units)
    for policy, course in replay(out, results, key).courses.items():
        shares = [(course.first_covered <= step).mean() for step in range(4)]
        np.testing.assert_allclose(shares, results.rollouts[policy][key].coverage, atol=0.03)
        assert shares[-1] > shares[0] + 0.02


def test_the_page_of_a_plan_steps_through_each_path_and_serves_without_the_mesh(tmp_path, visit):
    (mesh := tmp_path / "room.ply").write_bytes(encode_ply(room_mesh()))
    out, page = tmp_path / "plan", tmp_path / "plan.html"
    flags = "--mesh", mesh, "--starts", 2, "--steps", 6, "--policy", "shipped,random", "--out", out
    summary = as_json("plan", *flags)
    pipeline("report", "--plan", out, "--out", page)
    reader, rollouts = visit(page), RESULTS.read(out).rollouts
    assert f"{summary['policies']['shipped']['auc']['mean']:.3f}" in reader.tab.inner_text("#policies")
    curve = reader.tab.evaluate("document.getElementById('curves').data.at(-1).y")
    assert curve == [step["mean"] for step in summary["policies"]["random"]["coverage"]]

    reader.press("button[aria-label='Next start']")
    first, left = "#paths figure:first-child", []
    for step in (0, 6):
        reader.tab.locator("#step").fill(str(step))
        assert f"coverage {rollouts['shipped']['room_001'].coverage[step]:.3f}" in reader.tab.inner_text(first)
        assert reader.tab.locator(f"{first} .arrows path").count() == step + 1
        left.append(len(reader.spots(first, UNCOVERED)))
    assert left[0] > 3 * left[1] + 1000

    mesh.write_bytes(encode_ply(room_mesh(2)))
    assert "has changed" in pipeline("report", "--plan", out, "--out", page)
    assert visit(page).tab.is_visible("#curves") and not reader.tab.is_visible("#paths")


def test_the_page_of_a_capture_suggests_what_predict_does(tmp_path, capture, visit):
    best = as_json("predict", "--captures", capture)["snippets"][0]["views"][0]
    pipeline("report", "--captures", capture, "--out", page := tmp_path / "next.html")
    reader = visit(page)
    assert reader.numbered("First choice") == best["index"]
    place = ", ".join(f"{row[3]:.2f}" for row in best["world_from_camera"][:3])
    assert f"stand at {place}" in reader.tab.inner_text("#picked")
    assert len(reader.arrows()) == len(data_of(page)["snippets"][0]["numbers"]) > 20
    assert not reader.tab.is_visible("#results")
