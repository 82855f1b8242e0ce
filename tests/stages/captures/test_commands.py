import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pipeline import Oracle, Scorer, camera_from_array, open_cache, read_capture
from pipeline.cache.sources.nerfstudio import read_transforms
from pipeline.models.geometry.poses import heading, moved, rigid, transform
from pipeline.models.mesh.index import MeshIndex
from tests.support.caches import QUICK_LABELS, contents, pipeline
from tests.support.captures import CAMERA, made, write_colmap_text, write_mps, write_scannet, write_transforms_json

UNIT = 0.25
OWN_FROM_WORLD = rigid(Rotation.from_rotvec([1.9, 0.3, -0.5]).as_matrix() / UNIT, [5, -3, 2])


@pytest.fixture(scope="module")
def project(walk, tmp_path_factory):
    """Four captures of three buildings, labelled, and a head that trained on them."""
    root = tmp_path_factory.mktemp("captures")
    for number in range(2):
        scan = replace(walk, poses=walk.poses[number:])
        write_scannet(scan, root / f"all/scene0007_0{number}")
        scan.write_mesh(root / f"all/scene0007_0{number}/scene0007_0{number}_vh_clean_2.ply")
    write_mps(walk.moved(rigid(np.eye(3), [1, 0, 0])), root / "all/mps_office_vrs")
    walk.moved(rigid(np.eye(3), [1, 0, 0])).write_mesh(root / "all/office.ply")
    write_colmap_text(walk.moved(OWN_FROM_WORLD), root / "all/tilted")
    walk.moved(OWN_FROM_WORLD).write_mesh(root / "all/tilted/mesh.ply")
    (root / "quick.toml").write_text(QUICK_LABELS.replace("6", "16"))
    said = pipeline(*label(root, root / "all"), "--scale", UNIT)
    assert "4 captures computed" in said and "tilted: the cameras and surfaces show that up is" in said
    pipeline(
        "train-from-cache",
        "--cache",
        root / "cache",
        "--out",
        root / "run",
        "--epochs",
        1,
        "--classes",
        4,
        "--test-scenes",
        "scene0007",
    )
    return root


def label(root, captures, cache=None):
    return "label", "--captures", captures, "--cache", cache or root / "cache", "--config", root / "quick.toml"


def test_labels_are_those_of_the_mesh_in_the_captures_own_world(project, walk):
    cache, oracle = open_cache(project / "cache"), Oracle(walk.mesh.vertices, walk.mesh.faces)
    assert cache.buildings() == {
        "office": "office",
        "scene0007_00": "scene0007",
        "scene0007_01": "scene0007",
        "tilted": "tilted",
    }
    assert cache.building("scene0007_01_000002") == "scene0007"
    sample = cache["tilted_000001"]
    level_from_cached = np.linalg.inv(OWN_FROM_WORLD) @ sample["capture_from_world"]
    views, points = (
        moved(level_from_cached, sample["world_from_camera"]),
        transform(level_from_cached, sample["points"]),
    )
    np.testing.assert_allclose(
        oracle.score(points, views, camera_from_array(sample["camera"])).rri, sample["rri"], atol=2e-3
    )


def test_volumes_join_and_a_rerun_notices_only_what_matters(project, tmp_path):
    cache, tilted = tmp_path / "cache", project / "all/tilted"
    pipeline(*label(project, project / "all", cache), "--scale", UNIT)
    pipeline("cache-evl", "--captures", project / "all", "--cache", cache, "--evidence-only", "--scale", UNIT)
    assert all(sample["occ_input"].any() and sample["counts"].any() for sample in open_cache(cache).values())
    before = contents(cache)
    assert "0 captures computed, 1 already" in pipeline(*label(project, project / "all/mps_office_vrs", cache))
    assert "another --up, --scale" in pipeline(*label(project, tilted, cache), "--scale", 0.3, status=1)
    assert "--evidence-only" in pipeline(
        "cache-evl", "--captures", tilted, "--cache", cache, "--checkpoint", "x", status=2
    )
    assert contents(cache) == before


def test_one_capture_fails_alone(project, tmp_path):
    said = pipeline(*label(project, project / "all", tmp_path), status=1)
    assert "3 captures computed, 0 already done, 1 failed" in said and "tilted/sparse/0: COLMAP knows no metres" in said


def test_history_grows_through_a_capture(project, tmp_path):
    pipeline(*label(project, project / "all/scene0007_00", tmp_path), "--history")
    samples = list(open_cache(tmp_path).values())
    assert [int(sample["views_so_far"]) for sample in samples] == [1, 2, 3]
    assert len(samples[-1]["points"]) == len(read_capture(project / "all/scene0007_00").points)


def test_a_mesh_needs_its_world_named_and_may_have_its_own_axes(project, walk, tmp_path):
    y_up = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    write_transforms_json(walk.moved(y_up), tmp_path / "room", depth=True, applied_transform=y_up[:3].tolist())
    asked = label(project, tmp_path / "room", tmp_path / "cache")
    assert "two worlds" in pipeline(*asked, status=1)
    assert "its mesh is missing" in pipeline(*asked, "--applied-transform", "keep", status=1)
    walk.moved(y_up).write_mesh(made(tmp_path / "meshes") / "room.ply")
    asked += "--meshes", tmp_path / "meshes"
    assert "does not line up" in pipeline(*asked, "--applied-transform", "undo", status=1)
    pipeline(*asked, "--applied-transform", "keep")
    pipeline(*asked, "--applied-transform", "keep", "--mesh-up", "y", "--overwrite")


def test_the_held_out_building_is_judged_whole(project):
    said = pipeline("evaluate", "--cache", project / "cache", "--run", project / "run")
    assert "6 snippets of 2 scenes in 1 building (unseen): scene0007" in said
    assert "intervals over the scenes of one building" in said


def test_predict_looks_all_round_from_free_places_in_the_users_world(project, walk, tmp_path):
    asked = "predict", "--captures", project / "all/tilted", "--run", project / "run", "--scale", UNIT
    pipeline(*asked, "--out", tmp_path)
    own_poses, cameras = read_transforms(tmp_path / "transforms.json")
    poses, end = moved(np.linalg.inv(OWN_FROM_WORLD), own_poses), walk.poses[-1, :3, 3]
    places, index = poses[:, :3, 3], MeshIndex(walk.mesh.vertices, walk.mesh.faces)
    assert len(poses) == 128 and camera_from_array(cameras[0]) == CAMERA
    assert index.distance(places).min() > 0.1 and index.cast(end, places - end)[0].min() > 1
    assert np.abs(places[:, 2] - end[2]).max() < 0.05
    assert len(set(heading(poses) // (np.pi / 2))) == 4
    frames = json.loads((tmp_path / "transforms.json").read_text())["frames"]
    scores = [frame["score"] for frame in frames]
    assert scores == sorted(scores, reverse=True) and (tmp_path / "views.png").stat().st_size > 10_000

    capture, scorer = read_capture(project / "all/tilted", scale=UNIT), Scorer.load(project / "run")
    np.testing.assert_allclose(
        scorer.score(scorer.observe(capture), capture.from_own_world(own_poses)), scores, atol=1e-4
    )
    pipeline(*asked, "--cameras", tmp_path / "transforms.json", "--out", tmp_path, "--top", 3)
    np.testing.assert_allclose(read_transforms(tmp_path / "transforms.json")[0], own_poses[:3], atol=1e-9)


def test_predict_leaves_the_users_own_transforms_alone(project, walk, tmp_path):
    write_transforms_json(walk, tmp_path, depth=True)
    before = (tmp_path / "transforms.json").read_bytes()
    said = pipeline("predict", "--captures", tmp_path, "--run", project / "run", "--out", tmp_path, status=1)
    assert "is not from `pipeline predict`" in said and (tmp_path / "transforms.json").read_bytes() == before


def test_predict_gives_each_of_many_captures_a_folder(project, tmp_path):
    pipeline("predict", "--captures", project / "all/scene*", "--run", project / "run", "--out", tmp_path)
    assert sorted(path.parent.name for path in tmp_path.rglob("views.png")) == ["scene0007_00", "scene0007_01"]


def test_predict_keeps_to_the_last_storey(project, walk, tmp_path):
    below = walk.moved(rigid(np.eye(3), [0, 0, -3.2]))
    both = replace(walk, poses=np.r_[below.poses, walk.poses], points=np.r_[below.points, walk.points])
    write_mps(replace(both, seen=[*walk.seen, *(rows + len(walk.points) for rows in walk.seen)]), tmp_path)
    sample = Scorer.load(project / "run").observe(read_capture(tmp_path))
    assert sample["points"][:, 2].min() > -0.4 and sample["trajectory"][:, 2, 3].min() > 1


def test_plan_returns_poses_in_the_users_world(project, walk, tmp_path):
    asked = "plan", "--captures", project / "all", "--config", project / "quick.toml", "--steps", 1, "--scale", UNIT
    pipeline(*asked, "--policy", "oracle", "--every", 3, "--out", tmp_path / "all")
    own_pose = read_transforms(tmp_path / "all/poses/oracle/tilted_000000/transforms.json")[0][0]
    start = walk.poses[read_capture(project / "all/tilted", scale=UNIT).keyframes[19]]
    assert 0.5 <= np.linalg.norm(moved(np.linalg.inv(OWN_FROM_WORLD), own_pose)[:3, 3] - start[:3, 3]) <= 1.8
    said = pipeline(*asked, "--policy", project / "run", "--split", "test", "--out", tmp_path / "test")
    assert "2 scenes in 1 building" in said and "trained in" not in said


def test_the_report_finds_a_levelled_mesh(project, tmp_path):
    assert "without its mesh" not in pipeline("report", "--cache", project / "cache", "--out", tmp_path / "page.html")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "one of --shards and --captures"),
        (("--shards", "a", "--captures", "b"), "one of --shards and --captures"),
        (("--shards", "a", "--up", "y"), "are for --captures"),
        (("--captures", "a", "--up", "0,0,0"), "up is an axis"),
        (("--captures", "a", "--scale", "-1"), "positive number"),
    ],
)
def test_senseless_flags_are_refused(tmp_path, flags, cause):
    assert cause in pipeline("label", "--cache", tmp_path, *flags, status=2)


def test_views_in_the_real_aria_recording_stand_in_its_room(project, shared_data, tmp_path):
    folder = shared_data / "captures/aria_mps"
    pipeline("predict", "--captures", folder, "--run", project / "run", "--out", tmp_path)
    places, points = read_transforms(tmp_path / "transforms.json")[0][:, :3, 3], read_capture(folder).points
    assert len(places) == 128 and np.abs(places[:, 2]).max() < 0.15
    for place in places:  # There are points beyond it on every side.
        x, y = (points[:, :2] - place[:2]).T
        assert len(set(np.arctan2(y, x) // (np.pi / 4))) == 8


def test_a_mesh_in_metres_serves_a_capture_that_is_not(project, walk, tmp_path):
    write_colmap_text(walk.moved(np.diag([2.5, 2.5, 2.5, 1])), tmp_path / "flat")
    walk.write_mesh(tmp_path / "flat/mesh.ply")
    asked = *label(project, tmp_path / "flat", tmp_path / "cache"), "--scale", 0.4
    pipeline(*asked, status=1)
    assert "3 snippets" in pipeline(*asked, "--mesh-scale", 1, "--overwrite")
