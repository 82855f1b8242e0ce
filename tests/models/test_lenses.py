import numpy as np
import pytest

from pipeline import OpenCV, OpenCVFisheye, Pinhole, camera_from_array
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, turned_lens
from pipeline.models.simulator.aria import RGB_LENS

LENSES = {
    "PINHOLE": Pinhole(64, 48, 40, 43, 30, 25),
    "FULL_OPENCV": OpenCV(64, 48, 40, 43, 30, 25, (0.12, -0.04, 0.01, -0.02, 0.01, 0.03, 0.002, 0.001)),
    "OPENCV_FISHEYE": OpenCVFisheye(64, 48, 28, 30, 30, 25, (-0.03, 0.004, -0.002, 0.0003)),
}
POINTS = np.random.default_rng(0).uniform([-0.6, -0.4, 1], [0.6, 0.4, 2], (50, 3))


@pytest.mark.parametrize("model", LENSES)
def test_pixels_are_those_of_colmap(model):
    pycolmap, lens = pytest.importorskip("pycolmap"), LENSES[model]
    theirs = pycolmap.Camera(model=model, width=64, height=48, params=lens.to_array()[2:])
    pixels, seen = lens.project(POINTS)
    assert seen.all()
    np.testing.assert_allclose(pixels, theirs.img_from_cam(POINTS), atol=1e-9)


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_rays_lead_back_to_their_pixels_at_any_size(lens):
    for camera in (lens, lens.scaled(0.5)):
        assert camera_from_array(camera.to_array()) == camera
        grid = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
        np.testing.assert_allclose(camera.project(camera.rays())[0], grid, atol=1e-6)
    np.testing.assert_allclose(camera.project(POINTS)[0], (lens.project(POINTS)[0] + 0.5) / 2 - 0.5, atol=1e-9)


@pytest.mark.parametrize("lens", [*LENSES.values(), RGB_LENS])
def test_a_turned_image_shows_the_same(lens):
    turned = turned_lens(lens.to_array(), clockwise=True)
    u, v = lens.project(POINTS)[0].T
    pixels = camera_from_array(turned).project(POINTS @ SENSOR_FROM_UPRIGHT[:3, :3])[0]
    np.testing.assert_allclose(pixels, np.c_[lens.height - 1 - v, u], atol=1e-9)
    np.testing.assert_allclose(turned_lens(turned, clockwise=False), lens.to_array())


def test_nothing_is_seen_where_the_polynomial_folds_back():
    barrel = OpenCV(64, 48, 40, 40, 31.5, 23.5, (-0.3,))  # Its radius peaks at 0.70, and the corners lie at 0.98.
    assert barrel.project(np.array([[0.5, 0, 1], [1.7, 0, 1]]))[1].tolist() == [True, False]
    rays = barrel.rays()
    assert np.isnan(rays[0, 0]).all() and np.isfinite(rays[24, 5]).all()
    assert np.nanmax(np.hypot(rays[..., 0], rays[..., 1])) < 1 / np.sqrt(0.9)
