"""The simulator's two kernels for points, against their plain twins."""

import numpy as np

from pipeline.models.simulator import semidense
from pipeline.models.simulator.aria import RGB_LENS


def test_edges_are_the_steps_of_green_weighed_by_contrast_and_nearness():
    rng = np.random.default_rng(0)
    image, depth = rng.integers(0, 60, (9, 7, 3), np.uint8), rng.uniform(0, 9, (9, 7)).astype(np.float32)
    allowed, green = np.pad(rng.random((8, 6)) < 0.8, (0, 1)), image[..., 1].astype(int)
    steps = np.maximum(*(np.abs(np.roll(green, -1, axis) - green) for axis in (0, 1)))
    expected = np.flatnonzero(allowed & (steps >= 7))
    edges, strength = semidense._edges(image, depth, allowed.ravel()[:-7])
    np.testing.assert_array_equal(edges, expected)
    chances = np.minimum(steps, 40) * np.minimum(3.5 / depth, 1) ** 3
    np.testing.assert_allclose(strength, chances.ravel()[expected].cumsum(), rtol=1e-6)


def test_a_point_is_in_sight_unless_all_four_pixels_round_it_are_nearer():
    rng = np.random.default_rng(1)
    points, depth = rng.normal(0, 2, (3000, 3)), rng.choice(np.float32([0, 1, 1, 1, 1, 2, 2, 3]), (240, 240))
    pixels, seen = RGB_LENS.project(points)
    u, v = pixels.clip(0, 238).astype(int).T
    farthest = np.max([np.where(depth, depth, np.inf)[v + a, u + b] for a in (0, 1) for b in (0, 1)], axis=0)
    expected = seen & (points[:, 2] > 0.45 * np.linalg.norm(points, axis=1)) & (1.02 * farthest + 0.02 > points[:, 2])
    assert 300 < expected.sum() < seen.sum()
    np.testing.assert_array_equal(semidense._in_sight(points, RGB_LENS.params, RGB_LENS.valid_radius, depth), expected)
