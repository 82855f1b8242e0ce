"""Drawing views at random."""

import numpy as np

from pipeline.models.candidates.settings import DirectionLaw, ViewLaw
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import direction, heading, look


def draw_views(
    law: ViewLaw,
    count: int,
    world_from_frame: np.ndarray,
    rng: np.random.Generator,
    target: np.ndarray | None,
    heights: np.ndarray | None = None,
) -> np.ndarray:
    """(count, 4, 4) `world_from_camera` around the sampling frame, a camera pose. `target` (3,) is in the world."""
    azimuth, height = _draw_directions(law.law, law.kappa, count, rng)
    # Squeezing into the limits, rather than rejecting, keeps the law's shape.
    lowest, highest = np.sin(np.radians([law.min_elevation, law.max_elevation]))
    elevation = np.arcsin(lowest + (height + 1) / 2 * (highest - lowest))
    outward = _turned(world_from_frame, azimuth * law.azimuth_span / 360, elevation)
    positions = world_from_frame[:3, 3] + outward * rng.uniform(law.min_radius, law.max_radius, (count, 1))
    if heights is not None:
        positions[:, 2] = rng.uniform(heights[0], heights[1], count)

    if law.orientation == "forward_rig":
        right, down = world_from_frame[2, :2]
        yaw, pitch, roll = heading(world_from_frame), _angles(world_from_frame[:3, 2])[1], np.arctan2(-right, -down)
    elif law.orientation != "target_point":
        (yaw, pitch), roll = _angles(outward if law.orientation == "radial_away" else -outward), 0.0
    elif target is None:
        raise InputError("the orientation target_point needs a target: give a point, a box or an object")
    else:
        (yaw, pitch), roll = _angles(target - positions), 0.0

    if law.view_law:
        azimuth, height = _draw_directions(law.view_law, law.view_kappa, count, rng)
        yaw, pitch = _angles(_turned(look(positions, yaw, pitch), azimuth, np.arcsin(height)))
    # Yaw turns about the vertical, not the tilted camera's own axis, so that the horizon stays level.
    jitter = np.radians([[law.yaw_jitter], [law.pitch_jitter], [law.roll_jitter]]) * rng.uniform(-1, 1, (3, count))
    return look(positions, yaw + jitter[0], np.clip(pitch + jitter[1], -np.pi / 2, np.pi / 2), roll + jitter[2])


def _draw_directions(
    law: DirectionLaw, kappa: float, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors as their azimuth to the left of forward and their height. Kappa 0 is the uniform law."""
    forward = 2 * rng.beta(1 + (kappa if law == "power_spherical" else 0), 1, count) - 1
    around, radius = rng.uniform(-np.pi, np.pi, count), np.sqrt(1 - forward**2)
    return np.arctan2(radius * np.cos(around), forward), radius * np.sin(around)


def _turned(world_from_camera: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    """World directions (N, 3) to the left of and above a camera's optical axis."""
    forward, left, up = direction(azimuth, elevation).T
    return (world_from_camera[..., :3, :3] @ np.stack([-left, -up, forward], axis=1)[..., None])[..., 0]


def _angles(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = directions.T
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
