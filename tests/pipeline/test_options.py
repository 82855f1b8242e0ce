"""An option that is given takes effect, or is refused."""

import json
import re

import numpy as np
import pytest

from pipeline import Scorer, open_cache
from tests.support.caches import QUICK_LABELS, pipeline
from tests.support.samples import write_cache
from tests.support.shards import write_scene


@pytest.fixture
def label(tmp_path):
    write_scene(tmp_path / "data")
    (tmp_path / "c.toml").write_text(QUICK_LABELS)
    return "label", "--shards", tmp_path / "data", "--cache", tmp_path / "cache", "--config", tmp_path / "c.toml"


def test_a_meshes_folder_must_exist_even_when_all_is_labelled(label, tmp_path):
    pipeline(*label)
    assert "typo: no such folder" in pipeline(*label, "--meshes", tmp_path / "typo", status=1)
    assert "it is a file" in pipeline(*label, "--meshes", tmp_path / "c.toml", status=1)
    assert "has no mesh of 1; the labels stay" in pipeline(*label, "--meshes", tmp_path)


@pytest.mark.parametrize(("count", "shares"), [(10, [5, 3, 2]), (3, [1, 1, 1]), (20, [10, 6, 4])])
def test_candidates_are_shared_among_a_mixture(label, tmp_path, count, shares):
    mixture = "[label]\ncamera.scale = 0.05\ncandidates.mixture = [{count = 5}, {count = 3}, {count = 2}]"
    (tmp_path / "c.toml").write_text(mixture)
    assert "3 laws needs at least" in pipeline(*label, "--candidates", 2, status=1)
    pipeline(*label, "--candidates", count)
    for sample in open_cache(tmp_path / "cache").values():
        assert np.bincount(sample["candidate_component"]).tolist() == shares


def test_a_commands_own_table_beats_the_top_of_the_file(tmp_path):
    (tmp_path / "c.toml").write_text('workers = 8\nthreads = 2\ndevice = "cuda"\n[train]\nworkers = 3\ndevice = "cpu"')
    flags = "--cache", write_cache(tmp_path / "cache", snippets=1), "--out", tmp_path / "run", "--epochs", 1
    pipeline("train-from-cache", *flags, "--config", tmp_path / "c.toml")
    settings = Scorer.load(tmp_path / "run").record.train
    assert (settings.workers, settings.threads, settings.device) == (3, 2, "cpu")


def test_a_report_without_a_run_shows_its_split(tmp_path):
    def scenes(*flags):
        pipeline("report", "--cache", tmp_path / "cache", "--out", tmp_path / "report.html", *flags)
        return set(re.findall(r'"key":"scene(\d)_', (tmp_path / "report.html").read_text()))

    write_cache(tmp_path / "cache", snippets=1, side=0)
    assert (scenes(), scenes("--split", "val")) == (set("012345"), {"1"})
    pipeline("fit-binner", "--cache", tmp_path / "cache", "--val-scenes", 0, "--test-scenes", "3,4")
    assert scenes("--split", "test") == {"3", "4"}


@pytest.mark.parametrize(
    "line",
    [
        "score --mesh a.ply --points p.ply --cameras c.json --mesh b.ply",
        "label --shards a --shards=b --cache c",
        "fit-binner --cache c --test-scenes 1 --test-scenes 2",
        "synth --out a --out b",
    ],
)
def test_the_first_of_two_names_is_not_dropped(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is given more than once" in pipeline(*line.split(), status=2)


def test_how_to_read_a_mesh_needs_a_mesh(tmp_path):
    assert "none is named" in pipeline("synth", "--out", tmp_path, "--mesh-up", "y", "--scenes", 1, status=1)


def test_too_many_depths_are_refused_before_the_mesh_is_opened(label, tmp_path):
    (tmp_path / "data/1/scene_ply_1.ply").write_text("never read")
    (tmp_path / "c.toml").write_text("label.camera.scale = 16")
    assert "884,736,000 pixels, and the limit is" in pipeline(*label, "--store-depth", status=1)
    assert json.loads(pipeline("status", "--cache", tmp_path / "cache", "--json"))["snippets"] == 0
