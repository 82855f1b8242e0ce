import base64
import json
import struct

import numpy as np
import pytest

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import files_of, load_mesh

TRIANGLE = np.array([[1, 0, 0], [0, 2, 0], [0, 0, 3]], np.float32)
QUARTER_TURN_ABOUT_Z = [0, 0, 0.5**0.5, 0.5**0.5]
TURNED = np.array([[0, 1, 0], [-2, 0, 0], [0, 0, 3]])
COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


class Model:
    """A glTF of one node with one primitive, to be changed by a test."""

    def __init__(self, positions=TRIANGLE, **accessor):
        self.data, self.node = b"", {"mesh": 0}
        self.primitive = {"attributes": {"POSITION": 0}}
        self.tree = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [self.node]}
        self.tree |= {"meshes": [{"primitives": [self.primitive]}], "accessors": [], "bufferViews": []}
        self.add(positions, positions.dtype, **accessor)

    def add(self, values, dtype="float32", **accessor):
        """The new accessor's index, which is also its view's."""
        values, index = np.asarray(values, dtype), len(self.tree["accessors"])
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values[0].size]
        self.tree["bufferViews"].append({"buffer": 0, "byteOffset": len(self.data), "byteLength": values.nbytes})
        usual = {"bufferView": index, "componentType": COMPONENT_TYPES[values.dtype.name], "count": len(values)}
        self.tree["accessors"].append(usual | {"type": kind} | accessor)
        self.data += values.tobytes() + bytes(-values.nbytes % 4)
        return index

    def instance(self, **attributes):
        self.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}

    def text(self, **buffer):
        return json.dumps(self.tree | {"buffers": [{"byteLength": len(self.data), **buffer}]}).encode()

    def glb(self, **buffer):
        text = self.text(**buffer)
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN") + self.data
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


@pytest.fixture
def triangles(tmp_path):
    def load(content, name="a.glb"):
        (tmp_path / name).write_bytes(content.glb() if isinstance(content, Model) else content)
        mesh = load_mesh(tmp_path / name)
        return mesh.vertices[mesh.faces]

    return load


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantised_positions(triangles, dtype):
    limits = np.iinfo(dtype)
    stored = np.diag([limits.max, limits.min, 1]).astype(dtype)
    assert_close(triangles(Model(stored)), [stored])
    assert_close(triangles(Model(stored, normalized=True)), [np.diag([1, -1 if limits.min else 0, 1 / limits.max])])


def test_interleaved_positions_whose_last_row_ends_the_view(triangles):
    model = Model(np.c_[np.full(3, 9, np.float32), TRIANGLE], type="VEC3", byteOffset=4)
    model.tree["bufferViews"][0]["byteStride"] = 16
    assert_close(triangles(model), [TRIANGLE])


@pytest.mark.parametrize("has_base", [True, False])
def test_sparse_values_replace_those_of_the_base(triangles, has_base):
    model = Model() if has_base else Model(bufferView=None)
    rows = {"bufferView": model.add([0, 2], "uint8"), "byteOffset": 1, "componentType": 5121}
    model.tree["accessors"][0]["sparse"] = {"count": 1, "indices": rows, "values": {"bufferView": model.add([[7] * 3])}}
    assert_close(triangles(model), [[*TRIANGLE[:2] * has_base, [7, 7, 7]]])


@pytest.mark.parametrize(
    ("mode", "indices", "faces"),
    [
        (4, [4, 2, 1], [[4, 2, 1]]),
        (5, None, [[0, 1, 2], [1, 3, 2], [2, 3, 4]]),
        (5, [0, 1, 2, 2, 3, 3, 4, 0], [[0, 1, 2], [3, 0, 4]]),
        (6, None, [[0, 1, 2], [0, 2, 3], [0, 3, 4]]),
    ],
)
def test_lists_strips_and_fans_but_no_lines(triangles, mode, indices, faces):
    positions = np.random.default_rng(0).random((5, 3), np.float32)
    model = Model(positions)
    model.primitive |= {"mode": mode, "indices": indices and model.add(indices, "uint8")}
    model.tree["meshes"][0]["primitives"] += [{"attributes": {"POSITION": 0}, "mode": 1}, {"attributes": {}}]
    assert_close(triangles(model), positions[faces])


def test_nodes_scale_then_turn_then_move_within_their_parents(triangles):
    model = Model()
    model.node |= {"scale": [2, 1, 1], "rotation": QUARTER_TURN_ABOUT_Z, "translation": [5, 0, 0], "camera": 0}
    model.tree["nodes"].append({"children": [0], "matrix": [1, 0, 0, 0, 0, 0, 1, 0, 0, -1, 0, 0, 0, 0, 10, 1]})
    model.tree["scenes"] = [{"nodes": [1]}]
    assert_close(triangles(model), [[[5, 0, 12], [3, 0, 10], [5, -3, 10]]])


def test_a_mirrored_node_keeps_its_outside(triangles):
    model = Model()
    model.node["scale"] = [-1, 1, 1]
    assert_close(triangles(model), [TRIANGLE[::-1] * [-1, 1, 1]])


def test_instances_lie_in_their_nodes_frame(triangles):
    model = Model()
    turns = model.add([[0, 0, 0, 127], [0, 0, 90, 90]], "int8", normalized=True)
    model.instance(TRANSLATION=model.add([[0, 0, 0], [0, 0, 5]]), ROTATION=turns, SCALE=model.add([[3] * 3, [1] * 3]))
    model.node["scale"] = [2, 2, 2]
    assert_close(triangles(model), [6 * TRIANGLE, 2 * np.add(TURNED, [0, 0, 5])])


def test_a_nodes_morph_weights_win_over_its_meshs(triangles):
    model = Model()
    model.primitive["targets"] = [{"NORMAL": 0}, {"POSITION": model.add(np.ones((3, 3)))}]
    model.tree["meshes"][0]["weights"] = [1, 0.5]
    model.tree["nodes"].append({"mesh": 0, "weights": [0, 2]})
    model.tree["scenes"] = [{"nodes": [0, 1]}]
    assert_close(triangles(model), [TRIANGLE + 0.5, TRIANGLE + 2])


def skinned():
    model = Model()
    model.node |= {"skin": 0, "translation": [100, 0, 0]}
    model.tree["nodes"] += [{"rotation": QUARTER_TURN_ABOUT_Z}, {"translation": [0, 0, 5]}]
    model.tree["scenes"] = [{"nodes": [0, 1, 2]}]
    one_down = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, -1, 1]
    model.tree["skins"] = [{"joints": [1, 2], "inverseBindMatrices": model.add([np.eye(4).ravel(), one_down])}]
    for joint, weights in enumerate([(1, 0, 0.5), (0, 1, 0.5)]):
        model.primitive["attributes"][f"JOINTS_{joint}"] = model.add([[joint, 0, 0, 0]] * 3, "uint8")
        model.primitive["attributes"][f"WEIGHTS_{joint}"] = model.add([[weight, 0, 0, 0] for weight in weights])
    return model


def test_joints_alone_place_a_skinned_mesh(triangles):
    assert_close(triangles(skinned()), [[[0, 1, 0], [0, 2, 4], [0, 0, 5]]])


def test_only_what_is_visible_in_the_default_scene_counts(triangles):
    model = Model()
    hidden = {"children": [3], "extensions": {"KHR_node_visibility": {"visible": False}}}
    model.tree["nodes"] += [{"mesh": 0, "scale": [2, 2, 2]}, hidden, {"mesh": 0}]
    model.tree |= {"scenes": [{"nodes": [0]}, {"nodes": [1, 2]}], "scene": 1}
    model.tree["extensionsRequired"] = ["KHR_node_visibility", "KHR_texture_basisu", "KHR_materials_unlit"]
    assert_close(triangles(model), [2 * TRIANGLE])
    del model.tree["scenes"], model.tree["scene"]
    assert_close(triangles(model), [TRIANGLE, 2 * TRIANGLE])


def test_a_buffer_in_a_data_uri(triangles, tmp_path):
    model = Model()
    text = model.text(uri="data:application/gltf-buffer;base64," + base64.b64encode(model.data).decode())
    assert_close(triangles(b"\xef\xbb\xbf" + text, "a.gltf"), [TRIANGLE])
    assert files_of(tmp_path / "a.gltf") == [str(tmp_path / "a.gltf")]


@pytest.mark.parametrize("uri", ["d%C3%A9j%C3%A0/a%20b.bin", "./déjà/a b.bin", "déjà\\a b.bin"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_buffers_are_found_beside_the_file(tmp_path, uri, is_remote):
    model, folder = Model(), f"memory:/{tmp_path}" if is_remote else str(tmp_path)
    files.write_bytes(buffer := f"{folder}/déjà/a b.bin", model.data)
    for url, content in ((f"{folder}/a.gltf", model.text(uri=uri)), (f"{folder}/a.GLB", model.glb(uri=uri))):
        files.write_bytes(url, content)
        assert_close(load_mesh(url).vertices, TRIANGLE)
        assert files_of(url) == [url, buffer]


@pytest.mark.parametrize(
    "uri", ["{}/a.bin", "file://{}/a.bin", "../a.bin", "x/%2E%2E/..%2Fa.bin", "memory://a.bin", "C:\\a.bin", "x::a.bin"]
)
def test_buffers_elsewhere_are_not_read(tmp_path, uri):
    model, path = Model(), tmp_path / "inner" / "a.gltf"
    (tmp_path / "a.bin").write_bytes(model.data)
    files.write_bytes(str(path), model.text(uri=uri.format(tmp_path)))
    for read in (load_mesh, files_of):
        with pytest.raises(DataError, match=r"a\.gltf: .*not in its folder"):
            read(path)


def test_a_missing_or_short_buffer_is_named(triangles, tmp_path):
    with pytest.raises(DataError, match=r"a\.gltf: .*a\.bin: no such file.*export it as GLB"):
        triangles(Model().text(uri="a.bin"), "a.gltf")
    (tmp_path / "a.bin").write_bytes(bytes(35))
    with pytest.raises(DataError, match=r"a\.gltf: .*a\.bin has only 35 of 36 bytes"):
        triangles(Model().text(uri="a.bin"), "a.gltf")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.tree.update(extensionsRequired=["KHR_draco_mesh_compression"]), "without compression"),
        (lambda model: model.tree.update(extensionsRequired=["ACME_bend"]), "ACME_bend"),
        (lambda model: model.tree.update(extensionsUsed=["CESIUM_RTC"]), "CESIUM_RTC"),
        (lambda model: model.tree.update(asset={"version": "1.0"}, nodes={}), "export it as glTF 2.0"),
        (lambda model: model.tree.update(scenes=[{}, {}]), "2 scenes and no default"),
        (lambda model: model.node.update(children=[0]), "in the scene twice"),
        (lambda model: model.node.update(mesh=-1), "nodes.0.mesh"),
        (lambda model: model.node.update(mesh=1), "that it lacks"),
        (lambda model: model.primitive.update(indices=model.add([0, 1, 3], "uint8")), "names a vertex"),
        (lambda model: model.primitive.update(indices=model.add([0, 1, 2, 0], "uint8")), "4 corners"),
        (lambda model: model.primitive.update(indices=model.add([0, 1, 2])), "should hold indices"),
        (lambda model: model.tree["accessors"][0].pop("bufferView"), "has no data"),
        (lambda model: model.tree["accessors"][0].update(count=6), "beyond its data"),
        (lambda model: model.tree["accessors"][0].update(count=10**12), "vertices; the limit"),
        (lambda model: model.instance(SCALE=0, TRANSLATION=model.add([[0, 0, 0]])), "differ in length"),
        (lambda model: model.instance(SCALE=model.add([[1] * 3], count=2 * 10**7)), "instances; the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_right_is_refused(triangles, change, cause):
    change(model := Model())
    with pytest.raises(DataError, match=rf"a\.glb: .*{cause}"):
        triangles(model)


def test_a_small_file_of_ten_billion_faces_is_refused(triangles):
    model = Model()
    model.primitive["indices"] = model.add([0, 1, 2] * 100_000, "uint8")
    model.instance(TRANSLATION=model.add(np.zeros((100_000, 3))))
    with pytest.raises(DataError, match="10,000,000,000 faces; the limit"):
        triangles(model)


def test_cut_files_are_refused_and_changed_ones_never_crash(triangles):
    content, rng = skinned().glb(), np.random.default_rng(0)
    for end in range(0, len(content), 7):
        with pytest.raises(DataError):
            triangles(content[:end])
    for place in (place for place, byte in enumerate(content) if chr(byte).isdigit()):
        try:
            found = triangles(content[:place] + str(rng.integers(10)).encode() + content[place + 1 :])
        except DataError:
            continue
        assert np.isfinite(found).all()
