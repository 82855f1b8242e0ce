import io
import json
import re
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import webdataset
from click.testing import CliRunner
from PIL import Image

from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.atek.tensors import decode_tensor
from pipeline.cache.sources.registry import find_mesh, find_shards
from pipeline.cli import main
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.mesh.alignment import ON_MESH, MisalignedError, require_alignment, surest
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator import aria
from pipeline.models.simulator.ground import survey
from pipeline.models.simulator.interiors.flats import random_flat
from pipeline.models.simulator.interiors.layouts import random_layout
from pipeline.models.simulator.interiors.shapes import area_vectors, box, tessellate
from pipeline.models.simulator.materials import Material, blank
from pipeline.models.simulator.noise import measure
from pipeline.models.simulator.recording import record
from pipeline.models.simulator.scenes import Scene
from pipeline.models.simulator.shading import SKY, Shader, cell_tone, in_patch, kept_rays
from pipeline.models.simulator.walks import random_walk
from pipeline.stages.observe.reading import read_shard
from pipeline.stages.synth.folder import Walk
from pipeline.stages.synth.scene import simulate
from pipeline.stages.synth.settings import SynthSettings
from tests.support.shards import ROOM, room_mesh


def synth(out, *flags, scenes=1, snippets=1):
    arguments = ["synth", "--out", out, "--scenes", scenes, "--snippets", snippets, "--threads", 1, *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    out = tmp_path_factory.mktemp("flat")
    assert synth(out, snippets=9).exit_code == 0
    shards = find_shards(out)
    snippets = [list(read_shard(shard, images=True, boxes=True)) for shard in shards]
    mesh = load_mesh(find_mesh(snippets[0][0].scene, shards[0], None))
    return shards, snippets, MeshIndex(mesh.vertices, mesh.faces, 1)


def test_snippets_overlap_by_half_across_shards_of_eight(flat):
    _, (first, second), _ = flat
    assert (len(first), len(second)) == (8, 1)
    before, after = first[-1], second[0]
    assert after.key == "AriaSyntheticEnvironment_9000000_AtekDataSample_000008"
    assert after.frame_ids.tolist() == list(range(80, 100))
    assert before.jpegs[10:] == after.jpegs[:10]
    np.testing.assert_array_equal(
        before.points[before.point_lengths[:10].sum() :], after.points[: after.point_lengths[:10].sum()]
    )


def test_stock_webdataset_reads_all_three_cameras(flat):
    (sample,) = webdataset.WebDataset(flat[0][1], shardshuffle=False).decode("rgb8")
    assert sample["mfcd#camera-rgb+images_19.jpeg"].shape == (240, 240, 3)
    assert sample["mfcd#camera-slam-right+images_0.jpeg"].shape == (60, 80, 3)
    assert sample["mtd#ts_world_device.pth"].shape == (20, 3, 4)


def test_the_sensor_lies_on_its_side_at_eye_height(flat):
    poses = np.concatenate([snippet.world_from_sensor for snippet in flat[1][0]])
    assert (poses[:, 2, 0] < -0.7).all()
    assert (np.abs(poses[:, 2, 1]) < 0.15).all()
    assert (np.abs(poses[:, 2, 3] - 1.6) < 0.2).all()


def test_points_recur_lie_near_the_mesh_and_are_in_sight(flat):
    _, (snippets, _), index = flat
    gaps, hidden = [], []
    for snippet in snippets:
        assert 4 < len(snippet.points) / len(np.unique(snippet.points, axis=0)) < 12
        last = slice(-snippet.point_lengths[-1], None)
        assert (np.diff(snippet.inv_dist_std[last]) >= 0).all()
        points, eye = snippet.points[last], snippet.world_from_sensor[-1, :3, 3]
        gaps.append(index.distance(points))
        hidden.append(index.cast(eye, points - eye)[0] < 0.8)
    gaps = np.concatenate(gaps)
    assert 0.001 < np.median(gaps) < 0.01
    assert 0.005 < np.mean(gaps > 0.1) < 0.06
    assert np.concatenate(hidden).mean() < 0.1


def test_points_are_as_noisy_as_reported_for_ase_and_still_tell_their_mesh_from_another():
    errors, stds, other = [], [], None
    for number in range(12):
        scene, recording = simulate(SynthSettings(snippets=1, edge_length=1), Walk(number), 1)
        index = MeshIndex(scene.vertices, scene.faces, 1)
        gaps = index.distance(recording.points)
        errors.append(np.mean(gaps**2))
        stds.extend(recording.inv_dist_std)
        assert np.mean(gaps < ON_MESH) > 0.8
        if other:
            with pytest.raises(MisalignedError):
                require_alignment(other.distance, surest(recording.points, recording.inv_dist_std))
        other = index
    assert (np.mean(stds), np.quantile(stds, 0.95)) == pytest.approx((0.0032, 0.011), rel=0.05)
    assert 0.015 < np.mean(errors) < 0.023


def test_the_far_wall_of_a_hall_lines_up_with_its_points():
    rng, wall = np.random.default_rng(0), np.array([[12.0, -9, -2], [12, 9, -2], [12, 9, 6], [12, -9, 6]])
    true = rng.uniform([12, -5, -1], [12, 5, 4], (5000, 3))
    measured, inv_dist_std = measure(rng, ranges := np.linalg.norm(true, axis=1))
    points, index = true * (measured / ranges)[:, None], MeshIndex(wall, np.array([[0, 1, 2], [0, 2, 3]]))
    assert np.mean(index.distance(points) < ON_MESH) < 0.3
    require_alignment(index.distance, surest(points, inv_dist_std))


def test_the_uncertainties_are_spread_like_arias(shared_data):
    real = np.loadtxt(shared_data / "captures/aria_mps/global_points.csv.gz", delimiter=",", skiprows=1, usecols=5)
    ours = measure(np.random.default_rng(0), np.full(50_000, 3.0))[1]
    real, shares = real[real < 0.03], [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(ours / ours.mean(), shares), np.quantile(real / real.mean(), shares), 0.4)


def test_boxes_hold_surfaces(flat):
    _, (snippets, _), index = flat
    boxes = {found.instance_id: found for snippet in snippets for found in snippet.boxes}.values()
    assert len({found.category for found in boxes}) >= 5
    for found in boxes:
        local = transform(invert(found.world_from_object), index.vertices + index.origin)
        inside = local[(np.abs(local) < found.size / 2 + 1e-3).all(axis=1)]
        np.testing.assert_allclose(np.ptp(inside, axis=0), found.size, atol=3e-3)


@pytest.mark.parametrize("seed", range(8))
def test_every_room_can_be_reached_and_walks_keep_clear(seed):
    rooms = random_layout(np.random.default_rng(seed)).rooms
    scene = random_flat(np.random.default_rng(seed), edge=0.5)
    index = MeshIndex(scene.vertices, scene.faces, 1)
    ground = survey(index, scene.floor)
    assert all(((ground.places > low) & (ground.places < high)).all(axis=1).any() for low, high in rooms)

    eyes = random_walk(np.random.default_rng(seed), ground, index, 400)[:, :3, 3]
    assert index.distance(eyes).min() > 0.28
    assert np.linalg.norm(np.diff(eyes, axis=0), axis=1).max() < 0.13
    assert sum(((eyes[:, :2] > low) & (eyes[:, :2] < high)).all(axis=1).any() for low, high in rooms) >= 2
    outwards = np.random.default_rng(seed).normal(size=(len(eyes), 3))
    assert np.isfinite(index.cast(eyes, outwards)[0]).all(), "the flat has a hole"


def test_tessellation_is_even_and_keeps_the_area():
    vertices, faces, quad = tessellate(box([0, 0, 1], [3, 2, 2]), 0.1)
    normals = area_vectors(vertices, faces)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 0.005, rtol=1e-4)
    assert np.bincount(quad).tolist() == [400, 400, 600, 600, 1200, 1200]
    assert (((vertices[faces[:, 0]] - [1.5, 1, 1.5]) * normals).sum(axis=1) > 0).all()


@pytest.fixture
def bare_room():
    """Blank walls on a patterned floor, without a ceiling."""
    vertices, faces, side = tessellate(np.delete(box([0, 0, 1], [5, 4, 3.5]), 4, axis=0), 0.5)
    materials = [blank((0.9, 0.9, 0.8)), Material((0.8, 0.5, 0.2), (0.2, 0.1, 0.1), (0.5, 0.05))]
    scene = Scene(vertices, faces, materials, (side == 4).astype(int), [], np.full(len(faces), -1), 1.0)
    return scene, MeshIndex(vertices, faces, 1)


def test_points_cling_to_edges_and_texture_and_leave_blank_walls_empty(bare_room):
    poses = look([2, 2, 2.5], np.linspace(0, 1, 6), -0.2)
    recording = record(np.random.default_rng(0), *bare_room, poses, 3000)
    walls_near = (np.minimum(recording.points - [0, 0, 1], [5, 4, 3.5] - recording.points) < 0.15).sum(axis=1)
    on_floor = recording.points[:, 2] < 1.15
    assert np.mean(on_floor & (walls_near == 1)) > 0.3
    assert np.mean(~on_floor & (walls_near >= 2)) > 0.03
    assert np.mean(~on_floor & (walls_near == 1)) < 0.01
    assert Image.open(io.BytesIO(recording.jpegs[1][0])).mode == "L"


def test_shading_equals_its_plain_twin(bare_room):
    scene, index = bare_room
    hung = Material((0.9, 0.9, 0.8), (0.1, 0.2, 0.3), (0.2, 0.1), patches=0.6)
    scene = replace(scene, materials=[hung, scene.materials[1]], bearing=0.3)
    turn = np.array([[np.cos(0.3), np.sin(0.3), 0], [-np.sin(0.3), np.cos(0.3), 0], [0, 0, 1]])
    lens, pose, shader = aria.RGB_LENS.scaled(0.2), look([2, 2, 2.5], 0.7, -0.3), Shader(scene)
    (depth,), (face,) = index.render(pose[None], lens)
    rays, expected = kept_rays(lens), np.zeros((48, 48, 3))
    expected[np.isfinite(rays[..., 0])] = SKY
    for pixel in zip(*np.nonzero(face >= 0), strict=True):
        colour, other, cell, patches = map(np.array, scene.materials[scene.face_material[face[pixel]]])
        place = np.delete(turn @ transform(pose, depth[pixel] * rays[pixel][None])[0], shader.axis[face[pixel]])
        u, v = place / cell
        sharpness = min(lens.params[0] * cell.min() / (2 * depth[pixel]), 1) ** 2
        tone = 0.5 + sharpness * (cell_tone.py_func(int(np.floor(u + v // 1 % 2 / 2)), int(v // 1)) - 0.5)
        tone *= patches == 1 or in_patch.py_func(*place, patches)
        expected[pixel] = shader.light[face[pixel]] * (colour + tone * (other - colour))
    np.testing.assert_allclose(shader.shade(pose, lens, depth, face), expected, atol=1.01)


def test_the_calibration_is_arias(shared_data):
    snippet = next(read_shard(shard := find_shards(shared_data / "atek")[0]))
    np.testing.assert_allclose(aria.RGB_LENS.to_array(), snippet.sensor, atol=1e-4)
    with tarfile.open(shard) as tar:
        mount = tar.extractfile(f"{snippet.key}.mfcd#camera-rgb+t_device_camera.pth").read()
    np.testing.assert_allclose(aria.DEVICE_FROM_RGB[:3], decode_tensor(mount), atol=1e-5)


def test_a_rerun_finishes_an_interrupted_job_with_the_same_bytes(tmp_path):
    synth(tmp_path / "whole", scenes=2)
    synth(out := tmp_path / "cut")
    (out / "9000000" / "shards-0000.tar").rename(out / "9000000" / ".0123456789abcdef.partial")
    assert "2 scenes of 1 snippets written" in synth(out, "--threads", 2, scenes=2).output
    assert contents(out) == contents(tmp_path / "whole")
    assert "0 scenes of 1 snippets written, 2 already there" in synth(out, scenes=2).output


def test_other_seeds_are_added_and_other_settings_refused(tmp_path):
    synth(tmp_path)
    synth(tmp_path, "--seed", 1)
    before = contents(tmp_path)
    assert len({content for path, content in before.items() if path.suffix == ".ply"}) == 2
    refused = synth(tmp_path, "--points-per-frame", 500)
    assert refused.exit_code == 1
    assert "points_per_frame was 2000 and is now 500" in refused.output
    assert contents(tmp_path) == before
    assert json.loads((tmp_path / "synth.json").read_text())["version"] == 2


def test_a_users_mesh_gives_separate_walks_once_its_unit_and_up_axis_are_right(tmp_path):
    room = room_mesh(1)
    path = tmp_path / "room.ply"
    path.write_bytes(encode_ply(Mesh(100 * (room.vertices[:, [0, 2, 1]] * [1, 1, -1] + [3e4, 0, 0]), room.faces)))
    for flags in ([], ["--mesh-scale", 0.01]):
        refused = synth(tmp_path / "out", "--mesh", path, *flags)
        assert refused.exit_code == 1
        assert "room.ply: the mesh measures" in refused.output
    assert synth(tmp_path / "out", "--mesh", path, "--mesh-scale", 0.01, "--mesh-up", "y", scenes=2).exit_code == 0
    first, second = (
        next(read_shard(shard)).world_from_sensor[:, :3, 3] - [3e4, 0, 0] for shard in find_shards(tmp_path / "out")
    )
    assert np.abs(first - second).max() > 0.2
    assert all((eyes > ROOM[0] + 0.28).all() and (eyes < ROOM[1] - 0.28).all() for eyes in (first, second))


def walk_through(folder, name, vertices):
    (folder / f"{name}.ply").write_bytes(encode_ply(Mesh(vertices, room_mesh(1).faces)))
    result = synth(folder / name, "--mesh", folder / f"{name}.ply")
    assert result.exit_code == 0, result.output
    (shard,) = find_shards(folder / name)
    return shard, next(read_shard(shard)), result.output


def test_each_building_has_its_own_ids(tmp_path):
    room = room_mesh(1).vertices
    first, same, other = (
        walk_through(tmp_path, name, room * size)[1] for name, size in zip("abc", (1, 1, 1.1), strict=True)
    )
    assert first.key == same.key != other.key and first.scene != other.scene


def test_a_building_at_map_coordinates_keeps_its_points_on_its_mesh(tmp_path):
    shard, snippet, output = walk_through(tmp_path, "utm", room_mesh(1).vertices + np.array([5e5, 5.4e6, 300]))
    mesh = load_mesh(find_mesh(snippet.scene, shard, None))
    assert np.median(MeshIndex(mesh.vertices, mesh.faces).distance(snippet.points)) < 0.01
    assert len(np.unique(snippet.points[:, 1])) > 500
    shift = np.array(re.search(r"moved by \((.*)\) m", output)[1].split(","), float)
    np.testing.assert_allclose(
        mesh.vertices - shift, room_mesh(1).vertices + np.array([5e5, 5.4e6, 300]), rtol=0, atol=1e-6
    )
