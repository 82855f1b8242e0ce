import shutil

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Mesh, UnitResult
from pipeline.cache.store.writer import write_samples
from pipeline.models.geometry.poses import look
from pipeline.models.mesh.index import MeshIndex
from pipeline.report import snippets
from pipeline.report.contents.packing import pack
from pipeline.report.geometry import cutaway, floor_plan, frusta, point_depths, simplified
from tests.support.caches import pipeline
from tests.support.reports import MARKUP, data_of, report, unpack, write_cache
from tests.support.samples import CAMERA, make_sample
from tests.support.shards import ROOM, room_mesh


def test_the_page_is_bounded_and_keeps_the_best_and_worst_views(tmp_path, monkeypatch):
    monkeypatch.setattr(snippets, "MAX_POINTS", 100)
    monkeypatch.setattr(snippets, "MAX_VIEWS", 5)
    monkeypatch.setattr(snippets, "VOLUME_SIDE", 6)
    cache = write_cache(tmp_path, each=5, candidates=40, camera=CAMERA.scaled(8))
    shown = data_of(report(cache, "--snippets", 2, "--key", key := f"3_2 {MARKUP}", "--meshes", tmp_path / "meshes"))
    first, rri = shown["snippets"][0], open_cache(cache)[key]["rri"]
    assert [each["key"][:3] for each in shown["snippets"]] == ["3_2", "0_0", "5_4"]
    assert len(first["values"]["rri"]) <= 8
    assert {rri.argmax(), rri.argmin()} <= set(first["numbers"])
    shapes = [first["arrays"]["points"], first["depth"][0], first["volumes"]["counts"]]
    assert [packed["shape"] for packed in shapes] == [[100, 3], [120, 120], [6, 6, 6]]


def test_a_mesh_of_another_scene_is_left_out(tmp_path):
    cache, meshes = write_cache(tmp_path, scenes=2, each=1), tmp_path / "meshes"
    shutil.copy(meshes / "scene_ply_0.ply", meshes / "scene_ply_1.ply")
    data = data_of(report(cache, "--meshes", meshes))
    assert ["faces" in snippet["arrays"] for snippet in data["snippets"]] == [True, False]
    assert "scene_ply_1.ply" in data["notes"][0]


def test_only_earlier_reports_are_replaced(tmp_path):
    cache, picture = write_cache(tmp_path, scenes=1), tmp_path / "views.png"
    for _ in range(2):
        page = report(cache, "--picture", picture, "--meshes", tmp_path / "meshes")
    assert np.asarray(Image.open(picture)).std() > 10
    assert "no labelled snippet 'x'" in pipeline("report", "--cache", cache, "--out", page, "--key", "x", status=1)
    page.write_text("mine")
    assert "stays" in pipeline("report", "--cache", cache, "--out", page, status=1)
    assert page.read_text() == "mine"


def test_a_large_mesh_is_cropped_and_simplified_in_place():
    room, far = room_mesh(40), np.array([7000.0, -3000, 0])
    twice = Mesh(np.r_[room.vertices + far, room.vertices], np.r_[room.faces, room.faces + len(room.vertices)])
    small = simplified(twice, ROOM + far + [[-1], [1]], 3000)
    assert 1000 < len(small.faces) <= 3000
    np.testing.assert_allclose([small.vertices.min(0), small.vertices.max(0)], ROOM + far, atol=0.05, rtol=0)


def test_the_floor_plan_shows_furniture_from_above_and_walls_at_the_cut():
    room, eye = room_mesh(1), np.array([0, 0, 1.4])
    index = MeshIndex(room.vertices, room.faces)
    cut = floor_plan(room, index, eye)

    def height(*position):
        column, row = (position - cut.box[0]) / (cut.box[1] - cut.box[0]) * cut.heights.shape[::-1]
        return cut.heights[int(row), int(column)] + eye[2]

    np.testing.assert_allclose([height(4, -3), height(0, -3), height(4, -5)], [0.75, 0, 0], atol=0.01)
    assert np.linalg.norm(cut.walls[:, 0] - cut.walls[:, 1], axis=1).sum() == pytest.approx(22 + 3.6, abs=1e-4)
    assert cutaway(room, eye).vertices[:, 2].max() == pytest.approx(0.1)
    assert cutaway(room, eye + 30) is floor_plan(room, index, eye + 30) is None


def test_frusta_and_point_depths_face_the_way_the_camera_does():
    north = look([[1, 2, 3]], np.pi / 2)
    assert np.sign(frusta(north, CAMERA, 1)[0, 1] - [1, 2, 3]).tolist() == [-1, 1, 1]
    (depth,) = point_depths(np.array([[1.51, 4, 3.99], [2.02, 6, 4.98], [1, 0, 3]]), north, CAMERA)
    assert (np.argwhere(depth).tolist(), depth.max()) == ([[30, 75]], 2)


def test_packing_keeps_whole_numbers_and_gaps():
    for values, dtype, tolerance in [([0, 3, 254], "uint8", 0), ([-7.3, np.nan, 0.01], "int16", 2e-4), ([], "int8", 0)]:
        np.testing.assert_allclose(unpack(pack(np.array(values), dtype)), values, atol=tolerance, rtol=0)


def test_a_picture_must_be_named_as_a_png(tmp_path):
    flags = "--cache", tmp_path, "--out", tmp_path / "report.html", "--picture", tmp_path / "views.jpg"
    assert "must end in .png" in pipeline("report", *flags, status=2)


def test_labels_made_without_the_alignment_check_keep_their_mesh(tmp_path):
    sample, result, notes = make_sample(), UnitResult(), []
    result.add("key", "0", sample)
    write_samples(tmp_path / "cache", result, settings={"check_alignment": False})
    (tmp_path / "scene_ply_0.ply").write_bytes(encode_ply(room_mesh()))
    (view,) = snippets.view_snippets(open_cache(tmp_path / "cache"), ["key"], {}, notes, str(tmp_path))
    assert (notes, view.depth_of_points) == ([], False)


def test_a_page_is_of_one_thing_and_takes_only_its_options(tmp_path):
    out = "--out", tmp_path / "page.html"
    for flags, words in [
        ((), "Give one of"),
        (("--cache", tmp_path, "--plan", tmp_path), "Give one of"),
        (("--plan", tmp_path, "--run", "shipped"), "--run is for --cache and --captures"),
    ]:
        assert words in pipeline("report", *flags, *out, status=2)
    assert "takes the --out of" in pipeline("report", "--plan", tmp_path, *out, status=1)
