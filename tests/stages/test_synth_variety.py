"""Buildings of all kinds, and depth walks."""

import numpy as np
import pytest

from pipeline import find_shards, load_mesh, open_cache, read_shard
from pipeline.cache.sources.registry import find_mesh
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.interiors import wear
from pipeline.models.simulator.interiors.buildings import random_building
from pipeline.models.simulator.interiors.shapes import area_vectors
from pipeline.models.simulator.storeys import survey_building
from tests.stages.test_synth import contents, synth
from tests.support.caches import pipeline


def looking_out(scene, rng):
    """Of rays from where a person could stand, the share that leaves the building; and the floors' heights."""
    index = MeshIndex(scene.vertices, scene.faces, 1)
    grounds = survey_building(index)[0]
    eyes = np.insert(rng.choice(grounds[0].places, 2000), 2, grounds[0].floor + 1.5, axis=1)
    return np.isinf(index.cast(eyes, rng.normal(size=eyes.shape))[0]).mean(), {round(x.floor) for x in grounds}


def test_buildings_range_from_tiny_to_vast_and_from_closed_to_open():
    rng = np.random.default_rng(0)
    scenes = [random_building(rng, 0.5, kind) for kind in ["room"] * 12 + ["home"] * 10 + ["floor", "hall"] * 4]
    sizes = np.array([np.ptp(scene.vertices, axis=0) for scene in scenes])
    assert sizes[:, :2].max(axis=1).min() < 5 < 30 < sizes.max()
    assert sizes[:, 2].min() < 2.7 < 6 < sizes[:, 2].max()
    assert np.ptp([scene.bearing % (np.pi / 2) for scene in scenes]) > 1.2
    openness, floors = zip(*(looking_out(scene, rng) for scene in scenes[12:22]), strict=True)
    assert min(openness) < 0.005 < 0.05 < max(openness)
    assert max(map(len, floors)) > 1


@pytest.mark.parametrize("seed", range(6))
def test_floors_stay_level_and_each_box_fits_its_object(seed):
    scene = random_building(np.random.default_rng(seed), 0.4, "suite")
    normals, heights = area_vectors(scene.vertices, scene.faces), scene.vertices[scene.faces, 2]
    assert normals[(np.abs(heights - scene.floor) < 0.06).all(axis=1), 2].sum() > 10
    for number, found in enumerate(scene.objects):
        own = transform(
            invert(found.world_from_object), scene.vertices[scene.faces[scene.face_object == number].ravel()]
        )
        np.testing.assert_allclose([own.min(axis=0), own.max(axis=0)], [-found.size / 2, found.size / 2], atol=1e-4)


def test_a_scan_lacks_some_surface_and_moves_the_rest_a_little():
    whole = random_building(np.random.default_rng(1), 0.2, "home")
    scanned = wear.scan(np.random.default_rng(1), whole)
    distances = MeshIndex(whole.vertices, whole.faces, 1).distance(scanned.vertices[::20])
    assert 0.5 < len(scanned.faces) / len(whole.faces) < 1
    assert 0.001 < distances.mean() < distances.max() < 0.08


def test_depth_walks_through_buildings_have_no_images_and_are_labelled(tmp_path):
    flags = "--style", "buildings", "--sensor", "depth", "--edge-length", 0.4, "--points-per-frame", 500
    for out in ("data", "again"):
        assert synth(tmp_path / out, *flags, scenes=3).exit_code == 0
    assert contents(tmp_path / "data") == contents(tmp_path / "again")
    for shard in find_shards(tmp_path / "data"):
        (snippet,) = read_shard(shard)
        mesh = load_mesh(find_mesh(snippet.scene, shard, None))
        assert snippet.point_lengths.max() == 500
        assert np.median(MeshIndex(mesh.vertices, mesh.faces, 1).distance(snippet.points)) < 0.01
    assert not any(b".jpeg" in data for data in contents(tmp_path / "data").values())
    pipeline("label", "--shards", tmp_path / "data", "--cache", tmp_path / "cache", "--candidates", 8)
    assert [sample["coverage_gain"].max() > 0 for sample in open_cache(tmp_path / "cache").values()] == [True] * 3
    assert "sensor" in synth(tmp_path / "data", *flags[:2], *flags[4:]).output
