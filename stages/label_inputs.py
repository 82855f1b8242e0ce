"""What labelling takes from a snippet without the mesh: the cloud, the camera, the poses and the target."""

import numpy as np

from cache.atek_layout import FISHEYE624
from cache.records import Sample, Snippet
from models.cameras import Camera, Fisheye624
from models.cloud import Cloud, merge_points
from models.errors import InputError
from models.oracle.elements import Region
from models.poses import upright
from stages.label_settings import CameraSettings, LabelSettings, TargetSettings


def observe(snippet: Snippet, settings: LabelSettings, cloud: Cloud | None = None, views_so_far: int = 1) -> Sample:
    """The arrays of a sample that need no mesh. The cloud is the snippet's own unless one is given."""
    cloud = cloud or merge_points(snippet.points, snippet.inv_dist_std)
    if not len(cloud.points):
        raise InputError("it has no semidense points")
    trajectory = upright(snippet.world_from_sensor)
    if not -len(trajectory) <= settings.reference_frame < len(trajectory):
        raise InputError(f"reference_frame is {settings.reference_frame}, but it has {len(trajectory)} frames")
    return {
        "points": cloud.points,
        "obs_count": cloud.obs_count,
        "inv_dist_std": cloud.inv_dist_std,
        "trajectory": trajectory,
        "world_from_reference": trajectory[settings.reference_frame],
        "camera": candidate_camera(snippet, settings.camera).to_array(),
        "views_so_far": np.array(views_so_far, np.int32),
    }


def candidate_camera(snippet: Snippet, settings: CameraSettings) -> Camera:
    rgb = snippet.rgb
    if rgb.model != FISHEYE624:
        raise InputError(f"its RGB camera is a {rgb.model}, and only {FISHEYE624} is supported")
    lens = Fisheye624(rgb.width, rgb.height, tuple(rgb.params), rgb.valid_radius).upright().scaled(settings.scale)
    return lens if settings.model == "fisheye" else lens.pinhole()


def find_target(
    snippet: Snippet, settings: TargetSettings, position: np.ndarray
) -> tuple[np.ndarray | None, Region | None]:
    """The point (3,) to look at and the region to score in, as seen from `position`; None for what is not set."""
    if settings.box is not None:
        box = Region.between(*settings.box)
    elif settings.object is not None:
        wanted = str(settings.object)
        matches = [box for box in snippet.boxes if wanted in ("any", box.category, str(box.instance_id))]
        if not matches:
            seen = ", ".join(sorted({box.category for box in snippet.boxes})) or "no object"
            raise InputError(f"it does not see the target object {wanted!r}; it sees {seen}")
        nearest = min(
            matches, key=lambda box: (np.linalg.norm(box.world_from_object[:3, 3] - position), box.instance_id)
        )
        box = Region(nearest.world_from_object, nearest.size)
    else:
        return (None if settings.point is None else np.array(settings.point)), None
    region = Region(box.world_from_box, box.size + 2 * settings.margin) if settings.restrict else None
    return box.world_from_box[:3, 3], region
