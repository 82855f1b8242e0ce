"""One walk, written in each format of captures."""

import gzip
import json
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from pipeline import Pinhole, find_shards, load_mesh, read_shard
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, Mesh
from pipeline.models.geometry.poses import invert, moved, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.aria import DEVICE_FROM_RGB, RGB_LENS
from tests.support.caches import pipeline

CAMERA = Pinhole(160, 120, 110, 115, 81, 58)


@dataclass(frozen=True)
class Walk:
    """`seen` has each frame's rows of `points`, which lie on the `mesh`."""

    mesh: Mesh
    poses: np.ndarray
    points: np.ndarray
    seen: list
    camera: object = CAMERA

    @classmethod
    def simulated(cls, folder, snippets=3, seed=0):
        """The poses are the simulator's. Every fourth frame gives points, which the next three see too."""
        pipeline("synth", "--out", folder, "--scenes", 1, "--snippets", snippets, "--seed", seed)
        walked = (snippet for shard in find_shards(folder) for snippet in read_shard(shard))
        frames = {frame: pose for x in walked for frame, pose in zip(x.frame_ids, x.world_from_camera, strict=True)}
        mesh, poses = load_mesh(next(folder.glob("*/*.ply"))), np.array(list(frames.values()))
        poses[:, :3, :3] = Rotation.from_matrix(poses[:, :3, :3]).as_matrix()  # Shards round them to float32.
        coarse = CAMERA.scaled(0.25)
        depths = MeshIndex(mesh.vertices, mesh.faces).render(poses[::4], coarse)[0]
        parts = [
            transform(pose, (coarse.rays() * z[..., None])[z > 0]) for pose, z in zip(poses[::4], depths, strict=True)
        ]
        starts = np.cumsum([0, *map(len, parts)])
        seen = [np.arange(starts[frame // 4], starts[frame // 4 + 1]) for frame in range(len(poses))]
        return cls(mesh, poses, np.concatenate(parts), seen)

    def moved(self, own_from_world):
        mesh = Mesh(transform(own_from_world, self.mesh.vertices), self.mesh.faces)
        poses, points = moved(own_from_world, self.poses), transform(own_from_world, self.points)
        return replace(self, mesh=mesh, poses=poses, points=points)

    def write_mesh(self, path):
        path.write_bytes(encode_ply(self.mesh))

    def write_depths(self, folder, name):
        index = MeshIndex(self.mesh.vertices, self.mesh.faces)
        for number, pose in enumerate(self.poses):
            depth = index.render(pose[None], self.camera)[0][0]
            Image.fromarray(np.rint(1000 * depth).astype(np.uint16)).save(
                folder / name.format(number), compress_level=1
            )

    @property
    def intrinsics(self):
        return np.array([[self.camera.fx, 0, self.camera.cx], [0, self.camera.fy, self.camera.cy], [0, 0, 1]])


def made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_scannet(walk, folder):
    walk.write_depths(made(folder / "depth"), "{}.png")
    for number, pose in enumerate(walk.poses):
        np.savetxt(made(folder / "pose") / f"{number}.txt", pose, fmt="%f")
    np.savetxt(
        made(folder / "intrinsic") / "intrinsic_depth.txt", np.pad(walk.intrinsics, (0, 1)) + np.diag([0, 0, 0, 1])
    )


def write_frames(walk, folder):
    walk.write_depths(made(folder / "seq-01"), "frame-{:06d}.depth.png")
    for number, pose in enumerate(walk.poses):
        np.savetxt(
            folder / "seq-01" / f"frame-{number:06d}.pose.txt", pose, fmt="%15.7e", delimiter="\t", newline="\t\r\n"
        )
    np.savetxt(folder / "camera-intrinsics.txt", walk.intrinsics)


def write_transforms_json(walk, folder, depth=False, **values):
    frames = [
        {"file_path": f"images/frame_{number}.png", "transform_matrix": (pose @ np.diag([1, -1, -1, 1])).tolist()}
        for number, pose in enumerate(walk.poses)
    ]
    if depth:
        walk.write_depths(made(folder / "depths"), "{}.png")
        frames = [frame | {"depth_file_path": f"depths/{number}.png"} for number, frame in enumerate(frames)]
    else:
        (made(folder) / "sparse_pc.ply").write_bytes(encode_ply(Mesh(walk.points, np.empty((0, 3), int))))
        values["ply_file_path"] = "sparse_pc.ply"
    width, height, fx, fy, cx, cy = walk.camera.to_array()[:6]
    lens = {"w": width, "h": height, "fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5}
    (folder / "transforms.json").write_text(json.dumps(lens | values | {"frames": frames[::-1]}))


def write_colmap_text(walk, folder):
    width, height, fx, fy, cx, cy = walk.camera.to_array()
    model, images = made(folder / "sparse" / "0"), []
    (model / "cameras.txt").write_text(
        f"# A list\n7 PINHOLE {width:.0f} {height:.0f} {fx} {fy} {cx + 0.5} {cy + 0.5}\n"
    )
    for number, pose in enumerate(invert(walk.poses)):
        values = " ".join(map(str, [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]))
        keypoints = " ".join(f"1 2 {3 * row}" for row in walk.seen[number])
        images.append(f"{number + 1} {values} 7 my photo {number}.jpg\n{keypoints} 1 2 -1\n")
    (model / "images.txt").write_text("# Two lines each\n" + "".join(images[::-1]))
    rows = np.c_[3 * np.arange(len(walk.points)), walk.points]
    np.savetxt(model / "points3D.txt", rows, fmt="%d %.8f %.8f %.8f 9 9 9 0.5 1 0", header="A list")


def write_with_pycolmap(walk, folder, binary):
    import pycolmap

    width, height, fx, fy, cx, cy = walk.camera.to_array()
    model, params = pycolmap.Reconstruction(), [fx, fy, cx + 0.5, cy + 0.5]
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(model="PINHOLE", width=int(width), height=int(height), params=params, camera_id=1)
    )
    tracks = [pycolmap.Track() for _ in walk.points]
    for number, pose in enumerate(invert(walk.poses)):
        keypoints = walk.camera.project(transform(pose, walk.points[walk.seen[number]]))[0] + 0.5
        image = pycolmap.Image(
            name=f"{number}.jpg", keypoints=keypoints, camera_id=1, image_id=len(walk.poses) - number
        )
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose[:3]))
        for place, row in enumerate(walk.seen[number]):
            tracks[row].add_element(image.image_id, place)
    for point, track in zip(walk.points, tracks, strict=True):
        model.add_point3D(point, track)
    (model.write_binary if binary else model.write_text)(str(made(folder / "sparse" / "0")))


def write_mps(walk, folder, new=True, observations=True):
    """Five poses for each frame, of which the others lie a metre off. Two more points are not confident."""
    folder = made(folder / ("slam" if new else "trajectory"))
    device = np.repeat(walk.poses @ invert(DEVICE_FROM_RGB @ SENSOR_FROM_UPRIGHT), 5, axis=0)[:-4]
    steps = np.arange(len(device))
    rows = np.c_[
        5_000_000 + 20_000 * steps,
        device[:, :3, 3] + (steps[:, None] % 5 > 0),
        Rotation.from_matrix(device[:, :3, :3]).as_quat(),
    ]
    titles = "graph_uid,tracking_timestamp_us,utc_timestamp_ns," + ",".join(
        [f"{name}_world_device" for name in ("tx", "ty", "tz", "qx", "qy", "qz", "qw")]
        + [f"{name}_{axis}_device" for name in ("device_linear_velocity", "angular_velocity") for axis in "xyz"]
        + ["gravity_x_world,gravity_y_world,gravity_z_world,quality_score"]
    )
    _table(folder / "closed_loop_trajectory.csv", titles, "g-1,%d,0" + ",%.9f" * 7 + ",0" * 8 + ",-9.81,1", rows)

    good = np.c_[3 * np.arange(len(walk.points)), walk.points, np.full((len(walk.points), 2), [0.001, 0.005])]
    rows = np.r_[[[1, 0, 0, 0, 0.006, 0.005], [2, 0, 0, 0, 0.001, 0.011]], good]
    titles = "uid,graph_uid,px_world,py_world,pz_world,inv_dist_std,dist_std"
    _table(folder / f"{'semidense' if new else 'global'}_points.csv.gz", titles, "%d,g-1" + ",%.6f" * 5, rows)
    if observations:
        rows = [(uid, 5_000_300 + 100_000 * n) for n, seen in enumerate(walk.seen) for uid in (1, *(3 * seen))]
        titles = "uid,frame_tracking_timestamp_us,camera_serial,u,v"
        _table(folder / "semidense_observations.csv.gz", titles, "%d,%d,0072,1.5,2.5", np.array(rows))

    x, y, z, w = Rotation.from_matrix(DEVICE_FROM_RGB[:3, :3]).as_quat().tolist()
    lens = RGB_LENS.scaled((1408 if new else 2880) / RGB_LENS.width)
    camera = {
        "Label": "camera-rgb",
        "SerialNumber": "0450",
        "Calibrated": True,
        "Projection": {"Name": "FisheyeRadTanThinPrism", "Params": list(lens.params)},
        "T_Device_Camera": {"Translation": DEVICE_FROM_RGB[:3, 3].tolist(), "UnitQuaternion": [w, [x, y, z]]},
    }
    line = {"tracking_timestamp_us": 5_000_000, "utc_timestamp_ns": 0, "ImuCalibrations": [] if new else "[]"}
    line |= (
        {"CameraCalibrations": [camera], "ImageSizes": [[1408, 1408]]} if new else {"CameraCalibrations": str([camera])}
    )
    (folder / "online_calibration.jsonl").write_text(json.dumps(line) + "\n")


def _table(path, titles, row_format, rows):
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        file.write(titles + "\n")
        file.writelines(row_format % tuple(row) + "\n" for row in rows)
