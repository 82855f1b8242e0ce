"""The oracle on a user's own mesh, points and cameras."""

import numpy as np

from pipeline.cache.meshes.loading import Z_UP_FROM, load_points
from pipeline.cache.sources.nerfstudio import OTHER_AXES
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, views_by_camera
from pipeline.models.geometry.poses import invert, rigid
from pipeline.models.oracle.elements import Region
from pipeline.models.oracle.oracle import Oracle, Scores
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.observe.reading import naming, read_views
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.surfaces import oracle_for
from pipeline.stages.wording import left_out_note


def score_files(
    mesh: str,
    points: str,
    cameras: str,
    settings: LabelSettings,
    device: str = "auto",
    applied_transform: str | None = None,
    feedback: Feedback = SILENT,
) -> Scores:
    """Scores in the order of the file's frames. Of `settings`, the mesh's, the target's box and the oracle's apply."""
    views, cloud = read_views(cameras, applied_transform), load_points(points)
    by_camera = views_by_camera(views.cameras)
    oracle = oracle_for(mesh, settings, device)
    if oracle.left_out:
        feedback.say(left_out_note(mesh, oracle.left_out))
    with naming(f"{mesh} and {points}"):
        region = settings.target.box and Region.between(*settings.target.box)
        reconstruction = oracle.begin(cloud[np.isfinite(cloud).all(axis=1)], region)
        if settings.check_alignment:
            reconstruction.require_alignment(settings.mesh_up, settings.mesh_scale)
    with naming(cameras):
        parts = [reconstruction.score(views.world_from_camera[chosen], camera) for camera, chosen in by_camera.items()]
        if not any(part.valid_pixels.any() for part in parts):
            raise InputError(f"no view sees {mesh}: {_why_blind(oracle, views.world_from_camera, by_camera)}")
        if settings.check_alignment and np.median(views.world_from_camera[:, 2, 1]) > 0.7:
            raise InputError(
                "its cameras are upside down, as poses in OpenCV's axes would be: negate the second and third column "
                "of each matrix. --no-check-alignment takes them as they are"
            )
    order = np.argsort(np.concatenate(list(by_camera.values())))
    joined = dict(vars(parts[0]))
    for name in [name for name, value in joined.items() if np.ndim(value)]:
        joined[name] = np.concatenate([vars(part)[name] for part in parts])[order]
    return Scores(**joined)


def _why_blind(oracle: Oracle, poses: np.ndarray, by_camera: dict[Camera, list[int]]) -> str:
    def would_see(other_poses: np.ndarray, far: float = oracle.far) -> bool:
        some = ((other_poses[chosen[:8]], camera) for camera, chosen in by_camera.items())
        return any(oracle.index.render(views, camera, far=far)[0].any() for views, camera in some)

    readings = {
        "they had OpenCV's axes (negate the second and third column of each matrix)": poses @ OTHER_AXES,
        "they were world-to-camera (invert each matrix)": invert(poses @ OTHER_AXES) @ OTHER_AXES,
        "their world had y up": rigid(Z_UP_FROM["y"], [0, 0, 0]) @ poses,
        "their positions were in centimetres": rigid(poses[:, :3, :3], poses[:, :3, 3] / 100),
    }
    causes = [cause for cause, other_poses in readings.items() if would_see(other_poses)]
    if would_see(poses, far=np.inf):
        causes.append(f"it were not beyond their range of {oracle.far} m")
    distance = oracle.index.distance(poses[:, :3, 3]).min()
    hint = f"They would if {', or if '.join(causes)}" if causes else "Are they in the mesh's world?"
    return f"the nearest stands {distance:.2f} m from it. {hint}"
