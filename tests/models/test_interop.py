"""The converters' arithmetic, against numbers that the real packages gave, and the packages themselves if present."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pipeline import Fisheye624, OpenCV, OpenCVFisheye, Pinhole, from_efm3d, from_pytorch3d, to_efm3d, to_pytorch3d
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.interop import efm3d, pytorch3d
from pipeline.stages.observe import efm3d as turning

POSES = look([[0.3, -1.2, 1.5], [0.1, -0.9, 1.1]], [0.4, 0.7], [-0.2, 0.1], [0.15, -0.3])
POINTS = transform(POSES[0], np.random.default_rng(0).uniform([-3, -3, 1.5], [3, 3, 4], (300, 3)))
WIDE, TALL = Pinhole(16, 10, 11.0, 9.0, 8.25, 3.5), Pinhole(9, 14, 8.0, 10.0, 3.2, 7.4)
COEFFICIENTS = (0.4, -0.5, 0.1, 0.05, -0.02, 0.003, 0.01, -0.02, 0.015, -0.004, 0.007, 0.002)
FISHEYE = Fisheye624(240, 200, (101.5, 121.6, 96.3, *COEFFICIENTS), 110.0)
KB3 = OpenCVFisheye(240, 200, 101.5, 97.0, 121.6, 96.3, (0.04, -0.01, 0.003, 0.001))
OPENCV = OpenCV(240, 200, 101.5, 97.0, 121.6, 96.3, (0.1,))

# A camera at (1, 2, 3) that looks along x, and its R and T from PyTorch3D's look_at_view_transform.
ALONG_X = look([[1, 2, 3]], 0.0)
ALONG_X_R, ALONG_X_T = np.array([[[0.0, 0, 1], [1, 0, 0], [0, 1, 0]]]), np.array([[-2.0, -3, -1]])
# WIDE's projection, from its cameras_from_opencv_projection.
WIDE_NDC = np.array([[[2.2, 0, -0.15, 0], [0, 1.8, 0.2, 0], [0, 0, 0, 1], [0, 0, 1, 0]]])
# From efm3d's CameraTW.from_surreal.
FISHEYE_TW = efm3d.Calibration(*map(np.array, ([240, 200], [101.5, 101.5], [121.6, 96.3], [110, 110], COEFFICIENTS)))


@pytest.fixture
def renderer():
    return pytest.importorskip("pytorch3d.renderer")


@pytest.fixture
def aria():
    return pytest.importorskip("efm3d.aria")


def tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def projected(poses, camera):
    return camera.project(transform(invert(poses), POINTS))


def assert_same_camera(found, expected):
    assert type(found) is type(expected)
    assert_allclose(found.to_array(), expected.to_array(), rtol=1e-5, atol=1e-6)


def assert_same_pixels(found, poses, camera):
    pixels, seen = projected(poses, camera)
    assert seen.sum() > 20
    assert_allclose(np.asarray(found)[seen], pixels[seen], atol=1e-3)


def test_pytorch3d_extrinsics():
    rotations, translations = pytorch3d.extrinsics_of(ALONG_X)
    assert_allclose(rotations, ALONG_X_R, atol=1e-12)
    assert_allclose(translations, ALONG_X_T)
    assert_allclose(pytorch3d.poses_from(ALONG_X_R, ALONG_X_T), ALONG_X, atol=1e-12)


def test_pytorch3d_intrinsics():
    assert_allclose(pytorch3d.intrinsics_of(WIDE), [[2.2, 1.8], [-0.15, 0.2]])
    assert_same_camera(pytorch3d.pinhole_from(WIDE_NDC, height=10, width=16), WIDE)
    assert_allclose(pytorch3d.intrinsics_of(TALL), np.array([[8, 10], [0.8, -0.9]]) / 4.5)


def test_projections_that_are_no_single_pinhole_are_refused():
    zoomed, skewed = WIDE_NDC.copy(), WIDE_NDC.copy()
    zoomed[0, 0, 0], skewed[0, 0, 1] = 2.21, 0.1
    cases = {"0 and 2 .* differ": [*WIDE_NDC, *WIDE_NDC, *zoomed], "skew": skewed, "finite": WIDE_NDC * np.nan}
    for cause, matrices in cases.items():
        with pytest.raises(InputError, match=cause):
            pytorch3d.pinhole_from(np.array(matrices), 10, 16)


@pytest.mark.parametrize("size", [None, 0, (10.5, 16), (1, 2, 3), "big", (np.inf, 4), [[10, 16], [10, 17]]])
def test_bad_image_sizes_are_refused(size):
    with pytest.raises(InputError, match=r"image.size"):
        pytorch3d.height_and_width(size)


@pytest.mark.parametrize("convert", [to_pytorch3d, to_efm3d, lambda *given: to_efm3d(*given, on_its_side=True)])
@pytest.mark.parametrize(
    ("poses", "camera", "cause"),
    [
        (POSES[:, :3], WIDE, "shape"),
        (POSES[:0], WIDE, "one or more"),
        (POSES.swapaxes(1, 2), WIDE, "transposed"),
        (POSES * [-1, 1, 1, 1], WIDE, "mirrors"),
        (POSES, WIDE.to_array(), "camera_from_array"),
        (POSES, OPENCV, r"camera\.pinhole\(\)"),
    ],
)
def test_bad_input_is_refused(convert, poses, camera, cause):
    with pytest.raises(InputError, match=cause):
        convert(poses, camera)


def test_pytorch3d_gets_no_fisheye_and_no_unknown_device():
    with pytest.raises(InputError, match=r"camera\.pinhole\(\)"):
        to_pytorch3d(POSES, FISHEYE)
    with pytest.raises(InputError, match="device 'gpu'"):
        to_pytorch3d(POSES, WIDE, device="gpu")


@pytest.mark.parametrize(
    ("module", "convert"),
    [
        ("pytorch3d.renderer", to_pytorch3d),
        ("pytorch3d.renderer", from_pytorch3d),
        ("efm3d.aria", to_efm3d),
        ("efm3d.aria", from_efm3d),
    ],
)
def test_a_missing_package_is_named(monkeypatch, module, convert):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"needs {module.split('.')[0]}.*github"):
        convert(POSES, WIDE)


def test_efm3d_calibrations():
    assert_allclose(np.concatenate(efm3d.calibration_of(FISHEYE)), np.concatenate(FISHEYE_TW))
    for camera in (WIDE, FISHEYE, KB3):
        assert efm3d.camera_from(efm3d.calibration_of(camera)) == camera
    round_kb3 = efm3d.camera_from(FISHEYE_TW._replace(dist=np.array(KB3.distortion)))
    assert round_kb3 == replace(FISHEYE, params=(*FISHEYE.params[:3], *KB3.distortion, *[0] * 8))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"f": [101.5, 90]}, "one focal length"),
        ({"valid_radius": [110, 90]}, "one valid radius"),
        ({"valid_radius": [0, 0]}, "positive"),
        ({"size": [240.5, 200]}, "whole pixels"),
        ({"dist": []}, "hides part of the image"),
    ],
)
def test_calibrations_that_we_cannot_hold_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        efm3d.camera_from(FISHEYE_TW._replace(**{name: np.array(values) for name, values in change.items()}))


def test_efm3d_batches_must_agree():
    lenses = efm3d.calibration_of(WIDE), efm3d.calibration_of(TALL)
    with pytest.raises(InputError, match="differ in their lenses"):
        efm3d.camera_from(efm3d.Calibration(*map(np.stack, zip(*lenses, strict=True))))
    with pytest.raises(InputError, match="does not fit"):
        efm3d.poses_from(POSES, POSES[[0, 1, 0]])


def test_the_camera_is_placed_on_its_rig():
    camera_from_rig = np.array([[0, 0, -1, 0.1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    expected = [[[-1, 0, 0, 1.1], [0, 0, -1, 2], [0, -1, 0, 3], [0, 0, 0, 1]]]
    assert_allclose(efm3d.poses_from(ALONG_X, camera_from_rig), expected, atol=1e-12)


def test_a_sensor_on_its_side_is_turned_clockwise_and_back(monkeypatch):
    for name in ("to_wrappers", "from_wrappers"):
        monkeypatch.setattr(turning, name, lambda poses, camera: (poses, camera))
    upright = from_efm3d(POSES, FISHEYE, on_its_side=True)
    u, v = np.moveaxis(projected(POSES, FISHEYE)[0], -1, 0)
    assert_same_pixels(np.stack([FISHEYE.height - 1 - v, u], axis=-1), *upright)
    poses, camera = to_efm3d(*upright, on_its_side=True)
    assert_allclose(poses, POSES)
    assert_same_camera(camera, FISHEYE)


def test_pytorch3d_gives_the_pinned_numbers(renderer):
    rotations, translations = renderer.look_at_view_transform(eye=[[1, 2, 3]], at=[[2, 2, 3]], up=[[0, 0, 1]])
    assert_allclose(rotations, ALONG_X_R)
    assert_allclose(translations, ALONG_X_T)
    matrix = tensor([[[WIDE.fx, 0, WIDE.cx + 0.5], [0, WIDE.fy, WIDE.cy + 0.5], [0, 0, 1]]])
    from_opencv = pytest.importorskip("pytorch3d.utils").cameras_from_opencv_projection
    cameras = from_opencv(torch.eye(3)[None], torch.zeros(1, 3), matrix, tensor([[10, 16]]))
    assert_allclose(cameras.get_projection_transform().get_matrix().mT, WIDE_NDC, atol=1e-6)


@pytest.mark.parametrize("camera", [WIDE, TALL])
def test_pytorch3d_projects_to_our_pixels_and_converts_back(renderer, camera):
    cameras = to_pytorch3d(POSES, camera)
    assert_same_pixels(cameras.transform_points_screen(tensor(POINTS))[..., :2] - 0.5, POSES, camera)
    poses, found = from_pytorch3d(cameras)
    assert_allclose(poses, POSES, atol=1e-6)
    assert_same_camera(found, camera)
    assert_same_camera(from_pytorch3d(cameras[1], (2 * camera.height, 2 * camera.width))[1], camera.scaled(2))
    assert len(to_pytorch3d(tensor(POSES[0]).requires_grad_(), camera)) == 1


def assert_renders_as_ours(renderer, cameras, poses, camera):
    """The depths of a tilted triangle, which change along both axes of the image."""
    from pytorch3d.structures import Meshes

    corners = transform(poses[0], np.array([[-9.0, -9, 1], [9, -9, 5], [0, 30, 12]]))
    mesh = Meshes([tensor(corners)], [torch.tensor([[0, 1, 2]])])
    settings = renderer.RasterizationSettings(image_size=(camera.height, camera.width), z_clip_value=0.01)
    depth = renderer.MeshRasterizer(cameras, settings)(mesh).zbuf[0, ..., 0].numpy()
    normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    points = transform(poses[0], (camera.rays() * depth[..., None])[depth > 0])
    assert (depth > 0).mean() > 0.8
    assert_allclose((points - corners[0]) @ normal / np.linalg.norm(normal), 0, atol=1e-4)


@pytest.mark.parametrize("camera", [WIDE, TALL])
def test_pytorch3d_rasterises_our_depths(renderer, camera):
    assert_renders_as_ours(renderer, to_pytorch3d(POSES[:1], camera), POSES, camera)


SCREEN = {"focal_length": ((11.0, 9.0),), "principal_point": ((8.75, 4.0),), "in_ndc": False}


@pytest.mark.parametrize(
    ("kind", "lens", "size"),
    [
        ("PerspectiveCameras", {"focal_length": 1.7, "principal_point": ((0.2, -0.1),)}, (14, 9)),
        ("PerspectiveCameras", {"K": tensor(WIDE_NDC)}, 12),
        ("PerspectiveCameras", SCREEN | {"image_size": ((10, 16),)}, None),
        ("PerspectiveCameras", SCREEN | {"image_size": ((10, 16),)}, (7, 9)),
        ("FoVPerspectiveCameras", {"fov": 50, "aspect_ratio": 1.3}, (10, 16)),
        ("FoVPerspectiveCameras", {"fov": 0.9, "degrees": False}, (14, 9)),
    ],
)
def test_pytorch3d_cameras_become_ours(renderer, kind, lens, size):
    rotations, translations = renderer.look_at_view_transform(2.5, 20, 50, at=((0.2, 0.1, -0.3),))
    cameras = getattr(renderer, kind)(R=rotations, T=translations, **lens)
    assert_renders_as_ours(renderer, cameras, *from_pytorch3d(cameras, size))


def test_screen_space_takes_the_given_size_if_it_has_none(renderer):
    assert_same_camera(from_pytorch3d(renderer.PerspectiveCameras(**SCREEN), (10, 16))[1], WIDE)


def test_other_pytorch3d_cameras_are_refused(renderer):
    with pytest.raises(InputError, match="not FoVOrthographicCameras"):
        from_pytorch3d(renderer.FoVOrthographicCameras(), 8)
    with pytest.raises(InputError, match="differ in their lenses"):
        from_pytorch3d(renderer.FoVPerspectiveCameras(fov=[50.0, 60.0]), 8)
    with pytest.raises(InputError, match="no image size"):
        from_pytorch3d(renderer.FoVPerspectiveCameras())


def efm3d_pixels(pose, camera):
    in_camera = (camera.T_camera_rig @ pose.inverse()).transform(tensor([POINTS] * len(POSES)))
    return camera.project(in_camera)


@pytest.mark.parametrize("camera", [WIDE, FISHEYE, replace(FISHEYE, valid_radius=500), KB3])
def test_efm3d_projects_to_our_pixels(aria, camera):
    pixels, seen = efm3d_pixels(*to_efm3d(POSES, camera))
    assert_same_pixels(pixels, POSES, camera)
    assert (seen.numpy() == projected(POSES, camera)[1]).all()


@pytest.mark.parametrize("poses", [POSES[0], POSES[:1], POSES, POSES[None], POSES[:, None]])
@pytest.mark.parametrize("camera", [WIDE, FISHEYE, KB3])
@pytest.mark.parametrize("on_its_side", [False, True])
def test_efm3d_round_trips(aria, poses, camera, on_its_side):
    pose, lenses = to_efm3d(poses, camera, on_its_side=on_its_side)
    assert pose.shape[:-1] == lenses.shape[:-1] == poses.shape[:-2]
    found_poses, found = from_efm3d(pose, lenses, on_its_side=on_its_side)
    assert_allclose(found_poses, poses, atol=1e-6, strict=True)
    assert_same_camera(found, camera)


def test_efm3d_cameras_on_a_rig_become_ours(aria):
    camera_from_rig = invert(POSES[0]) @ POSES[1]
    pose, on_rig = aria.PoseTW.from_matrix(tensor(POSES)), aria.PoseTW.from_matrix(tensor(camera_from_rig))
    lens = aria.CameraTW.from_surreal(
        240, 200, "Fisheye624", tensor(FISHEYE.params), valid_radius=110.0, T_camera_rig=on_rig
    )
    for name, expected in FISHEYE_TW._asdict().items():
        assert_allclose(getattr(lens, name), expected, rtol=1e-6)
    pixels, seen = efm3d_pixels(pose, lens)
    assert_same_pixels(pixels, *from_efm3d(pose, lens))
    assert (seen.numpy() == projected(*from_efm3d(pose, lens))[1]).all()
    turned = torch.stack([199 - pixels[..., 1], pixels[..., 0]], dim=-1)
    assert_same_pixels(turned, *from_efm3d(pose, lens, on_its_side=True))
    with pytest.raises(InputError, match="expected a PoseTW and a CameraTW"):
        from_efm3d(lens, pose)


def test_efm3d_pinholes_and_kb3_become_ours(aria):
    pose = aria.PoseTW.from_matrix(tensor(POSES))
    pinhole = aria.CameraTW.from_surreal(16, 10, "Pinhole", tensor(WIDE.to_array()[2:]))
    assert_same_camera(from_efm3d(pose, pinhole)[1], WIDE)
    kb3 = aria.CameraTW.from_surreal(240, 200, "KB3", tensor(KB3.to_array()[2:]), valid_radius=100.0)
    with pytest.raises(InputError, match="set_valid_radius"):
        from_efm3d(pose, kb3)
    kb3.set_valid_radius(99999.0)
    assert_same_camera(from_efm3d(pose, kb3)[1], KB3)


@pytest.mark.parametrize(("place", "module"), [(0, "pytorch3d.renderer"), (1, "efm3d.aria")])
def test_the_documented_examples_run(place, module):
    pytest.importorskip(module)
    page = (Path(__file__).parents[2] / "docs/extending/libraries.md").read_text(encoding="utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[place], names)
    assert_allclose(names["world_from_camera"], look([[0, 0, 1.5]], np.pi / 2), atol=1e-6)
    if "pixels" in names:
        assert_allclose(names["pixels"], [[99.5, 79.5]], atol=1e-4)
