import gzip
import json
import shutil
from dataclasses import replace
from functools import partial

import fsspec
import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pipeline import DataError, OpenCV, OpenCVFisheye, camera_from_array, find_captures, load_points, read_capture
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, turned_lens
from pipeline.cache.sources.captures.names import names_of
from pipeline.models.geometry.poses import rigid, transform
from pipeline.models.mesh.index import MeshIndex
from tests.support.captures import (
    CAMERA,
    made,
    write_colmap_text,
    write_frames,
    write_mps,
    write_scannet,
    write_transforms_json,
    write_with_pycolmap,
)

WITH_DEPTH = {"scannet": write_scannet, "frames": write_frames, "depth": partial(write_transforms_json, depth=True)}
WITH_TRACKS = {
    "mps": write_mps,
    "colmap": write_colmap_text,
    "pycolmap text": partial(write_with_pycolmap, binary=False),
    "pycolmap binary": partial(write_with_pycolmap, binary=True),
}
WITH_POINTS = {"old mps": partial(write_mps, new=False, observations=False), "points": write_transforms_json}
WRITERS = WITH_DEPTH | WITH_TRACKS | WITH_POINTS


def written(kind, walk, folder):
    if "pycolmap" in kind:
        pytest.importorskip("pycolmap")
    WRITERS[kind](walk, folder)
    return folder


def off_mesh(walk, points):
    return MeshIndex(walk.mesh.vertices, walk.mesh.faces).distance(points).max()


@pytest.mark.parametrize("kind", WRITERS)
def test_one_walk_is_the_same_in_every_format(walk, tmp_path, kind):
    capture = read_capture(written(kind, walk, tmp_path / "flat"), scale=1)
    np.testing.assert_allclose(capture.world_from_camera, walk.poses, atol=2e-6)
    np.testing.assert_array_equal(capture.capture_from_world, np.eye(4))
    assert capture.building == "flat" and ("mps" in kind or capture.camera == CAMERA)
    if kind in WITH_DEPTH:
        assert off_mesh(walk, capture.points) < 1e-3  # Depth is rounded to millimetres.
        assert np.quantile(KDTree(capture.points).query(walk.points)[0], 0.9) < 0.07
    else:
        np.testing.assert_allclose(capture.points, walk.points, atol=2e-6)
    if kind in WITH_TRACKS:
        for number, frame in enumerate(capture.keyframes):
            assert set(walk.seen[frame]) <= set(capture.seen_by(number).tolist()) < set(range(len(walk.points)))
    snippets = list(capture.snippets())
    assert [len(snippet.frame_ids) for snippet in snippets] == [20] * 3 and max(snippets[0].camera[:2]) == 240
    np.testing.assert_allclose(snippets[-1].world_from_camera[-1], walk.poses[-1], atol=2e-6)


def test_estimated_sightings_are_mostly_true(walk, tmp_path):
    capture, index = read_capture(written("points", walk, tmp_path), scale=1), MeshIndex(*vars(walk.mesh).values())
    for number in (0, 12, len(capture.keyframes) - 1):
        pose, rows = walk.poses[capture.keyframes[number]], capture.seen_by(number)
        in_view = CAMERA.project(transform(np.linalg.inv(pose), walk.points))[1]
        is_clear = index.cast(pose[:3, 3], walk.points - pose[:3, 3])[0] > 0.95
        assert is_clear[rows].mean() > 0.9 and np.isin(np.flatnonzero(in_view & is_clear), rows).mean() > 0.7


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["colmap", "frames"])
def test_any_world_is_levelled_and_poses_go_back_into_it(walk, tmp_path, kind, seed):
    turn, unit = Rotation.random(rng=seed).as_matrix(), 0.2 if kind == "colmap" else 1
    own = walk.moved(rigid(turn / unit, [3e5 * (kind == "colmap") * seed, 2, 1]))
    capture = read_capture(written(kind, own, tmp_path), scale=unit)
    np.testing.assert_allclose(capture.to_own_world(capture.world_from_camera), own.poses, atol=1e-5)
    np.testing.assert_allclose(capture.world_from_camera[:, 2, :3], walk.poses[:, 2, :3], atol=np.radians(0.5))
    assert off_mesh(own, transform(capture.capture_from_world, capture.points)) < 1e-3
    said = next(note for note in capture.notes if "up is" in note).split("up is ")[1].split(";")[0]
    np.testing.assert_array_equal(read_capture(tmp_path, scale=unit, up=said).points, capture.points)


def test_a_phone_held_on_its_side_stands_upright(walk, tmp_path):
    lens = camera_from_array(turned_lens(CAMERA.to_array(), clockwise=False))
    turning = Rotation.from_euler("z", np.linspace(0, 4, len(walk.poses))[:, None]).as_matrix()
    poses = rigid(turning @ walk.poses[:, :3, :3], walk.poses[:, :3, 3])
    capture = read_capture(written("depth", replace(walk, poses=poses @ SENSOR_FROM_UPRIGHT.T, camera=lens), tmp_path))
    np.testing.assert_allclose(capture.world_from_camera, poses, atol=1e-9)
    assert capture.camera == CAMERA and any("90° clockwise" in note for note in capture.notes)


@pytest.mark.parametrize(
    ("lens", "values"),
    [
        (OpenCV(160, 120, 110, 115, 81, 58, (0.1, 0, 0.01)), {"k1": 0.1, "p1": 0.01}),
        (OpenCVFisheye(160, 120, 90, 95, 81, 58, (0.05,)), {"camera_model": "OPENCV_FISHEYE", "k1": 0.05}),
    ],
)
def test_depth_goes_through_the_lens_also_at_a_smaller_size(walk, tmp_path, lens, values):
    write_transforms_json(replace(walk, camera=lens), tmp_path, depth=True, **values)
    replace(walk, camera=lens.scaled(0.5)).write_depths(tmp_path / "depths", "{}.png")
    assert off_mesh(walk, read_capture(tmp_path).points) < 2e-3


def test_lost_poses_and_missing_depth_are_left_out(walk, tmp_path):
    write_scannet(walk, tmp_path)
    (tmp_path / "pose/3.txt").write_text("-inf -inf -inf -inf\n" * 4)
    (tmp_path / "pose/4.txt").write_text("-1.#INF -1.#INF -1.#INF -1.#INF\r\n" * 4)
    (tmp_path / "depth/11.png").unlink()
    Image.fromarray(np.full((120, 160), 65535, np.uint16)).save(tmp_path / "depth/0.png")
    capture = read_capture(tmp_path)
    assert sorted(set(range(40)) - set(capture.frame_ids.tolist())) == [3, 4, 11]
    assert not len(capture.seen_by(0)) and off_mesh(walk, capture.points) < 1e-3
    assert "2 of 39 poses are lost" in " ".join(capture.notes)


def test_standing_still_adds_no_keyframes(walk, tmp_path):
    still = replace(walk, poses=np.repeat(walk.poses[::10], 10, axis=0))
    assert read_capture(written("depth", still, tmp_path)).keyframes.tolist() == [0, 10, 20, 30, 39]


def test_an_applied_transform_is_kept_or_undone(walk, tmp_path):
    applied = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    write_transforms_json(walk.moved(applied), tmp_path, applied_transform=applied[:3].tolist())
    for choice, expected in (("keep", applied), ("undo", np.eye(4))):
        capture = read_capture(tmp_path, scale=1, applied_transform=choice)
        np.testing.assert_allclose(capture.capture_from_world, expected, atol=1e-12)
        np.testing.assert_allclose(capture.points, walk.points, atol=2e-6)


def test_the_longest_of_several_mps_worlds_is_used(walk, tmp_path):
    write_mps(walk, tmp_path)
    trajectory = tmp_path / "slam/closed_loop_trajectory.csv"
    trajectory.write_text(trajectory.read_text().replace("g-1", "g-0", 23))
    capture = read_capture(tmp_path)
    np.testing.assert_allclose(capture.world_from_camera, walk.poses[5:], atol=2e-6)
    assert "2 separate worlds" in capture.notes[0]


@pytest.mark.parametrize("kind", ["scannet", "colmap", "mps", "depth"])
def test_windows_text_and_urls_give_the_same(walk, tmp_path, kind):
    clean = read_capture(written(kind, walk, tmp_path / "a"), scale=1)
    for path in (path for path in tmp_path.rglob("*") if path.suffix in (".txt", ".csv", ".json", ".jsonl")):
        path.write_text(path.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    fsspec.filesystem("memory").put(str(tmp_path / "a"), f"/{tmp_path.name}/a", recursive=True)
    for place in (tmp_path, f"memory://{tmp_path.name}"):
        np.testing.assert_array_equal(read_capture(place, scale=1).points, clean.points)


def _cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _edit(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("kind", "file", "spoil", "cause"),
    [
        ("scannet", "depth/0.png", _cut, "0.png is not a whole depth map"),
        ("scannet", "depth/39.png", lambda path: Image.new("L", (160, 120)).save(path), "39.png holds uint8"),
        ("scannet", "depth/0.png", lambda path: Image.new("I;16", (80, 60)).save(path), "scale the intrinsics"),
        ("scannet", "pose/7.txt", _cut, "7.txt: it has . numbers"),
        ("scannet", "pose/7.txt", lambda path: np.savetxt(path, np.diag([1, 2, 1, 1])), r"frame\[7\] is not rigid"),
        ("scannet", "intrinsic", shutil.rmtree, "lacks intrinsic/intrinsic_depth.txt"),
        ("frames", "camera-intrinsics.txt", lambda path: path.unlink(), "lacks camera-intrinsics.txt"),
        ("mps", "slam/semidense_points.csv.gz", _cut, "semidense_points.csv.gz: it is truncated"),
        ("mps", "slam/semidense_observations.csv.gz", _cut, "observations.csv.gz: it is truncated"),
        (
            "mps",
            "slam/semidense_observations.csv.gz",
            lambda path: path.write_bytes(gzip.compress(b"a,b")),
            "no column uid",
        ),
        ("mps", "slam/closed_loop_trajectory.csv", _edit(",", ";"), "trajectory.csv: .*between commas"),
        ("mps", "slam/online_calibration.jsonl", _cut, "jsonl: its first line is no calibration"),
        ("mps", "slam/online_calibration.jsonl", lambda path: path.unlink(), "lacks online_calibration.jsonl"),
        ("colmap", "sparse/0/cameras.txt", _edit("PINHOLE", "FOV"), "cameras.txt: .*FOV .*image_undistorter"),
        ("colmap", "sparse/0/cameras.txt", _edit("7 P", "8 P"), "images.txt: the camera of my photo 0.jpg"),
        ("colmap", "sparse/0/points3D.txt", lambda path: path.write_text("# None\n"), "points3D.txt: it has no points"),
        ("pycolmap binary", "sparse/0/points3D.bin", _cut, "points3D.bin: it is truncated"),
        ("pycolmap binary", "sparse/0/images.bin", _cut, "images.bin: it is truncated"),
        ("points", "transforms.json", _edit("ply_file_path", "other"), "names no .ply_file_path"),
        ("points", "sparse_pc.ply", lambda path: path.unlink(), "sparse_pc.ply: no such file"),
        ("depth", "transforms.json", _edit('"w": 160', '"w": 320'), "unlike its 320 x 120 camera"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(walk, tmp_path, kind, file, spoil, cause):
    spoil(written(kind, walk, tmp_path) / file)
    with pytest.raises(DataError, match=cause):
        read_capture(tmp_path, scale=1)


def test_a_scale_is_asked_for_where_there_is_none_and_a_wild_one_refused(walk, tmp_path):
    for kind in ("colmap", "points"):
        with pytest.raises(DataError, match="--scale"):
            read_capture(written(kind, walk, tmp_path / kind))
    for scale in (100, 0.01):
        with pytest.raises(DataError, match="not like a room"):
            read_capture(tmp_path / "colmap", scale=scale)
    document = json.loads((written("depth", walk, tmp_path / "depth") / "transforms.json").read_text())
    document["frames"][0]["colmap_im_id"] = 1
    (tmp_path / "depth/transforms.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="made by COLMAP"):
        read_capture(tmp_path / "depth")


@pytest.mark.parametrize(
    ("capture", "scene", "building"),
    [
        ("/scans/scene0000_01", "scene0000_01", "scene0000"),
        ("/7scenes/chess/seq-03", "chess_seq-03", "chess"),
        ("/aria/mps_office_vrs/slam", "office", "office"),
        ("/garden/colmap/sparse/0", "garden", "garden"),
        ("/garden/sparse/1", "garden_1", "garden"),
        ("/walks/17/mps/trajectory", "17", "17"),
        ("/lego/transforms_val.json", "lego_val", "lego"),
        ("s3://bucket/room/transforms.json", "room", "room"),
    ],
)
def test_names(capture, scene, building):
    assert names_of(capture)[:2] == (scene, building)


def test_a_folder_of_captures_gives_each_once(walk, tmp_path):
    for kind in ("mps", "colmap", "points"):
        written(kind, walk, tmp_path / f"by {kind}")
    written("colmap", walk, tmp_path / "by points/colmap")
    written("colmap", walk, tmp_path / "by colmap/dense")
    (made(tmp_path / "out") / "transforms.json").write_text('{"frames": [{}]}')
    expected = ["by colmap/sparse/0", "by mps/slam", "by points/transforms.json"]
    assert find_captures(tmp_path) == [str(tmp_path / name) for name in expected]
    with pytest.raises(DataError, match="holds 3 captures"):
        read_capture(tmp_path)
    written("mps", walk, tmp_path / "again/by mps")
    with pytest.raises(DataError, match="would both be the scene by mps"):
        find_captures(tmp_path)


def test_the_real_aria_recording(shared_data):
    capture = read_capture(folder := shared_data / "captures/aria_mps")
    places = capture.world_from_camera[:, :3, 3]
    assert np.linalg.norm(np.diff(places, axis=0), axis=1).sum() == pytest.approx(7.67, abs=0.2)  # As its summary says.
    assert np.median(capture.world_from_camera[:, 2, 1]) < -0.8
    assert np.quantile(capture.points[:, 2], 0.05) == pytest.approx(-1.55, abs=0.1)
    np.testing.assert_allclose(load_points(folder / "global_points.csv.gz"), capture.points, atol=1e-6)


@pytest.mark.parametrize("factor", [0.9, 1.2])
def test_depth_that_was_resized_a_little_is_refused(walk, tmp_path, factor):
    write_scannet(walk, tmp_path)
    replace(walk, camera=CAMERA.scaled(factor)).write_depths(tmp_path / "depth", "{}.png")
    with pytest.raises(DataError, match="if they were resized"):
        read_capture(tmp_path)


def test_no_capture_is_passed_over_or_scaled_by_anothers_unit(walk, tmp_path):
    written("depth", walk, tmp_path / "lab")
    np.testing.assert_array_equal(read_capture(tmp_path, scale=0.4).capture_from_world, np.eye(4))
    written("old mps", walk, tmp_path / "lab/cellar")
    assert len(find_captures(tmp_path)) == 2
    written("old mps", walk, tmp_path / "lab/mps")
    with pytest.raises(DataError, match="would both be the scene lab"):
        find_captures(tmp_path)
    assert names_of("/data/fire/seq-01/seq-01")[:2] == ("fire_seq-01", "fire")
