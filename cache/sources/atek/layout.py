"""The names that ATEK gives to shards, snippets and their members."""

import re

RGB = "camera-rgb"
SLAM_LEFT = "camera-slam-left"
SLAM_RIGHT = "camera-slam-right"
FISHEYE624 = "CameraModelType.FISHEYE624"

FRAME_NS = 100_000_000
SNIPPET_FRAMES = 20
SNIPPET_STRIDE = 10
SHARD_SNIPPETS = 8

SCENE = "sequence_name.txt"
BUILDING = "building_name.txt"  # Ours. ATEK writes none, as each of ASE's scenes is another building.
POSES = "mtd#ts_world_device.pth"
GRAVITY = "mtd#gravity_in_world.pth"
POINTS = "msdpd#points_world+stacked.pth"
POINT_LENGTHS = "msdpd#points_world_lengths.pth"
DIST_STD = "msdpd#points_dist_std+stacked.pth"
INV_DIST_STD = "msdpd#points_inv_dist_std+stacked.pth"
BOUNDS = ("msdpd#points_volumn_min.pth", "msdpd#points_volumn_max.pth")
BOX_NAMES = "gt_data.json"

# A category's id is its position. ATEK's list goes on; what is not named here is written as "other".
CATEGORIES = (
    *("other", "chair", "lamp", "picture", "sofa", "table", "bed", "pillow", "window", "cabinet", "mirror"),
    *("floormat", "shelves", "plant", "dresser", "vase", "container"),
)


def camera_member(label: str, name: str) -> str:
    return f"mfcd#{label}+{name}"


def image_member(label: str, frame: int) -> str:
    return camera_member(label, f"images_{frame}.jpeg")


def box_member(time: int | str, label: str, name: str) -> str:
    return f"gt_data#efm_gt+{time}+{label}+{name}.pth"


def snippet_key(scene: str, number: int) -> str:
    return f"AriaSyntheticEnvironment_{scene}_AtekDataSample_{number:06d}"


def short_key(key: str) -> str:
    """Without the words that all of ASE's keys share."""
    return re.sub(r"\AAriaSyntheticEnvironment_(.+)_AtekDataSample_0*(?=\d)", r"\1, snippet ", key)


def shard_name(number: int) -> str:
    return f"shards-{number:04d}.tar"
