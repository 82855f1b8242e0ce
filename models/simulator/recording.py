"""What Aria glasses record on a walk through a scene."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image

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
    face_object = np.append(scene.face_object, -1) + 1
    for start in range(0, len(world_from_device), _BATCH):
        for (lens, device_from_sensor), stream in zip(CAMERAS, jpegs, strict=True):
            poses = world_from_device[start : start + _BATCH] @ device_from_sensor
            for pose, depth, face in zip(poses, *index.render(poses, lens), strict=True):
                image = shader.shade(pose, lens, depth, face)
                stream.append(_jpeg(image if lens is aria.RGB_LENS else image[..., 1]))
                if lens is aria.RGB_LENS:
                    observed.append(tracker.observe(pose, image, depth))
                    pixels = np.bincount(face_object[face[::3, ::3]].ravel(), minlength=len(scene.objects) + 1)
                    objects_seen.append(pixels[1:] >= 4)
    return Recording(world_from_device, jpegs, *tracker.cloud(), observed, np.array(objects_seen))


def _jpeg(image: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=85)
    return stream.getvalue()
