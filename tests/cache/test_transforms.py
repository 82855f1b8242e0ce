import json

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.errors import DataError
from pipeline.cache.sources.nerfstudio import read_transforms, write_transforms
from pipeline.models.geometry.cameras import OpenCV, OpenCVFisheye, Pinhole
from pipeline.models.geometry.poses import look
from pipeline.models.simulator.aria import RGB_LENS
from pipeline.stages.observe.reading import read_shard, read_views
from tests.support.caches import pipeline

# At (1, 2, 3), looking along world +x with z up: the columns are right, up and backward.
MATRIX = [[0, 0, -1, 1], [-1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1]]
SHARED = {"w": 40, "h": 30, "fl_x": 21.0, "fl_y": 23.0, "cx": 19.0, "cy": 16.0}
PINHOLE = Pinhole(40, 30, 21, 23, 18, 14)
LENSES = [
    OpenCV(40, 30, 21, 23, 18, 14, (0.1, -0.02, 0.003, -0.004, 0.005)),
    OpenCV(40, 30, 21, 23, 18, 14, (0.1, -0.02, 0.003, -0.004, 0.005, 0.06, 0.007, 0.008)),
    OpenCVFisheye(40, 30, 21, 23, 18, 14, (-0.03, 0.004, -0.002, 0.0003)),
]


def read(tmp_path, shared=SHARED, frames=({},), encoding="utf-8"):
    document = shared | {"frames": [{"transform_matrix": MATRIX} | frame for frame in frames]}
    (tmp_path / "t.json").write_text(json.dumps(document, indent=1), encoding=encoding, newline="\r\n")
    return read_views(str(tmp_path / "t.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_axes_and_pixel_centres_become_ours(tmp_path, encoding):
    poses, cameras = read(tmp_path, encoding=encoding)
    np.testing.assert_allclose(poses, [look([1, 2, 3], 0)], atol=1e-12)
    assert cameras[0].tolist() == [40, 30, 21, 23, 18.5, 15.5]


def test_a_frames_own_intrinsics_win(tmp_path):
    cameras = read(tmp_path, SHARED | {"k1": 0.0}, [{"fl_x": 50, "w": 80.0}, {"cx": None}]).cameras
    assert [camera.tolist() for camera in cameras] == [[80, 30, 50, 23, 18.5, 15.5], [40, 30, 21, 23, 18.5, 15.5]]


def test_blenders_form_takes_the_size_from_the_image(tmp_path):
    Image.new("L", (64, 48)).save(tmp_path / "r_0.png")
    cameras = read(tmp_path, {"camera_angle_x": np.pi / 2}, [{"file_path": ".\\r_0"}]).cameras
    np.testing.assert_allclose(cameras[0], [64, 48, 32, 32, 31.5, 23.5])


def test_rounded_rotations_become_exact(tmp_path):
    rotation = read(tmp_path, frames=[{"transform_matrix": look([0, 0, 0], 1, 0.3)[:3].round(3).tolist()}])[0][
        0, :3, :3
    ]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("camera", [PINHOLE, RGB_LENS, *LENSES])
def test_what_is_written_is_read_back(tmp_path, camera):
    poses = look([[1, 2, 3], [4, 5, 6]], [0.3, 2], -0.2, 0.1)
    write_transforms(tmp_path / "t.json", poses, camera.to_array())
    views = read_transforms(tmp_path / "t.json")
    np.testing.assert_array_equal(views.world_from_camera, poses)
    np.testing.assert_allclose(views.cameras, [camera.to_array()] * 2)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"k4": 0.1}, 'OPENCV has no "k4"'),
        ({"camera_model": "OPENCV_FISHEYE", "p1": 0.1}, 'has no "p1"'),
        ({"distortion_params": [0, 0, 0.1, 0]}, "must be 6 finite"),
        ({"camera_model": "EQUIRECTANGULAR"}, "not supported"),
        ({"w": 40.5}, "whole numbers"),
        ({"fl_x": "wide"}, '"fl_x" must be a finite number'),
        ({"fl_y": -1}, "positive focal length"),
        ({"transform_matrix": None}, "4 x 4"),
        ({"transform_matrix": np.transpose(MATRIX).tolist()}, "transposed"),
        ({"transform_matrix": np.diag([2, 1, 1, 1]).tolist()}, "not rigid"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "not rigid"),
    ],
)
def test_a_bad_frame_is_named_with_the_cause(tmp_path, frame, cause):
    with pytest.raises(DataError, match=rf"t\.json: frame(s\[1\]| 1:) .*{cause}"):
        read(tmp_path, frames=[{}, frame])


def test_what_is_missing_is_named(tmp_path):
    cases = [
        ({"fl_x": 9}, '"w" and "h"'),
        ({"w": 4, "h": 4, "fl_y": 3}, "fl_x"),
        ({"w": 4, "h": 4, "camera_angle_x": 90}, "radians"),
    ]
    for shared, cause in cases:
        with pytest.raises(DataError, match=cause):
            read(tmp_path, shared)
    with pytest.raises(DataError, match='needs "frames"'):
        read(tmp_path, frames=[])


@pytest.mark.parametrize(
    ("values", "distortion"),
    [
        ({"k1": 1, "k2": 2, "k3": 3, "p1": 4, "p2": 5}, [1, 2, 4, 5, 3, 0, 0, 0]),
        ({"distortion_params": [1, 2, 3, 0, 4, 5]}, [1, 2, 4, 5, 3, 0, 0, 0]),
        ({"is_fisheye": True, "k1": 1, "k2": 2, "k3": 3, "k4": 4, "p1": 0, "p2": 0}, [1, 2, 3, 4]),
        ({"camera_model": "OPENCV_FISHEYE"}, [0, 0, 0, 0]),
    ],
)
def test_coefficients_take_opencvs_order(tmp_path, values, distortion):
    assert read(tmp_path, SHARED | values).cameras[0][6:].tolist() == distortion


def test_views_with_several_cameras_are_written_with_their_own(tmp_path):
    cameras = [PINHOLE.to_array(), LENSES[2].to_array()]
    write_transforms(tmp_path / "t.json", look([[1, 2, 3], [4, 5, 6]], 0.3), *cameras)
    assert [x.tolist() for x in read_transforms(tmp_path / "t.json").cameras] == [x.tolist() for x in cameras]


def test_cameras_and_shards_that_other_programs_write(shared_data):
    folder = shared_data / "inputs"
    expected = json.loads((folder / "expected.json").read_text())
    score = "score", "--mesh", folder / "camera_scene.obj", "--points", folder / "camera_points.xyz", "--json"
    for name in (name for name, entry in expected.items() if entry["type"] == "cameras"):
        asked = (*score, "--cameras", folder / name)
        if name == "cam_applied.json":
            assert "--applied-transform undo" in pipeline(*asked, status=1)
            asked += "--applied-transform", "undo"
        if expected[name]["must"] == "refuse":
            assert f"{name}: no view sees" in (said := pipeline(*asked, status=1)) and "OpenCV's axes" in said
        else:
            assert json.loads(pipeline(*asked))["valid_pixels"] == expected[name]["valid_pixels"], name
    assert len(list(read_shard(folder / "shard_dotted_key.tar.gz"))) == expected["shard_dotted_key.tar.gz"]["snippets"]
