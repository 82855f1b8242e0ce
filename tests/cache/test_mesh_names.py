import pytest

from pipeline.cache.meshes.names import building_of_mesh, names_for_mesh
from pipeline.stages.observe.reading import _require_plain


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("/data/bsi_duplex.ply", "bsi_duplex"),
        ("s3://bucket/villa.v2.GLB", "villa.v2"),
        ("/scans/scene0000_00/scene0000_00_vh_clean_2.ply", "scene0000"),
        ("/scans/scene0000_01/scene0000_01_vh_clean_2.labels.ply", "scene0000"),
        ("/ase/scene_ply_81022.ply", "81022"),
        ("/replica/room_0/mesh.ply", "room_0"),
        ("/replica/room_1/habitat/mesh_semantic.ply", "room_1"),
        ("s3://bucket/loft/Textured_Output.obj", "loft"),
        ("/data/model_home.ply", "model_home"),
        ("/mesh.ply", "mesh"),
        ("/data/Main St, 5.ply", "Main St_ 5"),
    ],
)
def test_a_mesh_names_its_building(url, name):
    assert building_of_mesh(url) == name


@pytest.mark.parametrize(
    "text", [".hidden", "..", " ", "a,b", "a\\b", "a\nb", "\udcff", "\ufffd", "scene_ply_", "x" * 250]
)
def test_any_file_gives_plain_names(text):
    for name in names_for_mesh(f"/data/{text}/{text}.ply"):
        _require_plain("name", name)
        assert "," not in name
