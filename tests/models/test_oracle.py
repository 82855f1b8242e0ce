import copy
import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from pipeline import Fisheye624, Oracle, Pinhole, Region
from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.nerfstudio import read_transforms, write_transforms
from pipeline.cli import main
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.surface import pieces
from pipeline.models.simulator.interiors.shapes import box, tessellate
from tests.support.plain import oracle as plain
from tests.support.plain.oracle import CAMERA, clutter, subdivided
from tests.support.shards import TABLE, room_mesh

FORMS = ["faces", "surface"]
FISHEYE = Fisheye624(
    14, 11, (6.0, 6.4, 5.2, 0.36, -0.17, -0.75, 2.4, -2.5, 0.9, 4e-4, -3e-4, 2e-4, 1e-4, -2e-4, 1e-4), 6.5
)


def labels(case, form, **options):
    vertices, faces, points, poses = case
    return Oracle(vertices, faces, form, "cpu", **options).score(points, poses, CAMERA).rri


def run_score(mesh, points, cameras, *flags):
    return CliRunner().invoke(main, ["score", "--mesh", mesh, "--points", points, "--cameras", cameras, *flags])


@pytest.mark.parametrize("name", ["dining", "flat"])
def test_score_matches_pytorch3d(shared_data, name):
    mesh, points, cameras = (
        str(shared_data / "oracle" / name / file) for file in ("mesh.ply", "points.ply", "transforms.json")
    )
    found = json.loads(run_score(mesh, points, cameras, "--completeness", "faces", "--json").stdout)
    expected = json.loads((shared_data / "oracle" / name / "expected.json").read_text())
    assert found.keys() == {*expected, "coverage_gain"} and found["valid_pixels"] == expected["valid_pixels"]
    np.testing.assert_allclose(found["rri"], expected["rri"], atol=1e-5)
    for term, values in expected.items():
        np.testing.assert_allclose(found[term], values, rtol=1e-4)
    views, loaded = read_transforms(cameras), load_mesh(mesh)
    depths, _ = MeshIndex(loaded.vertices, loaded.faces).render(
        views.world_from_camera, camera_from_array(views.cameras[0])
    )
    np.testing.assert_allclose(depths, np.load(shared_data / "oracle" / name / "depth.npy"), atol=1e-4)


@pytest.mark.parametrize(("seed", "size"), [(0, 2), (1, 17), (2, 400), (3, 5000)])
def test_index_equals_brute_force(seed, size):
    vertices, faces, points, poses = clutter(seed, faces=size, views=2)
    index, triangles = MeshIndex(vertices, faces), vertices[faces]
    points = np.concatenate([points[:40], np.random.default_rng(seed).normal(0, 4, (40, 3))])
    distances = np.sqrt(plain.distances2(triangles, points).min(axis=0))
    np.testing.assert_allclose(index.distance(points), distances, atol=1e-5)
    np.testing.assert_allclose(index.distance(points, limit=0.3), np.minimum(distances, 0.3), atol=1e-5)
    directions = np.concatenate([points - poses[0, :3, 3], np.eye(3), -np.eye(3)])
    for found, expected in zip(
        index.cast(poses[0, :3, 3], directions), plain.cast(triangles, poses[0, :3, 3], directions), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for pose, camera in zip(poses, (CAMERA, FISHEYE), strict=True):
        depth, face, _ = plain.render(triangles, pose, camera)
        np.testing.assert_allclose(index.render(pose[None], camera)[0][0], depth, atol=1e-4)
        np.testing.assert_array_equal(index.render(pose[None], camera)[1][0], face)


def test_no_ray_slips_between_faces():
    room = room_mesh(cells=8)
    centre = (room.vertices.min(axis=0) + room.vertices.max(axis=0)) / 2
    index = MeshIndex(room.vertices, room.faces)
    edges = room.vertices[room.faces[:, :2]].mean(axis=1)
    assert np.isfinite(index.cast(centre, np.concatenate([room.vertices, edges]) - centre)[0]).all()
    assert index.render(look(centre, np.arange(8) * np.pi / 4), Pinhole(65, 65, 32, 32, 32, 32))[0].all()


@pytest.mark.parametrize("focal", [51, 60])
def test_no_ray_slips_between_the_boxes_of_a_fine_mesh(focal):
    index = MeshIndex(*tessellate(box([0, 0, 1], [4, 4, 5]), 4 / 128)[:2])
    yaw, pitch = (np.radians(x.ravel()) for x in np.meshgrid(np.arange(0, 360, 45), np.arange(-90, 91, 45)))
    assert index.render(look([2, 2, 3], yaw, pitch), Pinhole(120, 120, focal, focal, 59.5, 59.5))[0].all()


@pytest.mark.parametrize("camera", [CAMERA, FISHEYE])
@pytest.mark.parametrize("seed", range(3))
def test_labels_equal_brute_force(seed, camera):
    case = vertices, faces, points, poses = clutter(seed)
    expected = plain.rri(*case, camera)
    assert expected.max() > 0.05
    np.testing.assert_allclose(
        Oracle(vertices, faces, "faces", "cpu").score(points, poses, camera).rri, expected, atol=1e-5
    )
    expected = plain.rri(*case, camera, samples=pieces(vertices.astype(np.float32), faces.astype(np.int32)))
    np.testing.assert_allclose(
        Oracle(vertices, faces, device="cpu").score(points, poses, camera).rri, expected, atol=1e-5
    )


def test_long_lists_equal_brute_force():
    vertices, faces, points, poses = clutter(7, faces=300, points=1500, views=2)
    camera = CAMERA.scaled(4)
    found = Oracle(vertices, faces, "faces", "cpu").score(points, poses, camera).rri
    np.testing.assert_allclose(found, plain.rri(vertices, faces, points, poses, camera), atol=1e-5)


def test_pieces_keep_area_and_centroid_and_are_few_for_needles():
    vertices, faces, *_ = clutter(0)
    triangles = vertices[faces]
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1) / 2
    centres, weights = pieces(vertices.astype(np.float32), faces.astype(np.int32))
    assert weights.sum() == pytest.approx(areas.sum(), rel=1e-5)
    np.testing.assert_allclose(np.average(centres, 0, weights), np.average(triangles.mean(1), 0, areas), atol=1e-5)
    needles = np.array([[0, 0, 0], [100, 0, 0], [50, 1e-5, 0]], np.float32)
    assert len(pieces(needles, np.tile(np.arange(3, dtype=np.int32), (20_000, 1)))[0]) < 10_000_000


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_what_changes_no_label(seed, form):
    case = vertices, faces, points, poses = clutter(10 + seed)
    rng, expected = np.random.default_rng(seed), labels(case, form)
    order = rng.permutation(len(vertices))
    variants = {
        "rigid motion": plain.moved(case, Rotation.random(rng=rng).as_matrix(), rng.normal(0, 5, 3)),
        "ten kilometres": plain.moved(case, np.eye(3), [1e4, -1e4, 3e3]),
        "face order": (vertices, rng.permutation(faces), points, poses),
        "corner order and winding": (vertices, rng.permuted(faces, axis=1), points, poses),
        "vertex order": (vertices[order], np.argsort(order)[faces], points, poses),
        "point order": (vertices, faces, rng.permutation(points), poses),
        "unused vertices": (np.r_[vertices, [[np.nan, 1e20, 0]]], faces, points, poses),
    }
    for name, variant in variants.items():
        np.testing.assert_allclose(labels(variant, form), expected, atol=1e-5, err_msg=name)
    np.testing.assert_array_equal(labels((vertices, faces, points, poses[:0:-1]), form), expected[:0:-1])


@pytest.mark.parametrize("form", FORMS)
def test_threads_change_no_bit(form):
    case = clutter(4, points=9000, views=7)
    for threads in (2, 5):
        np.testing.assert_array_equal(labels(case, form, threads=threads), labels(case, form, threads=1))


def test_surface_ignores_triangulation_repeats_and_degenerate_faces():
    case = vertices, faces, points, poses = clutter(5)
    expected = labels(case, "surface")
    np.testing.assert_allclose(expected, plain.rri(*case, samples=plain.by_area(vertices[faces], 100_000)), atol=0.01)
    np.testing.assert_allclose(labels((*subdivided(vertices, faces), points, poses), "surface"), expected, atol=1e-3)
    messy = np.r_[faces, faces[:50, ::-1], faces[:2] + len(vertices), [[5, 5, 900], [7, 7, 7]]]
    np.testing.assert_allclose(
        labels((np.r_[vertices, vertices], messy, points, poses), "surface"), expected, atol=1e-6
    )


def test_faces_form_measures_degenerate_faces_as_segments_and_points():
    vertices, faces, points, poses = clutter(6, faces=60)
    case = vertices, np.r_[faces, faces[:5], [[8, 8, 100], [20, 20, 20]]], points, poses
    np.testing.assert_allclose(labels(case, "faces"), plain.rri(*case), atol=1e-5)


def test_surface_on_the_house(shared_data):
    house = load_mesh(str(shared_data / "house" / "small_house.ply"))
    vertices, faces, camera = house.vertices.astype(np.float64), house.faces, Pinhole(40, 40, 17, 17, 19.5, 19.5)
    oracle, poses = Oracle(vertices, faces, device="cpu"), look([0.5, -0.5, 1.5], np.arange(7.0), -0.2)
    points = oracle.begin(vertices[:1]).add_view(poses[0], camera) + 0.003
    found = oracle.score(points, poses[1:], camera).rri
    assert found.max() > 0.3
    finer = Oracle(*subdivided(vertices, faces), device="cpu").score(points, poses[1:], camera).rri
    np.testing.assert_allclose(finer, found, atol=0.002)
    far_vertices, _, far_points, far_poses = plain.moved((vertices, faces, points, poses), np.eye(3), [1e4, 1e4, 0])
    np.testing.assert_allclose(
        Oracle(far_vertices, faces, device="cpu").score(far_points, far_poses[1:], camera).rri, found, atol=1e-4
    )


def in_box(region, points):
    return (np.abs(transform(invert(region.world_from_box), points)) <= region.size / 2 + 1e-3).all(axis=1)


def cropped_rri(case, region, **over):
    """By brute force, with only the points in the box."""
    vertices, faces, points, poses = case
    clouds = [points, *(np.r_[points, plain.render(vertices[faces], pose, CAMERA)[2]] for pose in poses)]
    before, *after = (plain.error(vertices[faces], cloud[in_box(region, cloud)], **over) for cloud in clouds)
    return 1 - np.array(after) / before


def test_a_region_restricts_both_terms():
    case = vertices, faces, points, poses = clutter(2, views=8)
    region = Region(look([-1.5, 0.5, 0.6], 0.7, 0.2), np.array([2.5, 2.6, 3.0]))
    samples, _ = plain.by_area(vertices[faces], 600_000)
    found = Oracle(vertices, faces, device="cpu").score(points, poses, CAMERA, region).rri
    np.testing.assert_allclose(
        found, cropped_rri(case, region, samples=(samples[in_box(region, samples)], None)), atol=0.01
    )
    assert np.abs(found - labels(case, "surface")).max() > 0.05
    # The floor's faces cross this box with no corner inside it.
    floor, region = (vertices, faces[:2], points, poses), Region.between([-3.5, -2, -0.1], [3, 2, 0.1])
    oracle = Oracle(*floor[:2], "faces", "cpu")
    np.testing.assert_allclose(oracle.score(points, poses, CAMERA, region).rri, cropped_rri(floor, region), atol=1e-5)
    with pytest.raises(InputError, match="no surface"):
        oracle.begin(points, Region.between([50, 50, 50], [51, 51, 51]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seen_before", [True, False])
def test_a_view_that_misses_the_target_earns_nothing(form, seen_before):
    room, table, camera = room_mesh(), Region.between(*TABLE), Pinhole(40, 40, 30, 30, 19.5, 19.5)
    oracle, poses = Oracle(room.vertices, room.faces, form), look([2, -4.5, 1.5], np.arange(12) * np.pi / 6, -0.4)
    points = plain.by_area(room.vertices[room.faces], 9000)[0] + np.random.default_rng(0).normal(0, 0.02, (9000, 3))
    points = points if seen_before else points[points[:, 0] < 2]
    sees = np.array([in_box(table, oracle.begin(points).add_view(pose, camera)).any() for pose in poses])
    scores = oracle.score(points, poses, camera, table)
    assert 1 < sees.sum() < 6 and (scores.valid_pixels == 40 * 40).all()
    assert (scores.rri[~sees] == 0).all() and (scores.rri[sees] > 0).all() and scores.rri.max() < 1
    growing = oracle.begin(points, table)
    added = growing.add_view(poses[scores.rri.argmax()], camera)
    assert growing.error == pytest.approx(oracle.begin(np.r_[points, added], table).error, rel=1e-4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_reconstruction_grows_on_its_own(duplicate):
    vertices, faces, points, poses = clutter(8)
    first = Oracle(vertices, faces).begin(points)
    expected, second = first.score(poses, CAMERA).rri, duplicate(first)
    second.add_view(poses[expected.argmax()], CAMERA)
    assert second.error < 0.9 * first.error
    np.testing.assert_array_equal(first.score(poses, CAMERA).rri, expected)


@pytest.mark.parametrize(
    ("spoil", "diagnosis"),
    [
        (lambda pose: pose @ np.diag([1, -1, -1, 1]), "OpenCV's axes"),
        (lambda pose: pose + [0, 0, 0, 1] * np.array([[-90], [0], [0], [0]]), "beyond their range"),
        (lambda pose: look([-3, 0, 0], np.pi / 2)[None], "stands 3.00 m from it"),
    ],
)
def test_score_refuses_views_that_all_miss_the_mesh(tmp_path, spoil, diagnosis):
    wall = np.array([[0.0, -2, -2], [0, 2, -2], [0, 2, 2], [0, -2, 2]])
    mesh, cloud, cameras = (str(tmp_path / name) for name in ("mesh.ply", "points.npy", "transforms.json"))
    (tmp_path / "mesh.ply").write_bytes(encode_ply(Mesh(wall, np.array([[0, 1, 2], [0, 2, 3]]))))
    np.save(cloud, wall)
    write_transforms(cameras, spoil(look([[-3, 0, 0]], 0.0)), Pinhole(9, 9, 9, 9, 4, 4).to_array())
    refused = run_score(mesh, cloud, cameras)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "transforms.json: no view sees" in refused.stderr and diagnosis in refused.stderr


@pytest.mark.parametrize("form", FORMS)
def test_adding_views_equals_starting_again(form):
    vertices, faces, points, poses = clutter(8, views=5)
    oracle = Oracle(vertices, faces, form, "cpu")
    growing = oracle.begin(points)
    for pose in poses[:3]:
        promised = growing.score(pose[None], CAMERA)
        points = np.r_[points, growing.add_view(pose, CAMERA)]
        assert growing.completeness == pytest.approx(promised.completeness_after[0], rel=1e-5)
    assert growing.error == pytest.approx(oracle.begin(points).error, rel=1e-5)
    np.testing.assert_allclose(growing.score(poses, CAMERA).rri, oracle.score(points, poses, CAMERA).rri, atol=1e-5)


def test_a_view_of_nothing_scores_exactly_zero_and_no_views_score_nothing():
    vertices, faces, points, _ = clutter(0)
    oracle = Oracle(vertices, faces)
    scores = oracle.score(points, look([0, 0, 30], [0.0], 1.5), CAMERA)
    assert scores.rri.tolist() == [0] and scores.valid_pixels.tolist() == [0]
    assert oracle.score(points, np.empty((0, 4, 4)), CAMERA).rri.shape == (0,)


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.float16, ">f8", np.longdouble])
def test_any_number_type(dtype):
    vertices, faces = np.array([[0, 0, 3], [4, 0, 3], [0, 4, 3], [4, 4, 4]]), np.array([[0, 1, 2], [1, 3, 2]])
    case = vertices, faces, np.array([[0, 0, 2]]), np.eye(4, dtype=int)[None]
    found = labels([np.asfortranarray(array.astype(dtype)) for array in case], "faces")
    np.testing.assert_allclose(found, plain.rri(*case), atol=1e-6)


@pytest.mark.parametrize(
    ("position", "spoil", "message"),
    [
        (0, lambda vertices: vertices[:, :2], "shape"),
        (0, lambda vertices: vertices * np.nan, "finite"),
        (0, lambda vertices: vertices * 0, "no surface"),
        (1, lambda faces: faces[:0], "empty"),
        (1, lambda faces: faces + 1, "whole numbers"),
        (1, lambda faces: faces - 1, "whole numbers"),
        (2, lambda points: points[:0], "no points"),
        (2, lambda points: points + np.inf, "finite"),
        (3, lambda poses: poses[0], "shape"),
        (3, lambda poses: poses.swapaxes(1, 2), "rigid"),
        (3, lambda poses: poses * [1, -1, 1, 1], "rigid"),
        (3, lambda poses: poses * np.nan, "rigid"),
    ],
)
def test_bad_input_is_named(position, spoil, message):
    case = list(clutter(0, faces=20))
    case[position] = spoil(case[position])
    with pytest.raises(InputError, match=message):
        labels(case, "surface")


def test_arguments_of_the_wrong_kind_name_the_right_one():
    vertices, faces, points, poses = clutter(0, faces=20)
    oracle = Oracle(vertices, faces, "faces")
    with pytest.raises(InputError, match=r"Region\.between"):
        oracle.score(points, poses, CAMERA, [[0, 0, 0], [1, 1, 1]])
    with pytest.raises(InputError, match="camera_from_array"):
        oracle.score(points, poses, CAMERA.to_array())
    with pytest.raises(InputError, match="one pose"):
        oracle.begin(points).add_view(poses, CAMERA)


def test_score_command_orders_mixed_cameras_and_diagnoses_a_wrong_mesh(tmp_path):
    vertices, faces, points, poses = clutter(1)
    mesh, cloud, cameras = (str(tmp_path / name) for name in ("mesh.ply", "points.npy", "transforms.json"))
    np.save(cloud, np.r_[points, [[np.nan] * 3]])
    write_transforms(cameras, poses, CAMERA.to_array())
    document = json.loads((tmp_path / "transforms.json").read_text())
    document["frames"][1]["w"] = 5
    (tmp_path / "transforms.json").write_text(json.dumps(document))
    expected = labels((vertices, faces, points, poses), "surface")
    expected[1] = Oracle(vertices, faces).score(points, poses[1:2], Pinhole(**vars(CAMERA) | {"width": 5})).rri[0]

    y_up_centimetres = 100 * vertices[:, [0, 2, 1]] * [1, 1, -1]
    (tmp_path / "mesh.ply").write_bytes(encode_ply(Mesh(y_up_centimetres, faces)))
    refused = run_score(mesh, cloud, cameras)
    assert refused.exit_code == 1 and not refused.stdout
    assert all(part in refused.stderr for part in ("mesh.ply", "--mesh-scale 0.01", "--mesh-up y"))
    mended = run_score(mesh, cloud, cameras, "--mesh-scale", "0.01", "--mesh-up", "y", "--json")
    np.testing.assert_allclose(json.loads(mended.stdout)["rri"], expected, atol=1e-4)


def test_score_asks_which_world_moved_poses_are_meant_in(tmp_path):
    case = vertices, faces, points, poses = clutter(1)
    mesh, cloud, cameras = (str(tmp_path / name) for name in ("mesh.ply", "points.npy", "transforms.json"))
    (tmp_path / "mesh.ply").write_bytes(encode_ply(Mesh(vertices, faces)))
    np.save(cloud, points)
    applied = look([1, 2, 0.5], 0.4, 0.3)
    for choice, written in {"undo": applied @ poses, "keep": poses}.items():
        write_transforms(cameras, written, CAMERA.to_array())
        document = json.loads((tmp_path / "transforms.json").read_text()) | {"applied_transform": applied[:3].tolist()}
        (tmp_path / "transforms.json").write_text(json.dumps(document))
        assert "one of two worlds" in run_score(mesh, cloud, cameras).stderr
        found = json.loads(run_score(mesh, cloud, cameras, "--applied-transform", choice, "--json").stdout)
        np.testing.assert_allclose(found["rri"], labels(case, "surface"), atol=1e-5)


def test_score_refuses_opencv_poses_that_see_the_wrong_side_of_a_room(tmp_path):
    mesh, cloud, cameras = (str(tmp_path / name) for name in ("mesh.ply", "points.npy", "transforms.json"))
    (tmp_path / "mesh.ply").write_bytes(encode_ply(room_mesh()))
    np.save(cloud, room_mesh().vertices)
    write_transforms(cameras, look([2, -4, 1.5], np.arange(3.0)) @ np.diag([1, -1, -1, 1]), CAMERA.to_array())
    assert "upside down" in run_score(mesh, cloud, cameras).stderr
    assert "best view" in run_score(mesh, cloud, cameras, "--no-check-alignment").stdout
