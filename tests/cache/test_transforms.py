import json

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.errors import DataError
from pipeline.cache.sources.nerfstudio import read_transforms, write_transforms
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import look
from pipeline.models.simulator.aria import RGB_LENS
from pipeline.stages.observe.reading import read_views

# At (1, 2, 3), looking along world +x with z up: the columns are right, up and backward.
MATRIX = [[0, 0, -1, 1], [-1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1]]
SHARED = {"w": 40, "h": 30, "fl_x": 21.0, "fl_y": 23.0, "cx": 19.0, "cy": 16.0}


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


@pytest.mark.parametrize("camera", [Pinhole(40, 30, 21, 23, 18, 14), RGB_LENS])
def test_what_is_written_is_read_back(tmp_path, camera):
    poses = look([[1, 2, 3], [4, 5, 6]], [0.3, 2], -0.2, 0.1)
    write_transforms(tmp_path / "t.json", poses, camera.to_array())
    views = read_transforms(tmp_path / "t.json")
    np.testing.assert_array_equal(views.world_from_camera, poses)
    np.testing.assert_allclose(views.cameras, [camera.to_array()] * 2)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"k1": 0.1}, "distortion"),
        ({"distortion_params": [0, 0, 0.1, 0]}, "distortion"),
        ({"camera_model": "OPENCV_FISHEYE"}, "not supported"),
        ({"w": 40.5}, "whole numbers"),
        ({"fl_x": "wide"}, '"fl_x" must be a finite number'),
        ({"fl_y": -1}, "positive focal length"),
        ({"transform_matrix": None}, "4 x 4"),
        ({"transform_matrix": np.transpose(MATRIX).tolist()}, "transposed"),
        ({"transform_matrix": np.diag([2, 2, 2, 1]).tolist()}, "not rigid"),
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
