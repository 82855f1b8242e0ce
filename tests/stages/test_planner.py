"""`Planner`, as a robot's program uses it."""

import numpy as np
import pytest

from pipeline import Oracle, Pinhole, Planner, open_cache
from pipeline.models.geometry.poses import look, rigid
from pipeline.models.simulator.ground import survey
from pipeline.models.simulator.interiors.flats import random_flat
from tests.support.caches import pipeline
from tests.support.shards import room_mesh, write_scene

CAMERA = Pinhole(80, 60, 40.0, 40.0, 39.5, 29.5)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("planner")
    write_scene(root / "data", "0", snippets=2)
    (config := root / "c.toml").write_text("[label.candidates]\ncount = 6\n[plan]\nlenses = [50, 120]")
    common = "--config", config, "--metric", "coverage"
    pipeline("label", "--shards", root / "data", "--cache", root / "cache", *common[:2])
    pipeline("cache-evl", "--shards", root / "data", "--cache", root / "cache", "--evidence-only")
    rollouts = "--policy", "gain", "--starts", 2, "--steps", 3, "--store-states", root / "cache", "--out", root / "plan"
    pipeline("plan", "--mesh", root / "data/0/scene_ply_0.ply", *rollouts, *common)
    for head in ("scout", "vin-v2"):
        flags = "--out", root / head, "--head", head, "--epochs", 1, "--no-holdout"
        pipeline("train-from-cache", "--cache", root / "cache", *flags, *common)
    return root


@pytest.fixture(scope="module")
def flat():
    scene = random_flat(np.random.default_rng(3), 0.5)
    oracle = Oracle(scene.vertices, scene.faces)
    ground = survey(oracle.index, 0.0)
    return oracle, look([*ground.places[ground.goals[0]], 1.5], 0.0)


def test_states_carry_their_map_and_their_own_lens(root):
    cache = open_cache(root / "cache")
    states = [cache[key] for key in cache if cache.is_state(key)]
    assert all(
        state["map_covered"].any() and state["map_sight"].shape == state["map_covered"].shape for state in states
    )
    assert sorted(int(state["views_so_far"]) for state in states) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert len({state["camera"].tobytes() for state in states}) == 2


@pytest.mark.parametrize("head", ["scout", "vin-v2"])
@pytest.mark.parametrize("sensor", ["depth", "points"])
def test_proposed_views_are_ranked_and_can_be_reached(root, flat, head, sensor):
    (oracle, pose), planner, metres, are_blocked = flat, Planner(CAMERA, root / head), 0.0, []
    for _ in range(12):
        depth, points = oracle.see(pose, CAMERA)
        planner.add_view(pose, depth) if sensor == "depth" else planner.add_points(points[::3], pose)
        proposed = planner.propose()
        ways = proposed[:, :3, 3] - pose[:3, 3]
        are_blocked.extend(oracle.index.cast(pose[:3, 3], ways[ways.any(axis=1)])[0] <= 1)
        assert (np.diff(planner.score(proposed)) < 1e-5).all()
        furthest = np.linalg.norm(ways, axis=1).argmax()
        pose, metres = proposed[furthest], metres + np.linalg.norm(ways[furthest])
    assert metres > 4
    assert np.mean(are_blocked) <= (0 if sensor == "depth" else 0.02)  # Points leave some walls unseen.


def test_the_worlds_origin_and_heading_change_no_score(root, flat):
    (oracle, pose), scores = flat, []
    views = look(pose[:3, 3] + np.linspace(0, 0.2, 8)[:, None], np.arange(8.0))
    for motion in (np.eye(4), rigid(look([0, 0, 0], 1.0)[:3, :3] @ look([0, 0, 0], 0.0)[:3, :3].T, [5e5, -4e6, 300])):
        planner = Planner(CAMERA, root / "scout")
        planner.add_view(motion @ pose, oracle.see(pose, CAMERA)[0])
        scores.append(planner.score(motion @ views))
    np.testing.assert_allclose(*scores, rtol=1e-3)
    assert np.ptp(scores[0]) > 0.01 * scores[0].max()


def test_a_first_view_of_nothing_is_taken_and_mistakes_are_named(root):
    planner, pose = Planner(CAMERA, root / "scout"), look([0, 0, 0], 0.0)
    with pytest.raises(ValueError, match="seen nothing yet"):
        planner.propose()
    for depth, words in [
        (np.ones((80, 60)), "shape"),
        (np.ones((60, 80), np.uint16), "metres"),
        (-np.ones((60, 80)), "negative"),
    ]:
        with pytest.raises(ValueError, match=words):
            planner.add_view(pose, depth)
    planner.add_view(pose, np.full((60, 80), np.nan))
    planner.add_points([], pose)
    assert np.isfinite(planner.score(proposed := planner.propose())).all()
    assert np.abs(proposed[:, :3, 3]).max() < 0.5
    assert planner.score(np.empty((0, 4, 4))).shape == (0,)


def metres_to_proposals(planner, pose):
    return np.linalg.norm(planner.propose()[:, :3, 3] - pose[:3, 3], axis=1)


def test_a_camera_that_sees_nothing_only_turns():
    planner = Planner(CAMERA)
    for pose in look([[0, 0, 1.5], [0.3, 0, 1.5]], 0.0):
        planner.add_points([], pose)
        assert metres_to_proposals(planner, pose).max() < 1e-9


def test_the_storey_below_neither_holds_the_camera_back_nor_opens_walls():
    planner, room = Planner(CAMERA), room_mesh()
    hall, rng = Oracle(room.vertices, room.faces), np.random.default_rng(0)
    for pose in look([2, -4.5, 1.5], np.linspace(0, 12, 20)):
        planner.add_points(hall.see(pose, CAMERA)[1], pose)
    corridor = Oracle((room.vertices - [2, -4.5, 0]) * [1, 0.25, 1] + [2, -4.5, 3], room.faces)
    for pose in look([2, -4.5, 4.5], np.array([0, np.pi])):
        planner.add_points(rng.permutation(corridor.see(pose, CAMERA)[1])[:500], pose)
    assert metres_to_proposals(planner, pose).max() > 1
    assert np.abs(planner.propose()[:, 1, 3] + 4.5).max() < 0.625
