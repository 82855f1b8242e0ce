"""Small synthetic cache samples whose labels can be learned: views that face away from the known points have most RRI,
and those that look up most coverage."""

import numpy as np

from pipeline.cache.records import UnitResult
from pipeline.cache.store.writer import write_samples
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import invert, levelled, look, rigid, transform

CAMERA = Pinhole(120, 120, 60.0, 60.0, 59.5, 59.5)
EXTENT = np.array([-2.0, 2, 0, 4, -2, 2])
POSES = ("world_from_camera", "world_from_reference", "trajectory", "world_from_voxel")
LABEL_ARRAYS = ("rri", "coverage_gain", "camera", "points", "obs_count", "inv_dist_std", "views_so_far", *POSES[:3])


def make_sample(
    seed=0, *, candidates=12, points=300, side=12, network=False, neck=False, camera=CAMERA, mirrored=False
):
    """`side` is the voxel grid's (0 for labels only); `network` adds occ_pr and cent_pr, `neck` neck_feat.

    With `mirrored`, views look left or right and the points lie on one side, so that a pose alone says nothing.
    """
    rng = np.random.default_rng(seed)
    centre, yaw = np.append(rng.uniform(-5, 5, 2), 1.6), rng.uniform(-np.pi, np.pi)
    trajectory = look(centre + np.linspace(1, 0, 5)[:, None] * [0.4, -0.3, 0.02], yaw + np.linspace(0.3, 0, 5), -0.2)
    reference = trajectory[-1]
    offsets = rng.uniform(-1, 1, (candidates, 3)) * [1.5, 1.5, 0.3]
    views = look(centre + offsets, rng.uniform(-np.pi, np.pi, candidates), rng.uniform(-0.4, 0.4, candidates))
    known = look(centre, yaw + rng.uniform(-1.5, 1.5))
    if mirrored:
        views = look(
            centre + 0.1 * offsets, yaw + np.resize([0.8, -0.8], candidates) * rng.uniform(0.8, 1.2, candidates)
        )
        known = look(centre, yaw + (0.8 if seed % 2 else -0.8))
    cloud = transform(known, rng.uniform([-2.5, -1.2, 1.5], [2.5, 1.6, 3.5], (points, 3)))
    facing_away = (1 - views[:, :3, 2] @ known[:3, 2]) / 2
    sample = {
        "rri": (0.5 * facing_away**2 * rng.uniform(0.9, 1.1, candidates)).astype(np.float32),
        "coverage_gain": (20 * (views[:, 2, 2] + 0.5)).astype(np.float32),
        "world_from_camera": views,
        "camera": camera.to_array(),
        "world_from_reference": reference,
        "trajectory": trajectory,
        "points": cloud.astype(np.float32),
        "obs_count": rng.integers(1, 20, points).astype(np.int32),
        "inv_dist_std": rng.uniform(0.001, 0.01, points).astype(np.float32),
        "views_so_far": np.array(1 + seed % 3),
    }
    if not side:
        return sample
    world_from_voxel = levelled(reference) @ rigid([[1, 0, 0], [0, 0, -1], [0, 1, 0]], [0, 0, 0])
    cells = np.floor((transform(invert(world_from_voxel), cloud) - EXTENT[::2]) * side / 4).astype(int)
    shape = (side,) * 3
    occupied = np.zeros(shape, np.uint8)
    occupied[tuple(cells[((cells >= 0) & (cells < side)).all(1)].T[::-1])] = 1
    counts = (rng.integers(0, 21, shape) * (rng.random(shape) < 0.6)).astype(np.uint8)
    sample |= {
        "occ_input": occupied,
        "counts": counts,
        "free_input": ((counts > 0) & (rng.random(shape) < 0.5)).astype(np.uint8),
        "world_from_voxel": world_from_voxel,
        "voxel_extent": EXTENT,
    }
    if network:
        sample |= {name: rng.random(shape).astype(np.float16) for name in ("occ_pr", "cent_pr")}
    if neck:
        sample["neck_feat"] = rng.normal(size=(64, *shape)).astype(np.float16)
    return sample


def moved(sample, yaw, shift):
    """The same snippet in a world that is turned about the vertical and shifted."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    motion = rigid([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], shift)
    poses = {name: motion @ sample[name] for name in POSES if name in sample}
    return sample | poses | {"points": transform(motion, sample["points"]).astype(np.float32)}


def shapes_of(sample):
    return {name: array.shape for name, array in sample.items()}


def write_cache(
    path, scenes=range(6), snippets=4, settings=None, evl=None, change=lambda sample: sample, **sample_options
):
    """A cache of numbered scenes (1 validates, 2 tests), whose snippets differ in their numbers of candidates."""
    for scene in scenes:
        labels, volumes = UnitResult(), UnitResult()
        for number in range(snippets):
            options = {"candidates": 12 - number % 3} | sample_options
            sample, key = change(make_sample(1000 * scene + number, **options)), f"scene{scene}_{number:04}"
            labels.add(key, str(scene), {name: sample.pop(name) for name in LABEL_ARRAYS})
            volumes.add(key, str(scene), sample)
        write_samples(path, labels, settings=settings, name=str(scene))
        if sample:
            write_samples(path, volumes, stage="evl", settings=evl, name=str(scene))
    return path
