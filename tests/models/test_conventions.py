"""Asymmetric cases that pin the frames of docs/conventions.md."""

import numpy as np
import pytest

from pipeline.cache.records import SENSOR_FROM_UPRIGHT
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Fisheye624, Pinhole, camera_from_array
from pipeline.models.geometry.poses import heading, invert, levelled, look, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.stages.observe.reading import read_shard
from tests.support.shards import upright_lens

LENS = Fisheye624(
    40, 30, (17.0, 21.3, 13.9, 0.36, -0.17, -0.75, 2.4, -2.5, 0.9, 4e-3, -3e-3, 2e-3, 1e-3, -5e-3, 3e-3), 19.0
)


def test_a_camera_looking_along_world_y_has_x_right_and_y_down():
    pose = look([1, 2, 3], np.pi / 2)
    np.testing.assert_allclose(transform(invert(pose), np.array([[1.5, 6, 4]])), [[0.5, -1, 4]], atol=1e-12)
    assert look([0, 0, 0], 0, 0.3)[2, 2] > 0 > look([0, 0, 0], 0, 0, 0.3)[2, 0]


@pytest.mark.parametrize("pitch", [0.4, np.pi / 2, -np.pi / 2])
def test_levelling_keeps_the_heading_even_of_a_vertical_view(pitch):
    assert heading(look([1, 2, 3], 2.1, pitch)) == pytest.approx(2.1)
    np.testing.assert_allclose(levelled(look([1, 2, 3], 2.1, pitch)), look([1, 2, 3], 2.1), atol=1e-9)


def test_a_face_up_and_to_the_right_lands_in_the_top_right_pixel_at_its_z():
    speck = np.array([[4, -2.9, 1.9], [4, -3.2, 1.9], [4, -3, 2.2]])
    depth, _ = MeshIndex(speck, [[0, 1, 2]]).render(look([0, 0, 0], [0.0]), Pinhole(5, 3, 4.0, 2.0, 1.0, 1.0))
    np.testing.assert_allclose(depth[0], [[0, 0, 0, 0, 4], [0] * 5, [0] * 5], atol=1e-6)


@pytest.mark.parametrize("camera", [LENS, upright_lens(LENS), LENS.scaled(0.5), LENS.pinhole()])
def test_rays_project_back_to_their_pixels(camera):
    rays = camera.rays()
    seen = np.isfinite(rays[..., 0])
    assert seen.mean() > 0.7 and camera_from_array(camera.to_array()) == camera
    np.testing.assert_allclose(camera.project(rays[seen])[0], np.argwhere(seen)[:, ::-1], atol=1e-4)


def test_the_upright_lens_sees_the_image_turned_clockwise():
    turned = np.rot90(LENS.rays(), -1) @ SENSOR_FROM_UPRIGHT[:3, :3]
    np.testing.assert_allclose(upright_lens(LENS).rays(), turned, atol=1e-6)


def test_resizing_keeps_the_image_edges():
    assert Pinhole(8, 4, 6, 5, 3.5, -0.5).scaled(0.5) == Pinhole(4, 2, 3, 2.5, 1.5, -0.5)
    with pytest.raises(InputError, match="width and height"):
        Pinhole(0, 4, 6, 5, 3.5, 0)


def test_the_lens_and_pose_of_a_shard_from_atek(shared_data):
    snippet = next(iter(read_shard(str(shared_data / "atek" / "900001" / "shards-0000.tar"))))
    pixels, _ = camera_from_array(snippet.sensor).project(np.array([[0.3, -0.2, 1], [-0.9, 0.7, 1]]))
    np.testing.assert_allclose(pixels, [[152.0032, 100.0219], [41.9485, 182.2331]], atol=1e-3)
    right, down, forward = snippet.world_from_camera[-1, 2, :3]
    assert abs(right) < 0.15 and down < -0.9 and -0.45 < forward < -0.2
