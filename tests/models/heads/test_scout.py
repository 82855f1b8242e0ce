"""The scout's features against plain twins. test_heads covers what every head promises."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from pipeline import Pinhole
from pipeline.models.geometry.poses import invert, look, rigid, transform
from pipeline.models.heads.scout.lens import lens_of
from pipeline.models.heads.scout.rays import CHANNELS, TARGET_CHANNELS, ray_images
from pipeline.models.learning.losses import poisson_loss
from pipeline.models.mapping.classical import levels_of
from pipeline.models.mapping.samples import Known
from pipeline.models.mapping.voxels import CLOSENESS, LIT, NEAR_POINTS, VOXEL
from pipeline.models.simulator.aria import RGB_LENS
from tests.models.test_mapping import CAMERA, mapped


def covered_cells(known):
    bits = known.covered[..., None] >> np.arange(64, dtype=np.uint64) & np.uint64(1)
    return bits.reshape(*known.covered.shape, 4, 4, 4).transpose(0, 3, 1, 4, 2, 5).reshape(4 * np.array(bits.shape[:3]))


def plain_ray(known, cells, levels, origin, ray, box):
    walls = (known.sight & NEAR_POINTS > 0).sum(axis=2) >= 7
    steps, along, hit, thinness = [], 0.6, None, np.sqrt(np.bitwise_count(known.covered) / (known.votes + 1.0))
    thinnest = 0
    while along < 75 and sum(step for _, step, seen, _ in steps if not seen & CLOSENESS) < 16:
        place = origin + along * ray
        if (place < 0).any() or (place >= known.sight.shape).any():
            steps.append((along, 16, 0, False))
            break
        voxel = tuple(place.astype(int))
        if cells[tuple((4 * place).astype(int))]:
            hit = along
            break
        step = 0.25 if known.sight[voxel] & NEAR_POINTS else 0.8
        thinnest = max(thinnest, thinness[voxel])
        steps.append((along, step, known.sight[voxel], walls[voxel[:2]]))
        along += step
    near = [at for at, _, seen, _ in steps if seen & NEAR_POINTS]
    unknown = [(at, step, is_wall) for at, step, seen, is_wall in steps if not seen & CLOSENESS]
    plane = np.clip((levels[int(ray[2] > 0)] - origin[2]) / ray[2], 0, 50)
    found = {"slope": (ray[2] + 1) / 2, "floor or ceiling distance": (plane / 50) ** 0.5}
    found["void length"] = sum(step for _, step, seen, _ in steps if seen & CLOSENESS and not seen & LIT) / 10
    found["near points thinly seen"] = thinnest
    if hit:
        found["hit thinly seen"] = thinness[voxel]
        found |= {
            "hit": 1,
            "hit distance": (hit / 75) ** 0.5,
            "near points before the hit": (hit - min([*near, hit])) / 5,
        }
        found["hit seen from"] = 1 - (known.sight[voxel] & CLOSENESS) / CLOSENESS
        found["hit covered"] = np.bitwise_count(known.covered[voxel]) / 48
    elif near:
        found |= {"gap": 1, "gap distance": (near[0] / 75) ** 0.5}
    if unknown:
        first = unknown[0][0]
        found |= {
            "unknown": 1,
            "unknown distance": (first / 75) ** 0.5,
            "room for the unknown": (plane - first + 2) / 20,
        }
        found["unknown length"] = (sum(step for _, step, _ in unknown) / 16) ** 0.5
        found["unknown past a gap"] = any(0 <= first - at < 1.5 for at in near)
        found["known again"] = sum(step for at, step, seen, _ in steps if at > first and seen & CLOSENESS) / 5
    if walled := [at for at, _, is_wall in unknown if is_wall]:
        found |= {"wall": 1, "wall distance": (walled[0] / 75) ** 0.5}
    ranges = np.arange(0, 90, 0.01)
    inside = ranges[(np.abs(transform(box[0], origin + ranges[:, None] * ray)) < box[1]).all(axis=1)]
    if len(inside) and inside[0] < (end := hit or np.inf) + 1:
        doubt = min([*near, *(at for at, _, _ in unknown), end])
        found |= {"target": 1, "target distance": (inside[0] / 75) ** 0.5, "hit in target": end < inside[-1] + 0.25}
        found["target left open"] = (max(min(inside[-1], end) - max(inside[0], doubt), 0) / 8) ** 0.5
    return np.clip([found.get(name, 0) for name in CHANNELS + TARGET_CHANNELS], 0, 1)


def test_ray_images_equal_their_plain_twin():
    voxels, clouds, poses = mapped(1)
    voxels.add_points(np.random.default_rng(0).uniform([1, -2, -1.5], [1.1, 2, 0.5], (500, 3)) + poses[4, :3, 3])
    voxels.add_points(np.random.default_rng(0).uniform([-1, 1, -1.5], [-0.9, 1.5, 0.5], (200, 3)) + poses[4, :3, 3])
    known, lens = Known.of(voxels), lens_of(CAMERA, 1)
    target = rigid(look([0, 0, 0], 0.5)[:3, :3], clouds[3][len(clouds[3]) // 2]), np.array([1.5, 1, 1.2])
    images = ray_images(known, poses[3], poses[3:], lens, target).reshape(3, 144, -1) / 255
    cells, eye = covered_cells(known), known.poses(poses[3:4])[0, :, 3]
    x, y = (slice(max(int(at) - 30, 0), int(at) + 30) for at in eye[:2])
    levels = levels_of(np.bitwise_count(known.covered[x, y]).sum(axis=(0, 1)), eye[2])
    box = invert(np.vstack([known.poses(target[0][None])[0], [0, 0, 0, 1]])), target[1] / 2 / VOXEL
    expected = np.array(
        [
            [plain_ray(known, cells, levels, pose[:, 3], pose[:, :3] @ ray, box) for (ray,) in lens.rays]
            for pose in known.poses(poses[3:])
        ]
    )
    assert (expected.max(axis=(0, 1)) > 0.1).all()
    assert (np.abs(images - expected).max(axis=2) < 0.02).mean() > 0.97  # Rounding may tip a ray into another cell.


def test_covered_cells_are_those_near_a_point():
    voxels, clouds, _ = mapped(2)
    points = 4 * voxels.places(np.concatenate(clouds))
    cells = covered_cells(Known.of(voxels))
    nearby = np.unique(
        (points[:, None] + np.indices((3, 3, 3)).reshape(3, -1).T - 1).astype(int).reshape(-1, 3), axis=0
    )
    expected = nearby[KDTree(points).query(nearby + 0.5)[0] < 1]
    assert cells[tuple(expected.T)].mean() > 0.999 < len(expected) / cells.sum()
    votes = np.zeros(voxels.votes.shape, int)
    np.add.at(votes, tuple(expected.T // 4), KDTree(points).query_ball_point(expected + 0.5, 1, return_length=True))
    assert np.abs(votes - voxels.votes).sum() < 0.002 * votes.sum()
    np.testing.assert_array_equal(voxels.sight & NEAR_POINTS > 0, voxels.covered > 0)


def test_the_stored_part_of_a_map_shows_the_same_as_the_whole():
    voxels, _, poses = mapped(0)
    voxels.add_view(look([40, 0, 0], 0.0), CAMERA, np.full((40, 48), 2.0))
    whole = Known.of(voxels)
    part = whole.around(poses[3, :3, 3])
    assert part.sight.size < whole.sight.size / 2
    ours, theirs = (ray_images(known, poses[3], poses[3:4], lens_of(CAMERA, 4), None) for known in (part, whole))
    assert (ours == theirs).mean() > 0.99


@pytest.mark.parametrize(
    ("camera", "steradians"),
    [
        (Pinhole(120, 120, 60, 60, 59.5, 59.5), 4 * np.pi / 6),
        (
            Pinhole(640, 320, 600, 600, 319.5, 159.5),
            4 * np.arcsin(np.sin(np.arctan(32 / 60)) * np.sin(np.arctan(16 / 60))),
        ),
    ],
)
def test_the_parts_solid_angles_sum_to_the_views(camera, steradians):
    assert 0.02 * np.exp(lens_of(camera, 4).sizes[..., 0]).sum() == pytest.approx(steradians, rel=0.01)


def test_a_fisheyes_blind_corners_count_for_nothing():
    rays, sizes = lens_of(RGB_LENS, 4)
    assert np.isfinite(rays).all() and sizes[0, 0, 0] < -10 < -1 < sizes[6, 6, 0]


def test_the_poisson_loss_is_least_at_the_mean():
    gains, logs = torch.tensor([[0.0, 1, 5, 99]]), torch.linspace(-1, 2, 301)
    losses = [poisson_loss(log.expand(1, 4), gains, gains < 50) for log in logs]
    assert logs[np.argmin(losses)].exp() == pytest.approx(2, rel=0.01)
