import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.errors import DataError
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import invert, look, rigid, transform
from pipeline.models.simulator.aria import RGB_LENS
from pipeline.models.volumes import evidence as evidence_module
from pipeline.models.volumes.evidence import Evidence, gather_evidence
from pipeline.models.volumes.grid import feature_camera, grid_pose, voxel_centres
from pipeline.models.volumes.sight import project_voxels
from pipeline.stages.observe.evidence import snippet_camera, snippet_evidence
from pipeline.stages.volumes.settings import EvlSettings, is_addition
from pipeline.stages.volumes.shard import check_checkpoint, evl_shard
from tests.support.evl.golden import golden_case
from tests.support.plain import evl as evl_plain
from tests.support.shards import make_snippet, members_of, upright_lens, write_scene, write_tar

EVIDENCE = EvlSettings(evidence_only=True)
VOLUMES = ("occ_input", "free_input", "counts")


@pytest.mark.parametrize("frames", [2, 20])
def test_evidence_matches_efm3d(shared_data, frames):
    snippet, golden = golden_case(shared_data, frames)
    arrays = snippet_evidence(snippet).arrays()
    for ours, theirs in zip(VOLUMES, ("occ_input", "free_mask", "counts"), strict=True):
        assert arrays[ours].dtype == np.uint8
        assert (arrays[ours] != golden[theirs]).sum() <= 10, ours
    np.testing.assert_allclose(arrays["world_from_voxel"][:3], golden["T_world_voxel"], atol=1e-5)
    np.testing.assert_array_equal(arrays["voxel_extent"], golden["voxel_extent"])
    centres = voxel_centres(48)[::6, ::6, ::6]
    np.testing.assert_allclose(transform(arrays["world_from_voxel"], centres), golden["pts_world"], atol=1e-5)


@pytest.mark.parametrize(("seed", "side", "spread"), [(0, 48, 1.0), (1, 48, 8.0), (2, 96, 2.0)])
def test_kernels_match_their_plain_twins(seed, side, spread):
    """Cameras inside, beside and over 10 m from the grid; points likewise, and rows of NaN."""
    rng = np.random.default_rng(seed)
    cameras = look(rng.normal(0, spread, (3, 3)), *rng.uniform(-1.5, 1.5, (3, 3)))
    frames = [(cameras[-1, :3, 3] + rng.normal(0, 2.5, (count, 3))).astype(np.float32) for count in (700, 0, 900)]
    frames[0][::50] = np.nan
    found = gather_evidence(cameras, RGB_LENS, np.concatenate(frames), np.array([700, 0, 900]), side)
    voxel_from_world, camera = invert(found.world_from_voxel), feature_camera(RGB_LENS)

    occupied, free = evl_plain.masks(voxel_from_world, cameras, frames, side)
    assert occupied.sum() > 50 and free.sum() > 1000
    np.testing.assert_array_equal(found.occ_input, occupied)
    assert (found.free_input != free).sum() <= 2
    u, v, seen = evl_plain.pixels(invert(voxel_from_world @ cameras), camera, side)
    np.testing.assert_array_equal(found.counts.ravel(), seen.sum(axis=0))
    for frame, (voxels, pixels) in enumerate(project_voxels(voxel_from_world @ cameras, camera, side)):
        np.testing.assert_array_equal(voxels, np.flatnonzero(seen[frame]))
        np.testing.assert_allclose(pixels, np.c_[u[frame, voxels], v[frame, voxels]], atol=1e-4)


def test_grid_is_x_right_y_forward_z_up_and_indexed_z_y_x():
    camera = look([10, 20, 1], np.pi, -0.4, 0.3)  # looking along world -x
    evidence = Evidence.empty(camera)
    evidence.add_view(camera, RGB_LENS, np.array([[10 - 3.04, 20 + 0.54, 1 - 1.04]]))  # ahead, right, below
    assert np.argwhere(evidence.occ_input).tolist() == [[11, 36, 30]]
    np.testing.assert_array_equal(grid_pose(rigid(np.diag([1.0, -1, -1]), [0, 0, 0])), np.eye(4))


def test_evidence_is_the_same_upright_and_far_from_the_origin():
    snippet = make_snippet()
    near = snippet_evidence(snippet)
    poses, shift = snippet.world_from_camera, np.array([8192.0, -4096.0, 64.0])
    lens = upright_lens(snippet_camera(snippet))
    far = gather_evidence(rigid(np.eye(3), shift) @ poses, lens, snippet.points + shift, snippet.point_lengths)
    assert all((getattr(near, name) != getattr(far, name)).sum() <= 2 for name in VOLUMES)


def test_another_anchor_moves_the_grid():
    snippet = make_snippet()
    near, poses = snippet_evidence(snippet), snippet.world_from_sensor
    raised = rigid(np.eye(3), [0, 0, 0.5]) @ poses[-1]
    moved = gather_evidence(poses, snippet_camera(snippet), snippet.points, snippet.point_lengths, anchor=raised)
    np.testing.assert_array_equal(moved.occ_input[:-6], near.occ_input[6:])


def test_rows_beyond_a_frames_limit_are_ignored(monkeypatch):
    snippet = make_snippet(frames=1)
    first = snippet_evidence(replace(snippet, points=snippet.points[:20], point_lengths=np.array([20])))
    monkeypatch.setattr(evidence_module, "MAX_FRAME_POINTS", 20)
    assert all(np.array_equal(getattr(snippet_evidence(snippet), name), getattr(first, name)) for name in VOLUMES)


def test_a_further_view_adds_to_a_copy_and_counts_saturate():
    stored = snippet_evidence(make_snippet()).arrays()
    stored["counts"][24, 40, 24] = 255
    evidence, camera = Evidence.from_arrays(stored), Pinhole(120, 90, 60, 60, 59.5, 44.5)
    pose = stored["world_from_voxel"] @ look([0, 0.5, 0], np.pi / 2)
    points = transform(pose, 3 * camera.rays()[::9, ::9].reshape(-1, 3))
    evidence.add_view(pose, camera, np.r_[points, [[np.inf, 0, 0], pose[:3, 3]]])

    seen = camera.project(transform(invert(pose) @ stored["world_from_voxel"], voxel_centres(48)))[1]
    np.testing.assert_array_equal(evidence.counts, np.minimum(stored["counts"].astype(int) + seen, 255))
    for name in ("occ_input", "free_input"):
        assert (getattr(evidence, name) >= stored[name]).all() and getattr(evidence, name).sum() > stored[name].sum()


def test_a_snippet_without_points_is_rejected_alone(tmp_path):
    good, other = make_snippet(number=0), make_snippet(number=1)
    blind = replace(other, points=np.full_like(other.points, np.nan))
    result = evl_shard(str(write_tar(tmp_path / "shard.tar", members_of(good, blind))), EVIDENCE, threads=2)
    assert result.rejected == {blind.key: "it has no points"}
    assert result.scenes == {good.key: "1"}
    assert (result.samples[good.key]["free_input"] != snippet_evidence(good).free_input).sum() <= 2


def test_a_camera_that_evl_cannot_take_is_refused_before_any_work(tmp_path):
    snippet = make_snippet()
    wide = replace(snippet, camera=np.r_[240, 320, snippet.camera[2:]])
    picture = io.BytesIO()
    Image.new("RGB", (320, 240)).save(picture, "JPEG")
    shard = str(write_tar(tmp_path / "shard.tar", members_of(replace(wide, jpegs=(picture.getvalue(),) * 4))))
    with pytest.raises(DataError, match=r"shard.tar.*320 x 240"):
        check_checkpoint(EVIDENCE, [str(tmp_path / "missing.tar"), shard])
    with pytest.raises(DataError, match=r"shard.tar.*320 x 240"):
        evl_shard(shard, EVIDENCE)
    linear = members_of(snippet) | {f"{snippet.key}.mfcd#camera-rgb+camera_model_name.txt": b"CameraModelType.LINEAR"}
    with pytest.raises(DataError, match=r"linear.tar.*LINEAR.*FISHEYE624"):
        evl_shard(str(write_tar(tmp_path / "linear.tar", linear)), EVIDENCE)
    with pytest.raises(InputError, match="square images"):
        snippet_camera(wide)
    assert snippet_camera(replace(snippet, camera=np.r_[snippet.camera[:-1], 9999.0])).valid_radius < 120


def test_settings():
    with pytest.raises(InputError, match=r"projectaria\.com.*--evidence-only"):
        check_checkpoint(EvlSettings())
    assert EvlSettings(fields=["neck_feat, boxes", "occ_pr", "boxes"]).fields == ("boxes", "neck_feat")
    senseless = [
        {"evidence_only": True, "checkpoint": "a"},
        {"fields": "neck"},
        {"backbone": "efm3d", "precision": "bf16"},
    ]
    for values in senseless:
        with pytest.raises(ValueError, match="validation error"):
            EvlSettings(**values)


def test_which_changes_only_add():
    evidence = check_checkpoint(EVIDENCE)
    network = evidence | {"checkpoint_sha256": "a", "precision": "float32", "backbone": "builtin"}
    assert is_addition(evidence, network) and is_addition(network, network | {"fields": ["boxes"]})
    assert not is_addition(network, evidence) and not is_addition(network | {"fields": ["boxes"]}, network)
    assert not is_addition(evidence, network | {"grid_side": 96})
    for change in ({"checkpoint_sha256": "b"}, {"precision": "bf16"}, {"backbone": "efm3d"}):
        assert not is_addition(network, network | change)


def test_evidence_needs_no_torch(tmp_path):
    script = (
        "import sys; from pipeline.stages.volumes.shard import *; settings = EvlSettings(evidence_only=True); "
        "check_checkpoint(settings, sys.argv[1:]); assert evl_shard(sys.argv[1], settings).samples; "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, write_scene(tmp_path)[0]], check=True)
