"""What the first release stored (see released/write_version_1.py) opens whole, scores the same, and can be built on."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from pipeline import Scorer, ViewDataset, open_cache
from pipeline.cache.errors import DataError
from tests.support import caches
from tests.support.shards import write_scene

HEADS = ["sightline", "vin-v1", "vin-v2", "sphereformer"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "released" / "version_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def pipeline(line, config="study.toml", status=0):
    return caches.pipeline(*line.split(), "--config", config, status=status)


def answer(line):
    output = pipeline(f"{line} --json")
    return json.loads(output[output.index("{") :])


@pytest.mark.parametrize("folder", ["cache", "export"])
def test_every_array_is_as_it_was(folder):
    found = {f"{key}/{name}": array for key, sample in open_cache(folder).items() for name, array in sample.items()}
    with np.load("arrays.npz") as expected:
        np.testing.assert_equal(found, dict(expected))
    assert "intact" in pipeline(f"verify --cache {folder}")


@pytest.mark.parametrize("head", HEADS)
def test_a_run_scores_the_same_and_trains_on(head):
    expected, scorer = json.loads(Path("expected.json").read_text()), Scorer.load(f"runs/{head}")
    for key, sample in open_cache("cache").items():
        np.testing.assert_allclose(scorer.score(sample), expected["scores"][head][key], atol=1e-5)
    for folder in ("cache", "export"):
        summary = answer(f"evaluate --cache {folder} --run runs/{head}")
        for name in ("snippets", "unseen", "regret", "loss", "spearman"):
            assert summary[name] == pytest.approx(expected["evaluations"][head][name], abs=1e-4), name
    pipeline(f"predict --run runs/{head} --shards data/2")
    resumed = pipeline(f"train-from-cache --cache cache --out runs/{head} --resume --epochs 3", f"{head}.toml")
    assert "Resuming after epoch 2" in resumed


def test_each_folder_takes_its_next_command():
    assert "0 shards written" in pipeline("export --cache cache --out export")
    assert "6 shards computed" in pipeline("label --shards data --cache cache")
    assert "0 shards computed, 6 already done" in pipeline("label --shards data --cache cache")
    assert "0 shards computed, 6 already done" in pipeline("cache-evl --shards data --cache cache --evidence-only")
    for folder in ("cache", "export"):
        assert "fitting one" not in pipeline(f"train-from-cache --cache {folder} --out new-{folder} --epochs 1")
    pipeline("report --cache cache --run runs/sightline --out report.html --snippets 2")
    write_scene("data", "6")
    assert "1 shards computed, 6 already done, 0 failed; 14 snippets" in pipeline("label --shards data --cache cache")


def test_labels_are_computed_as_they_were():
    pipeline("label --shards data --cache again")
    again = open_cache("again")
    for key, sample in open_cache("cache").items():
        np.testing.assert_allclose(again[key]["rri"], sample["rri"], atol=1e-5)


def test_a_plan_gains_a_policy_and_keeps_its_rows():
    before = json.loads(Path("plan/plan.json").read_text())
    line = "plan --shards data --policy random --steps 2 --out plan"
    assert 'max_climb was "inf" and is now 0.5' in pipeline(line, status=1)
    summary = answer(f"{line} --max-climb inf")
    assert list(summary["policies"]) == ["oracle", "coverage", "sightline", "random"]
    after = json.loads(Path("plan/plan.json").read_text())
    for policy, rollouts in before["rollouts"].items():
        assert all(figures.items() <= after["rollouts"][policy][key].items() for key, figures in rollouts.items())
    assert summary["policies"]["oracle"]["error"] == before["policies"]["oracle"]["error"]
    assert len(list(Path("plan").rglob("transforms.json"))) == 4 * 12


def test_new_volumes_join_old_labels_only_of_the_same_snippets():
    evl = "cache-evl --cache with-states --evidence-only --shards"
    pipeline(f"{evl} data/1")
    assert len(open_cache("with-states").keys_with("rri", "counts")) == 2 + 4
    refused = pipeline("cache-evl --cache with-target --evidence-only --shards other-walk", status=1)
    assert "other poses or points" in refused


def test_labels_and_volumes_of_different_walks_no_longer_pass():
    with pytest.raises(DataError, match="other poses or points"):
        open_cache("mixed")
    assert "intact" not in pipeline("verify --cache mixed", status=1)
    pipeline("cache-evl --shards data/0 --cache mixed --evidence-only --overwrite")
    assert len(open_cache("mixed").keys_with("rri", "counts")) == 2


def test_target_labels_of_the_old_meaning_open_but_do_not_mix():
    old = caches.contents("with-target")
    label = "label --cache with-target --target-object table --shards"
    assert "only the points in the box" in pipeline(f"{label} data", status=1)
    assert caches.contents("with-target") == old != {}
    assert "12 snippets" in pipeline(f"{label} data --overwrite")


def test_labels_that_a_ground_plane_swamped_are_redone():
    label = "label --shards on-a-plane --cache with-plane"
    assert "surface outside its building" in pipeline(label, status=1)
    swamped = max(sample["rri"].max() for sample in open_cache("with-plane").values())
    assert "a ground plane" in pipeline(f"{label} --overwrite")
    assert max(sample["rri"].max() for sample in open_cache("with-plane").values()) > 5 * swamped


@pytest.mark.parametrize("folder", ["with-states", "export-with-states"])
def test_states_stay_but_are_not_judged(folder):
    assert len(open_cache(folder).keys_with("rri")) == 8
    assert answer(f"evaluate --cache {folder} --run runs/sightline")["snippets"] == 2


def test_states_that_outlived_their_labels_do_not_count():
    assert len(open_cache("stale-states")) == 2
    assert "unused: 1 units" in pipeline("status --cache stale-states")


@pytest.mark.parametrize(("folder", "shards"), [("cache", "data"), ("with-states", "data/1 data/2")])
def test_labelling_again_adds_coverage_and_changes_nothing_else(folder, shards):
    before = {key: dict(sample) for key, sample in open_cache(folder).items()}
    assert "run `pipeline label` again" in pipeline(f"fit-binner --cache {folder} --metric coverage", status=1)
    for some in shards.split():
        pipeline(f"label --shards {some} --cache {folder}")
    after = open_cache(folder)
    np.testing.assert_equal({key: {name: after[key][name] for name in before[key]} for key in after}, before)
    assert all(after[key]["coverage_gain"].max() > 0 for key in after if not after.is_state(key))
    assert "coverage_gain" in ViewDataset(folder, "all")[0]
