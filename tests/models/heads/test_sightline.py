"""The sightline head's features against plain twins. test_heads covers what every head promises."""

import numpy as np
import pytest
import torch

from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import direction, heading, invert, look, transform
from pipeline.models.heads.sightline import floor_map as sightline_plan
from pipeline.models.heads.sightline.fans import COLUMNS, RANGES, draw_fans
from pipeline.models.heads.sightline.floor_map import LEVELS, SIDE, draw_map, map_frame
from pipeline.models.heads.sightline.head import Sightline
from pipeline.models.heads.sightline.settings import SightlineSettings
from tests.support.samples import make_sample

CAMERA = Pinhole(120, 90, 50.0, 50.0, 59.5, 44.5)
CENTRES = sightline_plan._CENTRES


def scene(seed=0):
    """Points, a walk and candidates in the plan's frame."""
    rng = np.random.default_rng(seed)
    walk = look(np.linspace([-1.2, 0.4, 0.03], [0.01, 0.02, 0], 6), np.linspace(-0.8, 0.3, 6), -0.25)
    views = look(rng.uniform(-1, 1, (5, 3)) * [1.5, 1.5, 0.4], rng.uniform(-2, 2, 5), rng.uniform(-0.6, 0.6, 5))
    return rng.uniform([-3, -6, -1.6], [13, 4, 1.2], (700, 3)), walk, views


def cells(metres):
    return np.abs((np.floor(np.asarray(metres) / 0.05) + 0.5)[..., None] * 0.05 - CENTRES).argmin(axis=-1)


def as_bytes(counts):
    return np.minimum(56 * np.log1p(counts), 255).astype(int)


def test_the_plan_equals_its_plain_twin():
    points, walk, _ = scene()
    sums, cone = np.zeros((12, SIDE, SIDE)), np.cos(np.radians(55))

    def add(channels, places, amount):
        np.add.at(sums, (channels, cells(places[:, 1]), cells(places[:, 0])), amount)

    def cosines(places):
        local = transform(invert(walk), places)
        return local[..., 2] / np.linalg.norm(local, axis=-1)

    add(np.digitize(points[:, 2], [-1.3, -0.9, -0.45, 0, 0.55]), points, 1)
    for point, facing in zip(points, cosines(points).T, strict=True):
        if facing.max() > cone:
            ray = point - walk[facing.argmax(), :3, 3]
            steps = int(min(np.hypot(*ray[:2]), 15) / 0.25)
            passed = point - np.arange(1, steps + 1)[:, None] / (steps + 0.5) * ray
            add(6 + np.digitize(passed[:, 2], [-0.9, -0.3]), passed, 0.3)
    grid = np.stack(np.meshgrid(CENTRES, CENTRES), axis=-1).reshape(-1, 2)
    for level in range(2):
        sums[9 + level] = 3 * (cosines(np.insert(grid, 2, LEVELS[level], axis=1)) > cone).sum(0).reshape(SIDE, SIDE)
    add(11, walk[:, :3, 3], 10)
    filled = grid[sums[:6].sum(0).ravel() > 1]
    distances = 20 * np.linalg.norm(grid[:, None] - filled, axis=2).min(axis=1).reshape(1, SIDE, SIDE)
    expected = np.concatenate([as_bytes(sums), np.minimum(distances, 255).astype(int)])
    assert expected.any(axis=(1, 2)).all()
    np.testing.assert_allclose(draw_map(points, walk).astype(int), expected, atol=1)


def test_the_fans_equal_their_plain_twin():
    points, _, views = scene()
    found, edge = draw_fans(points, views, CAMERA), 1.1 * np.arctan(60 / 50)
    for view, fan, under, bearings in zip(views, found["fans"], found["cells"], found["bearings"], strict=True):
        offsets = points[:, :2] - view[:2, 3]
        angles = np.angle((offsets @ [1, 1j]) * np.exp(-1j * heading(view)))
        bins = np.linspace(-edge, edge, COLUMNS + 1), [0, *RANGES], [-9, -1.3, -0.45, 9]
        counts = np.histogramdd([angles, np.hypot(*offsets.T), points[:, 2]], bins)[0]
        # The kernel looks columns up in a table, so a point within a third of a degree of an edge may go either way.
        assert counts.any() and (fan[..., :3] != as_bytes(2 * counts)).mean() < 0.05
        lines = direction(heading(view) + (bins[0][1:] + bins[0][:-1]) / 2, 0)
        np.testing.assert_allclose(bearings[:, :2], lines[:, :2], atol=1e-6)
        places = view[:3, 3] + lines[:, None] * RANGES[:, None]
        np.testing.assert_array_equal(under, cells(places[..., :2]))
        for level, height in enumerate(LEVELS):
            places[..., 2] = height
            seen = CAMERA.project(transform(invert(view), places))[1]
            assert (fan[..., 3 + level][seen] >= 127).all() and (fan[..., 3 + level][~seen] < 145).all()


def test_the_frame_follows_the_walls_and_thinning_keeps_one_point_a_cube():
    rng, room = np.random.default_rng(0), look([5, -3, 0], 0.4) @ look([0, 0, 0], 0.0).T
    walls = np.concatenate(
        [rng.uniform([3, -2, 0], [3, 2, 2.5], (2000, 3)), rng.uniform([0, 2, 0], [3, 2, 2.5], (2000, 3))]
    )
    reference = room @ look([0, 0, 1.5], -0.5, -0.3)
    sample = {"points": transform(room, walls), "world_from_reference": reference, "trajectory": reference[None]}
    plan_from_world, points = map_frame(sample)
    np.testing.assert_allclose((plan_from_world @ room)[:3], [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -1.5]], atol=0.02)
    everything = transform(plan_from_world, sample["points"])
    firsts = np.unique(np.floor(everything / 0.12), axis=0, return_index=True)[1]
    np.testing.assert_allclose(points, everything[np.sort(firsts)], atol=1e-9)
    with pytest.raises(InputError, match="finite"):
        map_frame(sample | {"trajectory": sample["trajectory"] * np.nan})


def test_mirroring_a_batch_gives_the_features_of_the_mirrored_world():
    head, (points, walk, views) = Sightline(SightlineSettings(), 15), scene()

    def features(points, walk, views):
        return draw_fans(points, views, CAMERA) | {"floor_map": draw_map(points, walk)}

    world, image = np.diag([1.0, -1, 1, 1]), np.diag([-1.0, 1, 1, 1])
    plain, mirrored = (
        features(points, walk, views),
        features(points * [1, -1, 1], world @ walk @ image, world @ views @ image),
    )
    torch.manual_seed(0)
    batch = head.augment(head.collate([plain] * 12))

    def equals(row, expected):
        return all(np.allclose(batch[name][row].float(), array, atol=1e-5) for name, array in expected.items())

    kinds = [(equals(row, plain), equals(row, mirrored)) for row in range(12)]
    assert set(kinds) == {(True, False), (False, True)}


def test_the_cpus_kernel_equals_the_torch_code_in_values_and_gradients():
    torch.manual_seed(0)
    head = Sightline(SightlineSettings(), 15)
    batch = head.collate([head.prepare(make_sample(seed, side=0)) for seed in range(5)])
    features, direction, results = torch.randn(5, 16, 40, 40, requires_grad=True), torch.randn(5, 12, 12, 32), []
    layers = head.fan, head.bearing, head.step, head.stop
    inputs = [features, head.range, *(weight for layer in layers for weight in layer.parameters())]
    for lines in (head._lines_on_cpu(features, batch), head._follow(head._stretches(features, batch))):
        results.append([lines, *torch.autograd.grad(lines, inputs, direction)])
    for fast, plain in zip(*results, strict=True):
        torch.testing.assert_close(fast, plain, rtol=0, atol=1e-4 * plain.abs().max().item())
