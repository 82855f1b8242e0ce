"""The kernels that tell what a camera saw, against plain twins."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.models.candidates.sight import FloorInSight
from pipeline.models.geometry.lenses import fisheye_pixel
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.simulator.aria import RGB_LENS
from pipeline.models.volumes.grid import CORNER, LENGTH
from pipeline.models.volumes.sight import count_views, project_voxels


@pytest.mark.parametrize("seed", range(12))
def test_any_fisheye_sees_the_voxels_that_its_lens_puts_in_the_image(seed):
    rng, side = np.random.default_rng(seed), 24
    params = np.array(RGB_LENS.params) * np.r_[rng.uniform(0.5, 1.5), rng.uniform(0.8, 1.2, 2), [seed % 2] * 6, [9] * 6]
    lens = replace(RGB_LENS, params=tuple(params.tolist()), valid_radius=rng.uniform(80, 200))
    poses = look(rng.uniform(-1, 1, (4, 3)), rng.uniform(-3, 3, 4), rng.uniform(-1, 1, 4))
    centres = CORNER + (np.indices((side,) * 3).reshape(3, -1)[::-1].T + 0.5) * LENGTH / side
    x, y, z = np.moveaxis(transform(invert(poses), centres), -1, 0)
    u, v = fisheye_pixel(x, y, z, lens.params)
    seen = (z > 0) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= 239)
    seen &= np.hypot(u - params[1], v - params[2]) < lens.valid_radius
    assert seen.any()
    np.testing.assert_array_equal(count_views(poses, lens, side).ravel(), seen.sum(axis=0))
    for own, (voxels, _) in zip(seen, project_voxels(poses, lens, side), strict=True):
        np.testing.assert_array_equal(voxels, np.flatnonzero(own))


def sectors(offsets):
    return np.floor(np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi) * 120).astype(int) % 120


def test_a_place_is_in_sight_if_most_cameras_have_three_points_beyond_it():
    rng = np.random.default_rng(0)
    eyes, places = rng.uniform(-1, 1, (5, 3)), rng.uniform(-5, 5, (3000, 3)) * [1, 1, 0.5]
    frames = [np.repeat(rng.normal(0, 3, (900, 3)), 2, axis=0) for _ in eyes]
    faced, passed, walked = 0, 0, False
    for eye, points in zip(eyes, frames, strict=True):
        ranges, own = np.hypot(*(points - eye).T[:2]), sectors(points - eye)
        reaches = np.array([np.r_[0, 0, 0, np.unique(ranges[own == sector])][-3] for sector in range(120)])
        reach = reaches[(sectors(places - eye)[:, None] + [-1, 0, 1]) % 120].min(axis=1)
        distances = np.hypot(*(places - eye).T[:2])
        distances[np.abs(places - eye)[:, 2] >= 2] = np.inf
        vote = (reach > 0) / (distances + 0.5) ** 2
        faced, passed, walked = faced + vote, passed + vote * (distances + 0.2 < reach), walked | (distances < 0.25)
    expected = (passed > 0.65 * faced) | walked
    assert 0.1 < expected.mean() < 0.9
    with_gaps = [np.r_[points, np.full((1, 3), np.nan)] for points in frames]
    np.testing.assert_array_equal(FloorInSight(eyes, with_gaps).holds(places, 0.2), expected)
