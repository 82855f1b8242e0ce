"""A recording brought to metres, z up and upright cameras."""

import math

import numpy as np

from pipeline.cache.records import SENSOR_FROM_UPRIGHT, turned_lens
from pipeline.cache.sources.captures.base import MAX_POINTS, Recording, check_count
from pipeline.cache.sources.captures.names import Names
from pipeline.cache.sources.captures.told import Reading, as_direction
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import camera_from_array, views_by_camera
from pipeline.models.geometry.levelling import find_up, quarter_turns, turn_to_z
from pipeline.models.geometry.poses import moved, rigid
from pipeline.models.geometry.visibility import RANGE, Visibility
from pipeline.stages.observe.captures.capture import Capture
from pipeline.stages.observe.captures.points import from_depth, from_sightings

KEYFRAME_METRES, KEYFRAME_DEGREES = 0.05, 3.0
_FAR_OUT = 1000.0
"""Metres from the origin, beyond which a capture is moved there, since points are float32."""


def assemble(recording: Recording, names: Names, reading: Reading, threads: int | None = None) -> Capture:
    notes, scale = list(recording.notes), _scale(recording, reading)
    own_poses = checks.poses("frame", recording.world_from_camera, recording.frame_ids)
    start = scale * own_poses[0, :3, 3]
    metric_from_capture = rigid(scale * np.eye(3), -start.round() * (np.abs(start).max() > _FAR_OUT))
    poses = moved(metric_from_capture, own_poses)
    keyframes, seen = _keyframes(poses), None

    if depth := recording.depth:
        cameras = [recording.cameras[frame] for frame in keyframes]
        points, seen = from_depth(lambda k: depth(keyframes[k]) * np.float32(scale), poses[keyframes], cameras, threads)
    else:
        assert recording.points is not None
        check_count(len(recording.points), MAX_POINTS, "points")
        points = (checks.coordinates("points", recording.points) * scale + metric_from_capture[:3, 3]).astype("f4")
        if recording.sightings:
            seen = from_sightings(recording.sightings(), keyframes)
        _require_in_range(points, poses)

    turn = turn_to_z(_up(reading.up or recording.up, poses[keyframes], points, notes))
    world_from_capture = rigid(turn, np.zeros(3)) @ metric_from_capture
    points = points @ turn.T.astype(np.float32)
    commonest = max(views_by_camera(recording.cameras).items(), key=lambda entry: len(entry[1]))[0]
    poses, (lens,) = upright(moved(world_from_capture, own_poses), [commonest.to_array()], notes)
    camera = camera_from_array(lens)

    if seen is None:
        notes.append("it does not tell which frame saw which point, so that is estimated")
        visibility, half_angles = Visibility(points), camera.half_angles()

    def seen_by(keyframe: int) -> np.ndarray:
        return visibility.rows(poses[keyframes[keyframe]], half_angles) if seen is None else seen[keyframe]

    return Capture(
        scene=names.scene,
        building=names.building,
        camera=camera,
        frame_ids=recording.frame_ids,
        world_from_camera=poses,
        points=points,
        inv_dist_std=np.zeros(len(points), np.float32) if recording.inv_dist_std is None else recording.inv_dist_std,
        keyframes=keyframes,
        seen_by=seen_by,
        capture_from_world=np.linalg.inv(world_from_capture),
        notes=tuple(f"{names.scene}: {note}." for note in notes),
    )


def upright(
    world_from_camera: np.ndarray, cameras: list[np.ndarray], notes: list[str]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Poses (N, 4, 4) in a level world, and lenses, for images that are turned to stand upright."""
    if turns := quarter_turns(world_from_camera):
        notes.append(f"its images are turned {90 * turns}° clockwise to stand upright, and so are all views")
    for _ in range(turns):
        world_from_camera = world_from_camera @ SENSOR_FROM_UPRIGHT
        cameras = [turned_lens(camera, clockwise=True) for camera in cameras]
    return world_from_camera, cameras


def _scale(recording: Recording, reading: Reading) -> float:
    if reading.scale is None and recording.unscaled:
        side = np.ptp(recording.world_from_camera[:, :3, 3], axis=0).max()
        raise InputError(
            f"{recording.unscaled}. Give the metres in one of its units with --scale, which is 1 if they are metres; "
            f"its cameras lie up to {side:.3g} units apart along an axis"
        )
    return reading.scale or 1.0


def _keyframes(world_from_camera: np.ndarray) -> np.ndarray:
    """The first and last frame, and each at which the camera has moved or turned enough since the one before."""
    rotations, places = world_from_camera[:, :3, :3].reshape(-1, 9), world_from_camera[:, :3, 3].tolist()
    least_trace, chosen = 1 + 2 * math.cos(math.radians(KEYFRAME_DEGREES)), [0]
    for frame in range(1, len(places)):
        has_moved = math.dist(places[frame], places[chosen[-1]]) >= KEYFRAME_METRES
        if has_moved or rotations[frame] @ rotations[chosen[-1]] <= least_trace or frame == len(places) - 1:
            chosen.append(frame)
    return np.array(chosen)


def _require_in_range(points: np.ndarray, world_from_camera: np.ndarray) -> None:
    some, places = points[:: len(points) // 1000 + 1], world_from_camera[:: len(world_from_camera) // 500 + 1, :3, 3]
    gaps = np.linalg.norm(some[:, None] - places, axis=2).min(axis=1)
    if np.quantile(gaps, 0.1) > RANGE or np.median(gaps) < 0.1:
        raise InputError(
            f"its points typically lie {np.median(gaps):.3g} m from the nearest camera, which is not like a room. "
            "Is --scale right, and are both in one world?"
        )


def _up(told: tuple[float, ...] | None, poses: np.ndarray, points: np.ndarray, notes: list[str]) -> np.ndarray:
    """A unit vector. What is found is rounded as it is printed, so that --up repeats it."""
    up = np.array(told) if told else find_up(poses, points).round(4)
    if not told:
        notes.append(f"the cameras and surfaces show that up is {as_direction(up)}; --up overrides that")
    if not (length := np.linalg.norm(up)) > 0:
        raise InputError("its direction of gravity is missing; give --up")
    return up / length
