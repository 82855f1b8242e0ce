import base64
import json
import re
import shutil
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Mesh, UnitResult
from pipeline.cache.store.writer import write_samples
from pipeline.cli import main
from pipeline.models.geometry.poses import look
from pipeline.report import snippets
from pipeline.report.geometry import cutaway, frusta, point_depths, simplified
from pipeline.report.page import pack
from tests.support.samples import CAMERA, make_sample
from tests.support.shards import ROOM, room_mesh

MARKUP = "<img src=x onerror=document.title=1><!--<script> $data é"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]


def invoke(*words, status=0):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def write_cache(folder, scenes=6, each=2, **contents):
    """Every snippet stands in a room of its own scene, whose mesh is in `folder/meshes`."""
    result, room = UnitResult(), room_mesh()
    (folder / "meshes").mkdir(parents=True)
    for scene in range(scenes):
        sample = make_sample(scene, **contents)
        shift = sample["world_from_reference"][:3, 3] * [1, 1, 0] - ROOM.mean(0) * [1, 1, 0]
        mesh = Mesh(room.vertices + shift, room.faces)
        (folder / "meshes" / f"scene_ply_{scene}.ply").write_bytes(encode_ply(mesh))
        for n in range(each):
            own = {"points": mesh.vertices[n::2].astype(np.float32), "rri": np.roll(sample["rri"], n)}
            own |= {name: sample[name][: len(own["points"])] for name in ("obs_count", "inv_dist_std")}
            result.add(f"{scene}_{n} {MARKUP}", str(scene), sample | own)
    write_samples(folder / "cache", result)
    return folder / "cache"


def report(cache, *options):
    invoke("report", "--cache", cache, "--out", page := cache.parent / "report.html", *options)
    return page


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def unpack(packed):
    values = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), packed["type"]).reshape(packed["shape"])
    return np.where(values == packed["missing"], np.nan, values * packed["scale"])


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page offline; any error in it, or any request beyond it, fails the test."""
    tab, faults = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    tab.set_default_timeout(180_000)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("request", lambda request: re.match("file:|data:|blob:", request.url) or faults.append(request.url))
    yield lambda page: (tab.goto(page.as_uri()), settled(tab))[1]
    tab.close()
    assert not faults


def settled(tab):
    tab.wait_for_selector("body[data-ready=true]")
    return tab


def trace(tab, plot, name, path):
    return tab.evaluate(f"document.getElementById('{plot}').data.find(trace => trace.name === '{name}').{path}")


def test_the_page_browses_a_cache_and_a_run(tmp_path, visit):
    cache, run = write_cache(tmp_path, network=True), tmp_path / "run"
    invoke("train-from-cache", "--cache", cache, "--head", "vin-v1", "--out", run, "--epochs", 2)
    summary = json.loads(invoke("evaluate", "--cache", cache, "--run", run, "--split", "all", "--json").stdout)
    page = report(cache, "--run", run, "--split", "all", "--snippets", 12, "--meshes", tmp_path / "meshes")
    tab, data, samples = visit(page), data_of(page), open_cache(cache)

    shown = {snippet["key"]: snippet for snippet in data["snippets"]}
    regrets = {key: max(each["gains"]) - each["gains"][np.argmax(each["scores"])] for key, each in shown.items()}
    assert np.mean([*regrets.values()]) == pytest.approx(summary["regret"], abs=1e-6)
    assert tab.locator("#tiles b").all_inner_texts()[:2] == [f"{summary[name]:.3f}" for name in ("spearman", "regret")]
    assert "trained in the buildings" in tab.inner_text("#notes")
    assert tab.locator("#snippet option").all_text_contents() == list(shown)
    assert tab.title() == "Next-best-view report"
    assert tab.evaluate("document.getElementById('bins').layout.shapes.length") == 14
    history = json.loads((run / "history.json").read_text())["epochs"]
    assert trace(tab, "loss", "training", "y") == [epoch["train_loss"] for epoch in history]

    tab.click("#misses tbody tr")
    key = settled(tab).locator("#snippet option:checked").text_content()
    sample = samples[key]
    assert regrets[key] == max(regrets.values())
    assert trace(tab, "plan", "candidates", "marker.color") == sample["rri"].tolist()
    offsets = sample["world_from_camera"][:, 1, 3] - sample["world_from_reference"][1, 3]
    np.testing.assert_allclose(trace(tab, "plan", "candidates", "y"), offsets, atol=1e-3)
    tab.click("button[data-by=scores]")
    assert trace(settled(tab), "space", "frusta", "line.color")[::12] == shown[key]["scores"]

    tab.locator("#plan .trace:last-child .point").nth(3).click(force=True)
    tab.wait_for_selector("figcaption:has-text('Clicked view')")
    assert "#3," in settled(tab).inner_text("figcaption:has-text('Clicked view')")
    tab.locator("#height").fill("7")
    assert settled(tab).evaluate("document.getElementById('counts').data[0].z") == sample["counts"][7].tolist()

    space = tab.locator("#space")
    before = space.screenshot()
    space.drag_to(space, source_position={"x": 200, "y": 250}, target_position={"x": 330, "y": 250}, steps=3)
    assert tab.evaluate("document.getElementById('space').data.some(trace => trace.type === 'mesh3d')")
    assert space.screenshot() != before


def test_the_page_serves_without_meshes_volumes_or_a_run(tmp_path, visit):
    tab = visit(report(write_cache(tmp_path / "<b>a & b", scenes=1, side=0)))
    assert "<b>a & b" in tab.inner_text("#about")
    assert "without its mesh" in tab.inner_text("#notes")
    assert "points only" in tab.inner_text("#depths")
    assert not any(tab.is_visible(part) for part in ("#results", "#volume-card", "#colouring", "#misses"))
    tab.click("#previous")
    assert settled(tab).locator("#snippet option:checked").text_content() == f"0_1 {MARKUP}"


def test_the_page_is_bounded_and_keeps_the_best_and_worst_views(tmp_path, monkeypatch):
    monkeypatch.setattr(snippets, "MAX_POINTS", 100)
    monkeypatch.setattr(snippets, "MAX_VIEWS", 5)
    monkeypatch.setattr(snippets, "VOLUME_SIDE", 6)
    cache = write_cache(tmp_path, each=5, candidates=40, camera=CAMERA.scaled(8))
    shown = data_of(report(cache, "--snippets", 2, "--key", key := f"3_2 {MARKUP}", "--meshes", tmp_path / "meshes"))
    first, rri = shown["snippets"][0], open_cache(cache)[key]["rri"]
    assert [each["key"][:3] for each in shown["snippets"]] == ["3_2", "0_0", "5_4"]
    assert len(first["gains"]) <= 7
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
    assert "no labelled snippet 'x'" in invoke("report", "--cache", cache, "--out", page, "--key", "x", status=1).output
    page.write_text("mine")
    assert "stays" in invoke("report", "--cache", cache, "--out", page, status=1).output
    assert page.read_text() == "mine"


def test_a_large_mesh_is_cropped_and_simplified_in_place():
    room, far = room_mesh(40), np.array([7000.0, -3000, 0])
    twice = Mesh(np.r_[room.vertices + far, room.vertices], np.r_[room.faces, room.faces + len(room.vertices)])
    small = simplified(twice, ROOM + far + [[-1], [1]], 3000)
    assert 1000 < len(small.faces) <= 3000
    np.testing.assert_allclose([small.vertices.min(0), small.vertices.max(0)], ROOM + far, atol=0.05, rtol=0)


def test_the_floor_plan_shows_furniture_from_above_and_walls_at_the_cut():
    cut = cutaway(room_mesh(1), np.array([[-9, -9, -1], [9, 9, 1.5]]))

    def height(*position):
        column, row = (position - cut.box[0]) / (cut.box[1] - cut.box[0]) * cut.heights.shape[::-1]
        return cut.heights[int(row), int(column)]

    np.testing.assert_allclose([height(4, -3), height(0, -3), height(4, -5)], [0.75, 0, 0], atol=0.01)
    assert np.linalg.norm(cut.walls[:, 0] - cut.walls[:, 1], axis=1).sum() == pytest.approx(22 + 3.6, abs=1e-4)
    assert cut.mesh.vertices[:, 2].max() == pytest.approx(1.5)
    assert cutaway(room_mesh(1), np.array([[20, 20, 0], [30, 30, 1.5]])) is None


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
    assert "must end in .png" in invoke("report", *flags, status=2).output


def test_labels_made_without_the_alignment_check_keep_their_mesh(tmp_path):
    sample, result, notes = make_sample(), UnitResult(), []
    result.add("key", "0", sample)
    write_samples(tmp_path / "cache", result, settings={"check_alignment": False})
    (tmp_path / "scene_ply_0.ply").write_bytes(encode_ply(room_mesh()))
    (view,) = snippets.view_snippets(open_cache(tmp_path / "cache"), ["key"], {}, notes, str(tmp_path))
    assert (notes, view.depth_of_points) == ([], False)
