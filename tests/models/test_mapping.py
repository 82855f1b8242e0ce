import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

from pipeline import Oracle, Pinhole
from pipeline.models.geometry.poses import look, rigid, transform
from pipeline.models.mapping import classical, voxels
from pipeline.models.mapping.leads import Leads
from pipeline.models.mapping.voxels import VOXEL, VoxelMap
from tests.support.plain.oracle import clutter

CAMERA = Pinhole(48, 40, 24.0, 24.0, 23.5, 19.5)


def mapped(seed, motion=None):
    vertices, faces, _, poses = clutter(seed, views=6)
    oracle, motion = Oracle(vertices, faces), np.eye(4) if motion is None else motion
    found, clouds = VoxelMap(motion @ poses[0]), []
    for pose in poses[:4]:
        depth, seen = oracle.see(pose, CAMERA)
        found.add_view(motion @ pose, CAMERA, depth)
        clouds.append(transform(motion, seen[np.linalg.norm(seen - pose[:3, 3], axis=1) <= voxels.RANGE]))
    return found, clouds, motion @ poses


@pytest.mark.parametrize("seed", range(3))
def test_cells_distances_and_clear_space_equal_their_plain_twins(seed):
    found, clouds, poses = mapped(seed)
    cells = np.unique(np.floor(4 * found.places(np.concatenate(clouds))), axis=0)
    assert np.bitwise_count(found.cells).sum() == len(cells)
    np.testing.assert_array_equal(found.layer_hits, (found.cells > 0).sum(axis=(0, 1)))
    places = np.random.default_rng(seed).uniform(-6, 6, (2000, 3))
    expected = KDTree((cells + 0.5) / 4).query(found.places(places))[0] * VOXEL
    np.testing.assert_allclose(found.distance(places, 0.5), np.minimum(expected, 0.5), atol=1e-9)
    rays = [np.linspace(pose[:3, 3], cloud, 80).reshape(-1, 3) for pose, cloud in zip(poses, clouds, strict=False)]
    gaps, is_clear = KDTree(np.concatenate(rays)).query(places)[0], found.is_clear(places, 0)
    assert is_clear.any() and gaps[is_clear].max() < 2 * VOXEL and found.is_clear(rays[0], 0).mean() > 0.9


def test_unknown_volume_equals_its_plain_twin_in_any_world():
    found, _, poses = mapped(1)
    (floor, ceiling), (rays, solid_angles) = classical.floor_and_ceiling(found), classical.spread_rays(CAMERA, 16)
    along, expected = np.arange(1, 4 / VOXEL, 0.5), []
    for pose in found.poses(poses):
        places = pose[:, 3] + along[:, None, None] * (rays @ pose[:, :3].T)
        at = tuple(np.moveaxis(np.floor(places).astype(int) + 30, -1, 0))
        is_known = (np.pad(found.sight, 30)[at] & 31) > 31 - 10
        has_stopped = (
            (is_known & (np.pad(found.cells, 30)[at] > 0)) | (places[..., 2] < floor) | (places[..., 2] > ceiling)
        )
        counts = ~is_known & ~np.logical_or.accumulate(has_stopped)
        expected.append((counts * along[:, None] ** 2 * solid_angles).sum() * 0.5 * VOXEL**3)
    volumes = classical.unknown_volume(found, poses, CAMERA, 4.0)
    np.testing.assert_allclose(volumes, expected, rtol=1e-6)
    assert volumes[4:].min() > 2 * volumes[:4].max()
    turned, _, moved_poses = mapped(
        1, rigid(look([0, 0, 0], 1.0)[:3, :3] @ look([0, 0, 0], 0.0)[:3, :3].T, [70, -3, 9])
    )
    expected = classical.frontier_scores(found, poses, CAMERA)
    np.testing.assert_allclose(classical.frontier_scores(turned, moved_poses, CAMERA), expected, rtol=0.01)


def test_worth_fades_along_the_ways():
    rng = np.random.default_rng(0)
    is_way = np.pad(rng.random((12, 9)) < 0.7, 1)
    worth, cells = (
        (is_way * (rng.random(is_way.shape) < 0.1) * rng.random(is_way.shape)).astype(np.float32),
        np.argwhere(is_way),
    )
    steps = shortest_path(np.abs(cells[:, None] - cells).sum(axis=2) == 1)
    expected = (0.9**steps * worth[is_way]).max(axis=1)
    np.testing.assert_allclose(classical.faded(worth, is_way, 0.9)[is_way], expected, rtol=1e-5)


def test_the_map_stays_bounded_on_a_long_way():
    found, depth = VoxelMap(look([0, 0, 0], 0.0)), np.full((40, 48), 2.0)
    for metres in (0, 40, 80, 120, 5000):
        found.add_view(look([metres, metres, 0], 0.0), CAMERA, depth)
        assert found.distance(np.array([[metres + 2.0, metres, 0]]), 1)[0] < 0.06 and max(found.sight.shape) <= 512


def test_a_view_that_was_passed_by_pulls_until_its_gain_is_gone():
    found, leads, worth = VoxelMap(look([0, 0, 0], 0.0)), Leads(), [10.0]
    there_and_on = look([[4, 0, 0], [6, 0, 0]], 0.0)

    def gains_of(poses):
        return np.where(poses[:, 0, 3] < 1, worth[0], 0.0)

    found.add_view(look([0, 0, 0], 0.0), CAMERA.scaled(3), np.full((120, 144), 8.0))
    here, *_ = leads.scores(found, 0, look([[0, 0, 0], [7, 0, 0]], 2.0), gains_of)
    assert here == pytest.approx(10 + 1.5 * 7)
    found.stand_at(look([5, 0, 0], 0.0))
    pulled = leads.scores(found, 1, there_and_on, gains_of)
    np.testing.assert_allclose(pulled, 15 * np.exp(-0.05 * np.array([4, 6])), rtol=0.03)
    np.testing.assert_array_equal(leads.scores(found, 1, there_and_on[::-1], gains_of), pulled[::-1])
    worth[0] = 0
    assert not leads.scores(found, 2, there_and_on, gains_of).any()


def test_of_two_equal_views_the_one_from_a_new_place_wins():
    found = VoxelMap(look([0, 0, 0], 0.0))
    found.add_view(look([0, 0, 0], 0.0), CAMERA.scaled(3), np.full((120, 144), 8.0))
    scores = Leads().scores(found, 0, look([[0, 0, 0], [0.9, 0, 0], [3, 0, 0]], 0.0), lambda poses: np.ones(len(poses)))
    np.testing.assert_allclose(scores - scores[0], [0, 0.15, 0.3], atol=1e-6)
