"""Where walks go in a bare mesh, and how it is dressed."""

import numpy as np
import pytest

from pipeline.cache.meshes.loading import load_mesh
from pipeline.models.geometry.poses import look
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.dressing import dress_mesh
from pipeline.models.simulator.interiors.shapes import box, panel, tessellate
from pipeline.models.simulator.recording import record
from pipeline.models.simulator.storeys import ground_of_walk, survey_building
from pipeline.models.simulator.walks import random_walk


def solid(low, high):
    """A box with all six sides, of which the last two are its top and its underside."""
    return box(np.add(low, [0, 0, 9]), np.add(high, [0, 0, 9])) - [0, 0, 9]


def indexed(*quads, edge=1.0):
    return MeshIndex(*tessellate(np.concatenate(quads), edge)[:2], 1)


def floors(grounds):
    return sorted(round(ground.floor, 2) for ground in grounds)


def test_a_tiny_furnished_room_is_walked():
    desk, chair = solid([0, 1.7, 0], [2.5, 2.4, 0.75]), solid([0.95, 0.8, 0], [1.55, 1.4, 0.6])
    index = indexed(solid([0, 0, 0], [2.5, 2.4, 2.8]), desk, chair)
    (ground,), is_indoors = survey_building(index)
    eyes = random_walk(np.random.default_rng(0), ground, index, 200)[:, :3, 3]
    assert is_indoors and index.distance(eyes).min() > 0.28
    assert np.ptp(eyes[:, 0]) > 1 and eyes[:, 1].max() < 1.7


def test_walks_take_each_storey_and_flat_but_no_roof_patio_or_cupboard():
    flats = [solid([x, 0, z], [x + 5, 6, z + 2.6]) for x in (0, 5.2) for z in (0, 2.9)]
    patio, cupboard = panel([0, -6, 0], [10, 0, 0], [0, 6, 0]), solid([0.1, 0.1, 0], [1.6, 1.6, 2.3])
    grounds, _ = survey_building(indexed(*flats, patio, cupboard))
    assert floors(grounds) == [0, 0, 2.9, 2.9]
    assert all(ground.places[:, 1].min() > 0 for ground in grounds)
    walked = [ground_of_walk(grounds, number) for number in range(4)]
    assert floors(walked[:2]) == [0, 2.9] and len(set(map(id, walked))) == 4


def test_the_tops_of_large_furniture_are_no_storeys():
    table, rack = solid([2, 2, 0.7], [6, 6, 0.75]), solid([8, 0, 3], [12, 5, 3.1])
    assert floors(survey_building(indexed(solid([0, 0, 0], [12, 9, 8]), table, rack))[0]) == [0]


def test_the_hollow_over_a_ceiling_is_no_storey():
    hall, table = solid([0, 0, 0], [6, 5, 6]), solid([2, 2, 0], [3, 3, 0.75])
    ceiling = panel([0, 0, 3], [6, 0, 0], [0, 5, 0])
    assert floors(survey_building(indexed(hall, table, ceiling))[0]) == [0]


def test_a_stairwell_is_not_walked_over():
    slabs = [solid([0, 0, 2.7], [6, 4, 3]), solid([0, 5, 2.7], [6, 8, 3]), solid([0, 4, 2.7], [3, 5, 3])]
    grounds, _ = survey_building(indexed(solid([0, 0, 0], [6, 8, 5.7]), *slabs))
    assert floors(grounds) == [0, 3]
    x, y = max(grounds, key=lambda ground: ground.floor).places.T
    assert not ((x > 3.2) & (y > 4.1) & (y < 4.9)).any()


@pytest.fixture(scope="module")
def scan():
    """A rough, tilted room in one piece, with a bench moulded into its floor and holes all over."""
    rng = np.random.default_rng(0)
    vertices, faces, _ = tessellate(solid([0, 0, 0], [6, 5, 2.6]), 0.1)
    x, y, z = vertices.T
    z[(z == 0) & (np.abs(x - 4.5) < 0.55) & (np.abs(y - 2.5) < 0.85)] = 0.7
    vertices += 0.003 * np.sin(37 * vertices[:, [1, 2, 0]] + 23 * vertices) + np.outer(x, [0, 0, 0.01])
    holes = np.r_[vertices[rng.choice(len(vertices), 40)], [[2, y, 0] for y in np.arange(0.5, 4.6, 0.2)]]
    centres = vertices[faces].mean(axis=1)
    faces = faces[np.linalg.norm(centres[:, None] - holes, axis=2).min(axis=1) > 0.3]
    return vertices, MeshIndex(vertices, faces, 1)


def test_a_scan_is_walked_across_its_holes(scan):
    (ground,), is_indoors = survey_building(scan[1])
    assert is_indoors and ground.area > 17
    assert not (np.abs(ground.places - [4.5, 2.5]) < [0.5, 0.8]).all(axis=1).any()


def test_a_scan_in_one_piece_has_points_on_its_furniture_and_on_part_of_its_walls(scan):
    scene = dress_mesh(np.random.default_rng(0), *scan, [0.03])
    assert any(np.allclose(found.world_from_object[:2, 3], [4.5, 2.5], atol=0.2) for found in scene.objects)
    poses = look([2.5, 2.5, 1.6], np.linspace(0, 2 * np.pi, 12), -0.2)
    x, y, z = record(np.random.default_rng(0), scene, scan[1], poses, 3000).points.T
    assert np.mean((np.abs(x - 4.5) < 0.4) & (np.abs(y - 2.5) < 0.7) & (z > 0.6)) > 0.005
    amid_a_wall = (np.abs(np.abs(y - 2.5) - 2.5) < 0.1) & (np.abs(x - 3) < 2.7) & (np.abs(z - 1.3) < 1)
    assert amid_a_wall.mean() > 0.05
    counts = np.unique(np.floor(np.c_[x, np.sign(y - 2.5), z][amid_a_wall] / 0.2), axis=0, return_counts=True)[1]
    assert (counts > 3).sum() * 0.2**2 < 0.5 * (2 * 5.4 * 2), "most of a wall is blank"


@pytest.mark.parametrize(
    ("name", "storeys", "least_area"),
    [
        ("bsi_duplex", [0, 0, 3.1, 3.1], 120),
        ("bitterli_staircase", [0, 3.55], 40),
        ("aws_small_warehouse", [0], 120),
        ("hololens_kitchen", [0], 28),
        ("quest_office_small", [0], 1),
    ],
)
def test_other_peoples_buildings(shared_data, name, storeys, least_area):
    mesh = load_mesh(shared_data / "buildings" / f"{name}.ply")
    grounds, is_indoors = survey_building(MeshIndex(mesh.vertices, mesh.faces, 1))
    assert is_indoors and floors(grounds) == pytest.approx(storeys, abs=0.05)
    assert sum(ground.area for ground in grounds) > least_area
