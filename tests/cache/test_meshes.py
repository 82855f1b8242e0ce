import json
import struct

import numpy as np
import pytest
import trimesh

from pipeline.cache.errors import DataError
from pipeline.cache.meshes import parsers as meshes_parsers
from pipeline.cache.meshes.loading import files_of, load_mesh, load_points
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.registry import find_mesh
from tests.support.shards import room_mesh

# A square, a triangle, and an L whose fan from its first corner would reach outside it: 1 + 0.5 + 3 square metres.
CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1)]
CORNERS += [(2, 1, 5), (1, 1, 5), (1, 2, 5), (0, 2, 5), (0, 0, 5), (2, 0, 5)]
POLYGONS = [(0, 1, 2, 3), (0, 1, 4), (5, 6, 7, 8, 9, 10)]


def ply(encoding, polygons=POLYGONS, newline="\n"):
    """With properties and an element that a reader must step over."""
    header = [
        *("ply", f"format {encoding} 1.0", "comment made by hand, café", f"element vertex {len(CORNERS)}"),
        *("property uchar red", "property float64 x", "property double y", "property double z"),
        *(f"element face {len(polygons)}", "property list uint8 uint vertex_indices", "property short flag"),
        *("element edge 1", "property list ushort int ends", "end_header", ""),
    ]
    rows = [("B3d", (7, *corner)) for corner in CORNERS] + [(f"B{len(p)}Ih", (len(p), *p, -1)) for p in polygons]
    rows.append(("H2i", (2, 0, 1)))
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + newline for _, values in rows).encode()
    else:
        body = b"".join(struct.pack((">" if "big" in encoding else "<") + kinds, *values) for kinds, values in rows)
    return newline.join(header).encode() + body


def off(header="OFF\n11 3 0\n"):
    rows = [(*corner, 9, 9, 9) for corner in CORNERS] + [(len(polygon), *polygon, 0.5) for polygon in POLYGONS]
    return (header + "".join(" ".join(map(str, row)) + "\n" for row in rows)).encode()


def stl(file_type):
    content = trimesh.creation.box().export(file_type=file_type)
    return content if isinstance(content, bytes) else content.encode()


def load(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content)
    return load_mesh(tmp_path / name, **options)


def area(mesh):
    return trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()


def test_the_house_loads_as_trimesh_loads_it(shared_data):
    mesh, expected = load_mesh(path := shared_data / "house" / "small_house.ply"), trimesh.load(path, process=False)
    np.testing.assert_array_equal(mesh.vertices[mesh.faces], expected.triangles)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_in_any_encoding_with_any_polygons(tmp_path, encoding, newline):
    for polygons, expected in ((POLYGONS, 4.5), (POLYGONS[::-1], 4.5), (POLYGONS[:1] * 2, 2), (POLYGONS[1:2], 0.5)):
        mesh = load(tmp_path, "a.PLY", ply(encoding, polygons, newline))
        np.testing.assert_array_equal(mesh.vertices, CORNERS)
        assert area(mesh) == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_obj_with_polygons_relative_indices_and_missing_materials(tmp_path, encoding):
    lines = [f"v {x} {y} {z} 0.5 0.5 0.5" for x, y, z in CORNERS] + ["# café", "mtllib gone.mtl", "vn 0 0 1", "l 1 2"]
    lines += ["f 1/1/1 2/1/1 3/1/1 4/1/1", "f\t1//1 2//1 \\", "5//1 # a wall", "f -6 -5 -4 -3 -2 -1", "v 9 9 9"]
    assert area(load(tmp_path, "a.obj", "\r\n".join(lines).encode(encoding))) == pytest.approx(4.5)


def test_obj_steps_over_short_faces_and_folders_that_end_a_line(tmp_path):
    text = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2\n# C:\\scans\\\nf 1 2 3\nmtllib C:\\\nf 3 2 1\n"
    assert load(tmp_path, "a.obj", text).faces.tolist() == [[0, 1, 2], [2, 1, 0]]


@pytest.mark.parametrize("header", ["OFF\n# by hand\n\n11 3 0\n", "COFF 11 3 0\n", "OFF11 3 0\n", "11 3\n"])
def test_off_with_colours_and_any_polygons(tmp_path, header):
    assert area(load(tmp_path, "a.off", off(header))) == pytest.approx(4.5)


def test_ply_with_undeclared_values_or_padding(tmp_path):
    for content in (ply("ascii").replace(b" -1\n", b" -1 2 0 0\n"), ply("binary_big_endian") + bytes(16)):
        assert area(load(tmp_path, "a.ply", content)) == pytest.approx(4.5)


def test_ply_strips_end_with_their_row_or_at_minus_one(tmp_path):
    content = ply("ascii", [(0, 1, 3, 2, -1, 5, 6, 7), (8, 9, 10)]).replace(b"element face", b"element tristrips")
    assert load(tmp_path, "a.ply", content).faces.tolist() == [[0, 1, 3], [1, 2, 3], [5, 6, 7], [8, 9, 10]]


def test_stl_with_any_name_padding_or_several_solids(tmp_path):
    text = b"solid K\xfcche vertex\n" + stl("stl_ascii").partition(b"\n")[2] + b"\n"
    for content, expected in ((text + text.upper(), 12), (b"solid" + stl("stl")[5:] + b"\n", 6)):
        assert area(load(tmp_path, "a.stl", content)) == pytest.approx(expected)


def test_files_that_other_programs_write(shared_data):
    expected = json.loads((shared_data / "inputs" / "expected.json").read_text())
    wanted = {name: entry for name, entry in expected.items() if entry["type"] in ("mesh", "points")}
    assert len(wanted) >= 21
    for name, entry in wanted.items():
        path = shared_data / "inputs" / name
        if entry["must"] == "refuse":
            with pytest.raises(DataError, match=rf"{name}: .*export"):
                load_mesh(path)
            continue
        if entry["type"] == "mesh":
            mesh = load_mesh(path)
            points = mesh.vertices[mesh.faces].reshape(-1, 3)
            assert (len(mesh.faces), area(mesh)) == pytest.approx((entry["triangles"], entry["area"])), name
        else:
            points = load_points(path)
            assert len(points) == entry["count"], name
        np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], entry["bounds"], atol=1e-6, err_msg=name)


def test_most_meshes_are_one_file(tmp_path):
    assert files_of(tmp_path / "a.obj") == [str(tmp_path / "a.obj")]


def test_concave_faces_keep_their_area_from_any_first_corner(tmp_path):
    rng = np.random.default_rng(0)
    for count in (4, 5, 9, 30) * 5:
        angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
        outline = rng.uniform(0.1, 2, count) * np.exp(1j * angles)
        corners = np.c_[outline.real, outline.imag, np.zeros(count)] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
        text = "".join(f"v {x} {y} {z}\n" for x, y, z in corners) + "f " + " ".join(map(str, range(1, count + 1)))
        expected = (outline.conj() * np.roll(outline, -1)).imag.sum() / 2
        assert area(load(tmp_path, "a.obj", text.encode())) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "file_type"), [("a.stl", "stl"), ("a.stl", "stl_ascii"), ("a.glb", "glb"), ("a.obj", "obj")]
)
def test_other_formats_give_the_same_triangles(tmp_path, name, file_type):
    room = room_mesh()
    content = trimesh.Trimesh(room.vertices, room.faces, process=False).export(file_type=file_type)
    mesh = load(tmp_path, name, content if isinstance(content, bytes) else content.encode())
    np.testing.assert_allclose(mesh.vertices[mesh.faces], room.vertices[room.faces], atol=1e-6)


def test_glb_nodes_move_every_instance(tmp_path):
    scene = trimesh.Scene()
    scene.graph.update("group", matrix=trimesh.transformations.scale_and_translate(2, [0, 10, 0]))
    scene.add_geometry(trimesh.creation.box(), node_name="first", geom_name="cube")
    scene.graph.update("second", "group", matrix=trimesh.transformations.translation_matrix([3, 0, 0]), geometry="cube")
    mesh = load(tmp_path, "a.glb", scene.export(file_type="glb"), up="y", scale=0.5)
    assert area(mesh) == pytest.approx((6 + 24) / 4)
    np.testing.assert_allclose(mesh.vertices.max(axis=0), [3.5, 0.5, 5.5])


def test_doubles_far_from_the_origin_are_kept(tmp_path):
    far = Mesh(room_mesh().vertices.astype(np.float64) + 5e6 + 1e-4, room_mesh().faces)
    np.testing.assert_array_equal(load(tmp_path, "a.ply", encode_ply(far)).vertices, far.vertices)


def test_y_up_turns_without_mirroring(tmp_path):
    content = encode_ply(Mesh(np.array([[100.0, 200, 300]]), np.zeros((1, 3), int)))
    np.testing.assert_allclose(load(tmp_path, "a.ply", content, up="y", scale=0.01).vertices, [[1, -3, 2]])


def test_a_vertex_that_is_not_finite_matters_only_if_used(tmp_path):
    text = b"v nan 0 0\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 2 3 4\n"
    mesh = load(tmp_path, "a.obj", text)
    assert (area(mesh), len(mesh.vertices)) == (0.5, 3)
    with pytest.raises(DataError, match="not finite"):
        load(tmp_path, "a.obj", text + b"f 1 2 3")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ply", b"", "empty"),
        ("a.ply", b"solid", "no PLY header"),
        ("a.ply", ply("ascii", []), "no faces"),
        ("a.ply", ply("ascii", [(0, 1, 11)]), "not among its 11"),
        ("a.ply", ply("ascii").replace(b"face 3", b"face 3000000000"), "3,000,000,000 faces; the limit"),
        ("a.ply", ply("ascii").replace(b"uchar red", b"colour red"), "makes no sense"),
        ("a.ply", ply("ascii") + b"1 2 3\n", "more data"),
        ("a.ply", ply("ascii").replace(b"7 1 1 0", b"7 1,5 1 0"), "line 17 .*decimal point"),
        ("a.obj", b"v 0 0\n", "line 1"),
        ("a.obj", b"v 0,5 0 0\n", "0,5"),
        ("a.glb", b"glTF" + bytes(30), "damaged"),
        ("a.stl", bytes(80) + b"\x09\0\0\0" + bytes(70), "cut short"),
        ("a.stl", stl("stl_ascii") + b"\n" + stl("stl_ascii").rpartition(b"vertex")[0] + b"vertex 1", "cut"),
        ("a.stl", stl("stl_ascii").replace(b"0.5", b"0,5"), "line 4 .*decimal point"),
        ("a.stl", stl("stl_ascii").partition(b"endsolid")[0], "cut short"),
        ("a.stl", b"solid" + stl("stl")[5:-1], "cut short"),
        ("a.stl", stl("stl") + stl("stl"), "more data"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2", "cut short"),
        ("a.obj", b"cstype bezier\nsurf 0 1 0 1 1 2 3 4\n", "export it as polygons"),
        ("a.off", off("OFF 11 4 0\n"), "cut short"),
        ("a.off", off("OFF 11 2 0\n"), "more data"),
        ("a.off", off()[:-8], "line 16 has too few values"),
        ("a.off", off("4OFF 11 3 0\n"), "three-dimensional"),
        ("a.off", off("OFF 11 3000000000 0\n"), "faces; the limit"),
        ("a.glb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.fbx", b"", "must end in .*export it as GLB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_meshes_are_named_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=rf"{name}: .*({cause})"):
        load(tmp_path, name, content)


def test_instances_count_towards_the_face_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(meshes_parsers, "MAX_FACES", 20)
    scene = trimesh.Scene({"cube": trimesh.creation.box()})
    scene.graph.update("again", geometry="cube")
    with pytest.raises(DataError, match="24 faces; the limit"):
        load(tmp_path, "a.glb", scene.export(file_type="glb"))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_cut_files_are_refused_and_changed_ones_never_crash(tmp_path, encoding):
    content, rng = ply(encoding), np.random.default_rng(0)
    for end in range(0, len(content) - 2, 3):
        with pytest.raises(DataError):
            load(tmp_path, "a.ply", content[:end])
    for place in rng.integers(len(content), size=300):
        try:
            mesh = load(tmp_path, "a.ply", content[:place] + rng.bytes(1) + content[place + 1 :])
        except DataError:
            continue
        assert np.isfinite(mesh.vertices[mesh.faces]).all()


def test_points_come_from_ply_npy_and_xyz(tmp_path):
    (tmp_path / "a.ply").write_bytes(ply("binary_big_endian", []))
    np.save(tmp_path / "a.npy", [*CORNERS, [np.nan] * 3])
    np.savetxt(tmp_path / "a.xyz", np.c_[CORNERS, CORNERS])
    for name in ("a.ply", "a.npy", "a.xyz"):
        np.testing.assert_array_equal(load_points(tmp_path / name), CORNERS)
    for bad, cause in ((np.zeros((0, 3)), "no points"), (np.zeros((3, 9)), "shape"), (np.array([{}]), "pickle")):
        np.save(tmp_path / "a.npy", bad)
        with pytest.raises(DataError, match=cause):
            load_points(tmp_path / "a.npy")


def test_meshes_are_looked_for_in_the_given_folder_or_else_near_the_shard(tmp_path):
    shard = str(tmp_path / "7" / "shards-0000.tar")
    with pytest.raises(DataError, match=r"7/scene_ply_7\.ply: .*missing.*--meshes"):
        find_mesh("7", shard, None)
    for path in (tmp_path / "scene_ply_7.ply", tmp_path / "7" / "scene_ply_7.glb"):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        assert find_mesh("7", shard, None) == str(path)
    with pytest.raises(DataError, match="other/scene_ply_7"):
        find_mesh("7", shard, str(tmp_path / "other"))
