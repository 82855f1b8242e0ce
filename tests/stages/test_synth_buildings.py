"""`synth` with many meshes: finding, naming and adding them."""

import json
from pathlib import Path

import pytest

from pipeline import open_cache
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.registry import find_shards
from pipeline.stages.observe.reading import read_shard
from pipeline.stages.synth import site
from tests.support.caches import pipeline
from tests.support.shards import room_mesh


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write_room(name, variant=0):
        room, path = room_mesh(1), tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_ply(Mesh(room.vertices * (1 + variant / 50), room.faces)))

    return write_room


def synth(line, scenes=1, status=0):
    return pipeline("synth", "--out", "out", "--snippets", 1, "--scenes", scenes, *line.split(), status=status)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def buildings():
    return sorted(next(read_shard(shard)).building for shard in find_shards("out"))


def test_each_mesh_is_surveyed_once_and_those_that_fail_are_named(write, tmp_path, monkeypatch):
    write("scans/barn.ply")
    write("scans/deep/loft.PLY", 1)
    write("more/villa.ply", 2)
    (tmp_path / "scans/broken.ply").write_text("no mesh")
    (tmp_path / "scans/notes.txt").write_text("no mesh either")
    loaded, load_mesh = [], site.load_mesh
    monkeypatch.setattr(site, "load_mesh", lambda url, **how: loaded.append(url) or load_mesh(url, **how))
    output = synth("--mesh scans --mesh more/v* --mesh absent --mesh more/*.obj", scenes=2, status=1)
    assert "6 scenes of 1 snippets written" in output and output.count("broken.ply") == 1
    assert "absent: no such file" in output and "*.obj: no meshes there" in output
    assert len(loaded) == 4
    assert buildings() == ["barn", "barn", "loft", "loft", "villa", "villa"]
    loaded.clear()
    assert "0 scenes of 1 snippets written, 2 already there" in synth("--mesh more", scenes=2)
    assert not loaded


def test_meshes_walks_and_seeds_are_added_to_a_folder_among_the_meshes(write, tmp_path):
    write("barn.ply")
    (tmp_path / "one.toml").write_text('[synth]\nmesh = "barn.ply"')
    (tmp_path / "two.toml").write_text('[synth]\nmesh = ["barn.ply", "loft.ply"]')
    synth("--config one.toml")
    before = contents("out")
    write("loft.ply", 1)
    assert "1 scenes of 1 snippets written, 1 already there" in synth("--config two.toml")
    assert "2 scenes of 1 snippets written, 2 already there" in synth("--mesh .", scenes=2)
    assert "1 scenes of 1 snippets written" in synth("--mesh loft.ply --seed 1")
    assert before.items() <= contents("out").items()
    assert buildings() == ["barn"] * 2 + ["loft"] * 3


def test_different_meshes_never_share_a_name_and_a_copy_is_walked_once(write):
    for variant, name in enumerate(["a/house.ply", "b/house.ply", "a/barn.ply", "room_0/mesh.ply"]):
        write(f"first/{name}", variant)
    write("first/z/twin.ply", 2)
    output = synth("--mesh first")
    assert "twin.ply is left out, since it is a copy of" in output and "house.ply is the building b" in output
    assert buildings() == ["a", "b", "barn", "room_0"]
    write("later/barn.ply", 4)
    write("later/room_0/mesh.ply", 5)
    write("later/renamed.ply", 3)
    assert "2 scenes of 1 snippets written, 1 already there" in synth("--mesh later")
    assert buildings() == ["a", "b", "barn", "later", "room_0", "room_0_mesh"]


def test_scannets_scans_of_one_building_share_its_name_and_each_is_walked_once(write):
    names = ["00_vh_clean", "00_vh_clean_2.labels", "00_vh_clean_2", "01_vh_clean_2"]
    for variant, name in enumerate(names):
        write(f"scans/scene0007_{name[:2]}/scene0007_{name}.ply", variant)
    synth("--mesh scans")
    assert "2 already there" in synth("--mesh scans/*/*_2.ply")
    assert "the same scan was walked" in synth("--mesh scans/*/*_clean.ply")
    assert buildings() == ["scene0007"] * 2


def test_what_would_mix_is_refused_and_nothing_changes(write, tmp_path):
    write("barn.ply")
    synth("--mesh barn.ply")
    before = contents("out")
    assert "mesh_scale was 1.0 and is now 1.1" in synth("--mesh barn.ply --mesh-scale 1.1", status=1)
    assert "its scenes are walks through meshes" in synth("", status=1)
    write("barn.ply", 1)
    assert "barn.ply has changed since it was walked" in synth("--mesh barn.ply", status=1)
    assert contents("out") == before
    (tmp_path / "out/synth.json").write_text(json.dumps({"version": 2, "mesh": "0" * 32, "snippets": 1}))
    assert "another release's simulator" in synth("--mesh barn.ply", status=1)


def test_flats_name_no_building():
    synth("--edge-length 2")
    assert buildings() == ["9000000"]


def test_other_peoples_buildings_are_labelled(shared_data):
    synth(f"--mesh {shared_data}/buildings --mesh {shared_data}/house --threads 1")
    assert len(set(buildings())) == 11 and "bsi_duplex" in buildings()
    pipeline("label", "--shards", "out", "--cache", "cache", "--threads", 1)
    assert len(open_cache("cache")) == 11


def test_files_of_one_place_are_one_building_and_earlier_output_is_none(write):
    for variant, name in enumerate(["room_0/mesh.ply", "room_0/habitat/mesh_semantic.ply", "office.ply", "office.PLY"]):
        write(f"all/{name}", variant)
    pipeline(
        "synth", "--out", "all/earlier", "--mesh", "all/office.ply", "--scenes", 1, "--snippets", 1, "--mesh-scale", 2
    )
    synth("--mesh all")
    assert buildings() == ["office", "office", "room_0", "room_0"]
