"""What Aria glasses, or a depth camera with their lens, record on a walk through a scene."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image

from pipeline.models.geometry.poses import transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator import aria
from pipeline.models.simulator.scenes import Scene
from pipeline.models.simulator.semidense import PointTracker
from pipeline.models.simulator.shading import Shader

# Nothing here reads the SLAM images, but efm3d's loader insists on them; so they are a quarter of the real size.
SLAM_LENS = aria.SLAM_LENS.scaled(0.25)
CAMERAS = (
    (aria.RGB_LENS, aria.DEVICE_FROM_RGB),
    (SLAM_LENS, aria.DEVICE_FROM_SLAM_LEFT),
    (SLAM_LENS, aria.DEVICE_FROM_SLAM_RIGHT),
)
_BATCH = 10
_DEPTH_NOISE, _DEPTH_RANGE = 0.0005, 10.0
"""In 1/m, which is 2 mm at 2 m and 5 cm at the range; and in metres."""


@dataclass(frozen=True)
class Recording:
    """T frames. `jpegs` has a list for each of `CAMERAS`, and `observed` each frame's rows of `points`."""

    world_from_device: np.ndarray
    jpegs: list[list[bytes]]
    points: np.ndarray
    inv_dist_std: np.ndarray
    observed: list[np.ndarray]
    objects_seen: np.ndarray


def record(
    rng: Generator, scene: Scene, index: MeshIndex, world_from_camera: np.ndarray, points_per_frame: int
) -> Recording:
    """Films the scene from the upright RGB poses (T, 4, 4)."""
    world_from_device = aria.device_pose(world_from_camera)
    shader, tracker = Shader(scene), PointTracker(rng, index, aria.RGB_LENS, points_per_frame)
    jpegs: list[list[bytes]] = [[] for _ in CAMERAS]
    observed, objects_seen = [], []
    for start in range(0, len(world_from_device), _BATCH):
        for (lens, device_from_sensor), stream in zip(CAMERAS, jpegs, strict=True):
            poses = world_from_device[start : start + _BATCH] @ device_from_sensor
            for pose, depth, face in zip(poses, *index.render(poses, lens), strict=True):
                image = shader.shade(pose, lens, depth, face)
                stream.append(_jpeg(image if lens is aria.RGB_LENS else image[..., 1]))
                if lens is aria.RGB_LENS:
                    observed.append(tracker.observe(pose, image, depth))
                    objects_seen.append(_objects_seen(scene, face[::3, ::3]))
    return Recording(world_from_device, jpegs, *tracker.cloud(), observed, np.array(objects_seen))


def record_depth(
    rng: Generator, scene: Scene, index: MeshIndex, world_from_camera: np.ndarray, points_per_frame: int
) -> Recording:
    """No images, and points all over the surfaces: each frame has some of its depth map's own."""
    lens = aria.RGB_LENS.scaled(max(1 / 3, (2 * points_per_frame) ** 0.5 / aria.RGB_LENS.width))
    world_from_device, clouds, objects_seen = aria.device_pose(world_from_camera), [], []
    for pose in world_from_device @ aria.DEVICE_FROM_RGB:
        (depth,), (face,) = index.render(pose[None], lens)
        points = lens.points_of(depth)
        ranges = np.linalg.norm(points, axis=1)
        chosen = rng.permutation(np.flatnonzero(ranges < _DEPTH_RANGE))[:points_per_frame]
        errors = 1 + ranges[chosen] * rng.normal(0, _DEPTH_NOISE, len(chosen))
        clouds.append(transform(pose, points[chosen] / errors[:, None]))
        objects_seen.append(_objects_seen(scene, face))
    points = np.concatenate(clouds, dtype=np.float32)
    observed = np.split(np.arange(len(points)), np.cumsum([len(cloud) for cloud in clouds])[:-1])
    std = np.full(len(points), _DEPTH_NOISE, np.float32)
    return Recording(world_from_device, [[] for _ in CAMERAS], points, std, observed, np.array(objects_seen))


def _objects_seen(scene: Scene, faces: np.ndarray) -> np.ndarray:
    """(objects,): which show in a few pixels of an image of face numbers."""
    owners = scene.face_object[faces[faces >= 0]]
    return np.bincount(owners + 1, minlength=len(scene.objects) + 1)[1:] >= 4


def _jpeg(image: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=85)
    return stream.getvalue()
