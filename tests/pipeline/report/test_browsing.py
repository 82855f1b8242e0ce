"""The page of a cache and a run, in a browser."""

import re

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Mesh, UnitResult
from pipeline.cache.sources.atek.layout import snippet_key
from pipeline.cache.store.writer import write_samples
from pipeline.models.geometry.poses import look
from pipeline.report.style import COLOURS
from tests.support.caches import as_json, pipeline
from tests.support.reports import MARKUP, data_of, report, write_cache
from tests.support.samples import make_sample
from tests.support.shards import ROOM, room_mesh

SCENES, CANDIDATES, WING = [f"700000{n}" for n in range(6)], 36, np.array([30.0, 0, 0])
OUTSIDE = snippet_key(SCENES[0], 0)


def crowded_sample(seed):
    """Its cameras stand 12 cm apart, but for two that stand alone and have the best and the worst view.

    Most views gain next to nothing. The best one sees a wall at 8 m, and all others one at 0.4 m.
    """
    sample, rng = make_sample(seed, candidates=CANDIDATES, network=True), np.random.default_rng(seed)
    offsets = np.column_stack([*np.divmod(np.arange(CANDIDATES), 6), np.zeros(CANDIDATES)]) * 0.12
    offsets[[0, -1]] = [[-1, -1, 0], [1.5, -0.8, 0]]
    views = look(sample["world_from_reference"][:3, 3] + offsets, rng.uniform(-np.pi, np.pi, CANDIDATES))
    rri = np.geomspace(0.9, 1e-5, CANDIDATES) * rng.uniform(0.95, 1.05, CANDIDATES)
    depth = np.full((CANDIDATES, 120, 120), 0.4, np.float32)
    depth[0] = 8
    return sample | {"world_from_camera": views, "rri": rri.astype(np.float32), "depth": depth}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each scene is a room, and another one 30 m away. The first snippet shown is outside the test split."""
    root, result, room = tmp_path_factory.mktemp("browsing"), UnitResult(), room_mesh()
    for seed, scene in enumerate(SCENES):
        for number in range(2):
            result.add(snippet_key(scene, number), scene, sample := crowded_sample(seed))
        near = room.vertices + (sample["world_from_reference"][:3, 3] - ROOM.mean(0)) * [1, 1, 0]
        mesh = Mesh(np.r_[near, near + WING], np.r_[room.faces, room.faces + len(near)])
        (root / f"scene_ply_{scene}.ply").write_bytes(encode_ply(mesh))
    write_samples(root / "cache", result, settings={"check_alignment": False})
    split = "--val-scenes", SCENES[2], "--test-scenes", ",".join(SCENES[3:])
    pipeline("fit-binner", "--cache", root / "cache", *split)
    pipeline("train-from-cache", "--cache", root / "cache", "--head", "vin-v1", "--out", root / "run", "--epochs", 2)
    return root


@pytest.fixture(scope="module")
def page(root):
    return report(root / "cache", "--run", root / "run", "--key", OUTSIDE, "--snippets", 6, "--meshes", root)


def test_a_click_in_the_middle_of_an_arrow_picks_it_and_the_plan_zooms(page, visit):
    reader, tried = visit(page), list(range(1, CANDIDATES, 4))
    reader.bring_up("#plan")
    assert [reader.click(*reader.arrows()[n]).numbered("Clicked view") for n in tried] == tried
    before = reader.arrows()
    reader.tab.mouse.move(*before[14])
    reader.tab.mouse.wheel(0, -100)
    reader.tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    after = reader.arrows()
    np.testing.assert_allclose(after - before[14], 1.2 * (before - before[14]), atol=1.5)


@pytest.mark.parametrize("part", ["#plan", "#space"])
def test_the_wheel_scrolls_the_page_past_a_picture_that_was_not_clicked(page, visit, part):
    reader = visit(page)
    reader.tab.mouse.move(*reader.bring_up(part).mean(axis=0))
    before = reader.tab.evaluate("scrollY")
    reader.tab.mouse.wheel(0, 200)
    reader.tab.wait_for_function("(before) => scrollY > before + 100", arg=before, timeout=20_000)


def test_the_3d_view_marks_the_notable_views_and_takes_clicks_from_any_side(page, visit):
    reader = visit(page).press("#next")
    middle = reader.bring_up("#space").mean(axis=0)
    at_first = np.median(reader.spots("#space", COLOURS["best"]), axis=0) - middle
    for mark, number in [("best", 0), ("worst", CANDIDATES - 1)]:
        assert len(spots := reader.spots("#space", COLOURS[mark])) > 20
        assert reader.click(*np.median(spots, axis=0)).numbered("Clicked view") == number
        assert np.linalg.norm(reader.spots("#space", COLOURS["ink"]) - np.median(spots, axis=0), axis=1).min() < 25
        reader.click(*reader.arrows()[20]).tab.mouse.move(*middle)
        reader.tab.mouse.down()
        reader.tab.mouse.move(*middle + np.array([90, 0]), steps=3)
        reader.tab.mouse.up()
        reader.tab.mouse.wheel(0, 60)
        assert reader.wait().numbered("Clicked view") == 20
    assert len(reader.spots("#space", COLOURS["chosen"])) > 10
    reader.click(*reader.corners("#space")[0] + 8, times=2)
    again = np.median(reader.spots("#space", COLOURS["best"]), axis=0) - reader.corners("#space").mean(axis=0)
    np.testing.assert_allclose(again, at_first, atol=6)


def test_the_scatter_plot_has_marks_on_top_and_a_legend_and_the_score_is_written_out(page, visit):
    reader = visit(page).press("#next")
    assert {"Best view", "Worst view", "The head's choice"} <= set(
        reader.tab.locator("#ranking .legendtext").all_text_contents()
    )
    assert reader.tab.locator("#ranking .scatterlayer .trace").first.locator(".point").count() == CANDIDATES
    reader.bring_up("#plan")
    values = data_of(page)["snippets"][1]["values"]
    text = reader.click(*reader.arrows()[7]).tab.inner_text("#picked")
    assert all(f"{values[name][7]:.3f}" in text for name in ("scores", "rri", "coverage"))
    reader.press("button[data-by=coverage]")
    assert reader.numbered("Best view") == np.argmax(values["coverage"])


def test_a_snippet_outside_the_split_has_no_choice_of_the_head(page, visit):
    reader = visit(page).press("#next")
    assert reader.numbered("head's choice") is not None
    assert reader.press("#previous").numbered("head's choice") is None


def test_a_double_click_shows_the_whole_storey_of_the_present_snippet(root, page, visit):
    reader = visit(page).press("#next")
    frame, sample = reader.bring_up("#plan"), open_cache(root / "cache")[data_of(page)["snippets"][1]["key"]]
    close_up = reader.arrows()
    arrows = reader.click(*frame[0] + 80, times=2).arrows()
    places = sample["world_from_camera"][:, :2, 3] - sample["world_from_reference"][:2, 3]
    pixels = np.polyfit(places[:, 0], arrows[:, 0], 1)[0]
    storey = (ROOM - ROOM.mean(0) + [np.zeros(3), WING])[:, :2]
    on_screen = (arrows - pixels * places * [1, -1]).mean(axis=0) + pixels * storey * [1, -1]
    assert ((on_screen > frame[0] - 10) & (on_screen < frame[1] + 10)).all()
    assert np.ptp(on_screen[:, 0]) > 0.8 * np.ptp(frame[:, 0])
    np.testing.assert_allclose(reader.click(*frame[0] + 80, times=2).arrows(), close_up, atol=1)


def test_the_first_screen_explains_itself_and_compares_with_the_strongest_baseline(root, page, visit):
    reader = visit(page)
    first_screen = reader.tab.evaluate(
        """() => [...document.querySelectorAll("p, h2, .card")].filter((element) => {
            const box = element.getBoundingClientRect();
            return box.height && box.bottom <= innerHeight;
        }).map((element) => element.innerText).join(" ")"""
    )
    for words in ("Relative Reconstruction Improvement", "lower is better", "higher is better", "most unknown volume"):
        assert words in first_screen
    judged = ("--cache", root / "cache", "--run", root / "run", "--metric")
    rri, coverage = (as_json("evaluate", *judged, metric) for metric in ("rri", "coverage"))
    strongest = min(rri["baselines"].values(), key=lambda baseline: baseline["regret"])
    expected = [x for row in (rri, strongest) for x in (row["regret"], *row["intervals"]["regret"])]
    shown = re.findall(r"\d\.\d+", reader.tab.locator("#tiles .card", has_text="Regret").inner_text())
    assert shown == [f"{x:.3f}" for x in expected]
    assert f"{coverage['regret']:.3f}" in reader.press("summary").tab.inner_text("#other-baselines")


def test_the_keyboard_reaches_the_candidates_and_the_worst_misses(page, visit):
    reader, data = visit(page), data_of(page)

    def tab_to(selector):
        for _ in range(40):
            reader.tab.keyboard.press("Tab")
            if reader.tab.evaluate("(selector) => Boolean(document.activeElement.closest(selector))", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#plan")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        reader.tab.keyboard.press(key)
    assert reader.wait().numbered("Clicked view") == 2
    tab_to("#misses")
    reader.tab.keyboard.press("Enter")
    regrets = {x["key"]: 0.9 - x["values"]["rri"][np.argmax(x["values"]["scores"])] for x in data["snippets"][1:]}
    worst = data["results"]["misses"][0]
    assert worst["key"] in reader.wait().tab.inner_text("#facts")
    assert regrets[worst["key"]] == pytest.approx(max(regrets.values()), abs=0.05)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_clicks_depth_map_is_in_sight_and_nothing_is_cut_off(page, visit, width):
    reader = visit(page, width)
    reader.bring_up("#plan", "end")
    assert reader.click(*reader.arrows()[0]).is_on_screen("#depth-picked")
    cut_off = reader.tab.evaluate(
        """() => [...document.querySelectorAll("html, #tiles, .card:not(figure), #tiles *, td")].filter((element) => (
            element.scrollWidth > element.clientWidth + 1 && element.clientWidth
            || element.getBoundingClientRect().right > innerWidth
        )).map((element) => element.outerHTML.slice(0, 80))"""
    )
    assert cut_off == []


def test_depth_maps_share_one_scale_and_slices_have_keys(root, page, visit):
    reader = visit(page)
    far, near = (np.median(reader.pixels(f"#depth-{mark}"), axis=(0, 1)) for mark in ("best", "worst"))
    assert (near - far).sum() > 300
    counts = open_cache(root / "cache")[OUTSIDE]["counts"]
    assert reader.tab.locator("figure:has(> #counts)").inner_text().split()[-2:] == ["0", str(counts.max())]
    reader.tab.locator("#height").fill("7")
    shown = reader.pixels("#counts")[::-1].sum(axis=2)
    cells = ((np.arange(12) + 0.5) * len(shown) / 12).astype(int)
    assert np.corrcoef(shown[np.ix_(cells, cells)].ravel(), counts[7].ravel())[0, 1] < -0.99


def test_the_class_edges_stand_apart_in_both_histograms(root, page, visit):
    lines = visit(page).tab.locator("#bins .shapelayer path")
    places = lines.evaluate_all("lines => lines.map((line) => line.getBoundingClientRect().x)")
    assert len(places) == 14 and np.diff(places).min() > 4
    is_line = (np.asarray(Image.open(root / "cache/binner.png").convert("L")) < 130).mean(axis=0) > 0.7
    assert (np.diff(is_line.astype(int)) > 0).sum() >= 14


def test_the_list_has_short_names_skips_what_it_passes_and_survives_a_reload(page, visit):
    reader = visit(page)
    assert max(map(len, reader.tab.locator("#snippet option").all_text_contents())) < 25
    drawn = reader.tab.evaluate(
        """async () => {
            const drawn = [], list = document.getElementById("snippet"), facts = document.getElementById("facts");
            new MutationObserver(() => drawn.push(facts.textContent)).observe(facts, { childList: true });
            for (const number of [1, 2, 3, 4]) {
                list.selectedIndex = number;
                list.dispatchEvent(new Event("change"));
                await null;
            }
            while (document.body.dataset.ready !== "true") await new Promise(requestAnimationFrame);
            return drawn;
        }"""
    )
    assert len(drawn) == 1
    reader.bring_up("#plan")
    name = reader.click(*reader.arrows()[9]).chosen_in_list
    reader.tab.reload()
    assert (reader.wait().chosen_in_list, reader.numbered("Clicked view")) == (name, 9)


def test_the_page_serves_without_meshes_volumes_or_a_run_and_text_stays_text(tmp_path, visit):
    reader = visit(report(write_cache(tmp_path / "<b>a & b", scenes=1, side=0)))
    assert "<b>a & b" in reader.tab.inner_text("#about")
    assert "without its mesh" in reader.tab.inner_text("#notes")
    assert "points only" in reader.tab.inner_text("#browser")
    assert not any(reader.tab.is_visible(part) for part in ("#results", "#volume-card", "#ranking", "#misses"))
    assert reader.press("#previous").chosen_in_list == f"0_1 {MARKUP}"
    assert reader.tab.title() == "Next-best-view report"
