"""Surface that is no part of the building changes no label, and buildings themselves are left whole."""

import numpy as np
import pytest
import trimesh

from pipeline import Oracle, Pinhole
from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.registry import find_shards
from pipeline.models.geometry.poses import look
from pipeline.stages.observe.reading import read_shard
from tests.support.caches import QUICK_LABELS, contents, pipeline
from tests.support.plain import oracle as plain
from tests.support.shards import ROOM, room_mesh, write_scene

CAMERA = Pinhole(24, 24, 12, 12, 11.5, 11.5)
POSES = look([2, -4.5, 1.5], np.arange(6.0), -0.2)
CENTRE = ROOM.mean(axis=0)


def joined(*meshes):
    whole = trimesh.util.concatenate([trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in meshes])
    return Mesh(np.asarray(whole.vertices), np.asarray(whole.faces))


def box(size, centre):
    return trimesh.creation.box(size).apply_translation(centre)


def plane(side, height=-0.05):
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * side / 2 + [*CENTRE[:2], height]
    return trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]])


def tree(x, y):
    return joined(box([0.3, 0.3, 3], [x, y, 1.5]), trimesh.creation.icosphere(2, 2).apply_translation([x, y, 4.5]))


def spike(mesh):
    """Three faces from the corners of one of the mesh's own to a point far away."""
    a, b, c, tip = *mesh.faces[5], len(mesh.vertices)
    return Mesh(np.r_[mesh.vertices, [[-70, 30, 25]]], np.r_[mesh.faces, [[a, b, tip], [b, c, tip], [c, a, tip]]])


STRAY = {
    "a ground plane": lambda room: joined(room, plane(200)),
    "a ground plane, finely cut": lambda room: joined(room, plane(200).subdivide_to_size(5)),
    "a ground plane, small": lambda room: joined(room, plane(14)),
    "a ground plane, thick": lambda room: joined(room, box([200, 200, 1], [0, 0, -0.55])),
    "a ground plane, very thick": lambda room: joined(room, box([200, 200, 3], [0, 0, -1.55])),
    "a ground plane and scraps, trees": lambda room: joined(room, plane(200), tree(30, 20), tree(-40, 9), tree(5, -50)),
    "a skybox, low": lambda room: joined(room, box([100, 100, 12], [0, 0, 5.9])),
    "a skybox, two-sided": lambda room: joined(
        room, sky := box([200] * 3, CENTRE), Mesh(sky.vertices, sky.faces[:, ::-1])
    ),
    "scraps, a billboard": lambda room: joined(room, box([0.01, 30, 10], [25, 0, 5])),
    "a skybox": lambda room: joined(room, box([400] * 3, CENTRE)),
    "a skybox, round": lambda room: joined(room, trimesh.creation.icosphere(4, 20).apply_translation(CENTRE)),
    "a skybox or backdrop, flat": lambda room: joined(room, box([0.1, 150, 40], [30, 0, 19])),
    "scraps": lambda room: joined(room, box([0.5] * 3, [40, 9, 1]), box([0.2] * 3, [2, -4, -30])),
    "spikes": spike,
    "a skybox or backdrop and a ground plane and scraps and spikes": lambda room: joined(
        spike(room), plane(300), box([900] * 3, CENTRE), box([1] * 3, [0, 60, 3])
    ),
}


def scanned(mesh):
    points = plain.by_area(mesh.vertices[mesh.faces].astype(float), 3000)[0]
    return points[points[:, 0] < 1] + 0.003


@pytest.mark.parametrize("form", ["surface", "faces"])
@pytest.mark.parametrize("kind", STRAY)
def test_stray_surface_changes_no_label_and_is_named(kind, form, caplog):
    room = room_mesh()
    spoilt, points = STRAY[kind](room), scanned(room)
    expected = Oracle(room.vertices, room.faces, form).score(points, POSES, CAMERA).rri
    found = Oracle(spoilt.vertices, spoilt.faces, form).score(points, POSES, CAMERA).rri
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert expected.max() > 0.5 and f"Left out of the mesh: {kind.partition(',')[0]}" in caplog.text


def test_a_ground_plane_that_is_the_floor_stays_under_the_building():
    room = room_mesh()
    on_the_floor = (room.vertices[room.faces, 2] == 0).all(axis=1) & (np.arange(len(room.faces)) < 6 * 32)
    floorless = joined(Mesh(room.vertices, room.faces[~on_the_floor]), plane(200, height=0))
    expected = Oracle(room.vertices, room.faces).score(scanned(room), POSES, CAMERA)
    found = Oracle(floorless.vertices, floorless.faces).score(scanned(room), POSES, CAMERA)
    np.testing.assert_allclose(found.rri, expected.rri, atol=2e-3)
    np.testing.assert_array_equal(found.valid_pixels, expected.valid_pixels)


def test_points_on_what_was_left_out_are_not_inaccurate():
    spoilt = joined(room_mesh(), plane(200))
    through_a_window = np.array([[30.0, 20, -0.05], [25, -40, -0.05]])
    assert Oracle(spoilt.vertices, spoilt.faces).begin(through_a_window).accuracy < 1e-8


@pytest.mark.parametrize(
    "building",
    [
        joined(room_mesh(), plane(9)),  # a patio
        joined(room_mesh(), box([6, 5, 2.8], [30, -4.5, 1.4])),  # a second house
        joined(box([60, 40, 9], [20, 10, 4.5]), box([4, 4, 4], [2, -4, 2])),  # a hall with a rack in one corner
        joined(box([20, 60, 25], [0, 0, 12.5]), *(box([8, 3, 3], [0, y, 1.5]) for y in range(-24, 25, 4))),  # a nave
        joined(box([80, 80, 4], [0, 0, 2]), box([3, 3, 3], [0, 0, 5.5])),  # a hut on a wide roof
        joined(box([40, 30, 16], [2, -4, 8]), room_mesh()),  # an office in a tall hall
        joined(box([40, 30, 0.2], [2, -4, -0.1]), box([40, 30, 0.2], [2, -4, 2.9]), room_mesh()),  # a parking deck
        joined(plane(20), plane(20, 3), room_mesh()),  # a pavilion without its glass
        joined(plane(20), box([1, 1, 1], CENTRE)),  # no building at all
    ],
)
def test_buildings_of_unusual_shapes_stay_whole(building):
    assert Oracle(building.vertices, building.faces, "faces").left_out is None


def test_a_walk_on_what_was_left_out_is_refused():
    hall = joined(box([100, 100, 12], [0, 0, 5.9]), room_mesh())
    on_its_floor = np.random.default_rng(0).uniform([10, 10, -0.1], [20, 20, -0.1], (100, 3))
    with pytest.raises(ValueError, match=r"100% of the points.*--keep-stray"):
        Oracle(hall.vertices, hall.faces).begin(on_its_floor).require_alignment()


def test_the_outside_meshes_stay_whole(shared_data):
    meshes = [path for path in shared_data.rglob("*.ply") if "inputs" not in path.parts and path.stem != "points"]
    assert len(meshes) >= 14
    for mesh in map(load_mesh, meshes):
        assert Oracle(mesh.vertices, mesh.faces, "faces").left_out is None


def test_label_says_what_it_left_out_and_can_keep_it(tmp_path):
    def label(cache, *flags):
        return pipeline("label", "--shards", tmp_path / "data", "--cache", tmp_path / cache, *config, *flags)

    def best(cache):
        return max(
            np.frombuffer(x[2], x[0]).max() for (_, name), x in contents(tmp_path / cache).items() if name == "rri"
        )

    (tmp_path / "quick.toml").write_text(QUICK_LABELS)
    config = "--config", tmp_path / "quick.toml"
    write_scene(tmp_path / "data")
    assert "Left out" not in label("clean")
    (tmp_path / "data/1/scene_ply_1.ply").write_bytes(encode_ply(joined(room_mesh(), plane(200))))
    for output in label("plane"), label("plane"), pipeline("status", "--cache", tmp_path / "plane"):
        assert "scene_ply_1.ply: a ground plane: 2 of 578 faces, 40,000.0 m², up to 98 m outside" in output
    assert "Left out" not in label("kept", "--keep-stray")
    assert best("plane") == pytest.approx(best("clean"), abs=1e-5) and best("kept") < best("clean") / 5


@pytest.mark.parametrize("outside", [plane(200, -0.02), plane(9.9, -0.02), plane(9.9, -0.4), box([400] * 3, CENTRE)])
@pytest.mark.parametrize("roof", [True, False])
def test_walks_stay_indoors(tmp_path, outside, roof):
    room = room_mesh()
    faces = room.faces if roof else room.faces[room.vertices[room.faces, 2].min(axis=1) < 2.7]
    (tmp_path / "mesh.ply").write_bytes(encode_ply(joined(Mesh(room.vertices, faces), outside)))
    pipeline("synth", "--mesh", tmp_path / "mesh.ply", "--out", tmp_path / "out", "--scenes", 2, "--snippets", 1)
    for shard in find_shards(tmp_path / "out"):
        eyes = next(read_shard(shard)).world_from_sensor[:, :3, 3]
        assert (eyes > ROOM[0]).all() and (eyes < ROOM[1]).all()
