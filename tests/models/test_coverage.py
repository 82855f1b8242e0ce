import numpy as np
import pytest
from scipy.spatial import KDTree

from pipeline import Oracle, Pinhole, Region, load_mesh
from pipeline.models.geometry.poses import look
from pipeline.models.oracle.patches import patches_of_cloud
from tests.support.plain import oracle as plain
from tests.support.plain.oracle import CAMERA, clutter

FINE = CAMERA.scaled(3)


def plain_gains(samples, areas, points, clouds, distance):
    def covered(cloud):
        return KDTree(cloud).query(samples, distance_upper_bound=distance)[0] < distance

    new = ~covered(points) if len(points) else True
    return np.array([(areas * (covered(cloud) & new)).sum() if len(cloud) else 0 for cloud in clouds])


def area_of(triangles):
    return np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1).sum() / 2


@pytest.mark.parametrize(("form", "distance"), [("surface", 0.2), ("surface", 0.02), ("faces", 0.2)])
@pytest.mark.parametrize("seed", range(2))
def test_gains_equal_brute_force_on_the_same_pieces(seed, form, distance):
    vertices, faces, points, poses = clutter(seed, faces=150)
    oracle = Oracle(vertices, faces, form, coverage_distance=distance)
    layer, clouds = oracle._whole.measure.layers[-1], [plain.render(vertices[faces], x, FINE)[2] for x in poses]
    samples = layer.shapes.swapaxes(1, 2).reshape(-1, 3) + oracle.index.origin
    for known in (points, points[:0]):
        expected = plain_gains(samples, layer.weights.ravel() * layer.area, known, clouds, distance)
        assert expected.max() > 0.3
        both, scan = oracle.score(known, poses, FINE), oracle.begin(known)
        for found in (both.coverage_gain, oracle.coverage_gain(known, poses, FINE), scan.coverage_gain(poses, FINE)):
            np.testing.assert_allclose(found, expected, atol=0.005)
        before = scan.covered
        scan.add_view(poses[0], FINE)
        assert scan.covered - before == pytest.approx(expected[0], abs=0.005)
        assert scan.score(poses[:1], FINE).coverage_gain[0] < 0.005


@pytest.mark.parametrize("form", ["surface", "faces"])
def test_in_a_target_only_its_surface_and_points_count(form):
    vertices, faces, points, poses = clutter(2, views=6)
    low, high, triangles = np.array([-3, -2, -0.5]), np.array([1, 2, 1.0]), vertices[faces]

    def inside(cloud):
        return cloud[((cloud >= low) & (cloud <= high)).all(axis=1)]

    clouds = [inside(plain.render(triangles, pose, FINE)[2]) for pose in poses]
    samples = inside(plain.by_area(triangles, 600_000)[0])
    expected = plain_gains(samples, area_of(triangles) / 600_000, inside(points), clouds, 0.1)
    scores = Oracle(vertices, faces, form, coverage_distance=0.1).score(points, poses, FINE, Region.between(low, high))
    assert expected.max() > 2
    np.testing.assert_allclose(scores.coverage_gain, expected, atol=0.03 * expected.max())


@pytest.mark.parametrize(
    ("name", "eye"), [("house/small_house", (0.5, -0.5)), ("buildings/aws_small_warehouse", (0, 0))]
)
def test_gains_are_within_three_percent_of_a_dense_sampling(shared_data, name, eye):
    mesh, camera = load_mesh(shared_data / f"{name}.ply"), Pinhole(120, 120, 51, 51, 59.5, 59.5)
    oracle, poses = Oracle(mesh.vertices, mesh.faces), look([*eye, 1.5], np.arange(4) * 1.3, -0.2)
    triangles, (points, *clouds) = mesh.vertices[oracle.index.faces], (oracle.see(x, camera)[1] for x in poses)
    expected = plain_gains(plain.by_area(triangles, 10**6)[0], area_of(triangles) / 10**6, points, clouds, 0.05)
    np.testing.assert_allclose(
        oracle.score(points, poses[1:], camera).coverage_gain, expected, atol=0.03 * max(expected)
    )


def test_only_coverage_starts_from_nothing():
    vertices, faces, _, poses = clutter(0)
    oracle = Oracle(vertices, faces)
    scan = oracle.begin()
    with pytest.raises(ValueError, match="there are no points"):
        scan.score(poses, CAMERA).rri  # noqa: B018
    points = scan.add_view(poses[0], CAMERA)
    np.testing.assert_allclose(scan.score(poses, CAMERA).rri, oracle.score(points, poses, CAMERA).rri, atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 16, 17, 999])
def test_patches_hold_every_point_in_their_boxes(count):
    points = (np.random.default_rng(count).normal(size=(count, 3)) ** 3).astype(np.float32)
    patches = patches_of_cloud(points)
    assert set(map(tuple, patches.points.swapaxes(1, 2).reshape(-1, 3))) == set(map(tuple, points))
    np.testing.assert_array_equal(patches.boxes, np.c_[patches.points.min(axis=2), patches.points.max(axis=2)])
