import json

import numpy as np
import pytest

from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.models.errors import InputError
from pipeline.models.learning.binner import BinnerSettings, Provenance, class_edges, fit_bins
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.binner import fit as stage
from pipeline.stages.binner.fit import binner_for_training, fit_binner
from pipeline.stages.binner.stored import BINNER
from pipeline.stages.feedback import SILENT, Feedback
from tests.support.samples import write_cache


def fit(rri, stages=None, **settings):
    return fit_bins(rri, np.zeros(len(rri)) if stages is None else stages, BinnerSettings(**settings), Provenance())


@pytest.fixture
def cache(tmp_path):
    return write_cache(tmp_path / "cache", side=0, points=10, settings={"seed": 0})


def test_edges_are_the_quantiles_of_the_finite_labels():
    rri = np.random.default_rng(0).exponential(0.05, 1500).astype(np.float32)
    binner = fit(np.append(rri, [np.nan, np.inf]))
    assert binner.edges == pytest.approx(np.quantile(rri.astype(float), np.arange(1, 15) / 15), rel=1e-12)
    assert (binner.method, binner.bin_counts) == ("quantiles", (100,) * 15)
    assert binner.priors == pytest.approx(np.arange(14, 0, -1) / 15)
    lowest = np.sort(rri)[:100]
    assert (binner.bin_means[0], binner.bin_stds[0]) == pytest.approx((lowest.mean(), lowest.std()), rel=1e-5)


def test_a_label_on_an_edge_belongs_to_the_class_above():
    binner = fit(np.arange(5.0), classes=2)
    assert binner.edges == (2.0,)
    assert binner.classify(np.array([1.999, 2.0], np.float32)).tolist() == [0, 1]


@pytest.mark.parametrize("negatives", [0, 3, 200])
def test_a_mass_of_zeros_gets_one_class_and_the_rest_stay_even(negatives):
    rng = np.random.default_rng(0)
    rri = np.concatenate([-rng.random(negatives), np.zeros(3000), rng.exponential(0.05, 1400)])
    binner = fit(rri)
    zero = int(binner.classify(np.zeros(1))[0])
    assert (binner.method, binner.bin_counts[zero]) == ("ties_apart", 3000)
    assert np.ptp(binner.bin_counts[zero + 1 :]) <= 1


def test_no_class_is_ever_empty():
    rng = np.random.default_rng(0)
    for _ in range(500):
        counts = np.ceil(rng.pareto(0.7, rng.integers(2, 25)).clip(0.1, 300)).astype(int)
        values, classes = np.repeat(np.arange(len(counts)) / 7, counts), rng.integers(2, len(counts) + 1)
        edges, _ = class_edges(values, classes)
        assert len(edges) == classes - 1
        assert np.bincount(np.searchsorted(edges, values, "right"), minlength=classes).min() > 0


def test_too_few_distinct_labels_are_refused():
    with pytest.raises(InputError, match=r"have 1: .*--classes"):
        fit(np.zeros(100))


@pytest.mark.parametrize("kind", ["views", "points"])
def test_stage_normalised_classes_mean_the_same_at_every_stage(kind):
    gains = np.random.default_rng(0).exponential(size=600)
    scales = {1: 0.3, 2: 0.1, 8: 0.01}
    rri = np.concatenate([gains * scale for scale in scales.values()])
    binner = fit(rri, np.repeat(list(scales), 600), stage=kind)
    first = binner.classify(gains * 0.3, 1)
    assert np.ptp(np.bincount(first)) <= 2
    assert (binner.classify(gains * 0.01, 8) == first).mean() > 0.97
    for unseen, nearest in [(0, 1), (4, 2), (99, 8)]:
        assert (binner.classify(rri, unseen) == binner.classify(rri, nearest)).all()


def test_point_counts_are_grouped_by_quantile():
    binner = fit(np.random.default_rng(0).random(400), np.arange(400.0), stage="points", stage_groups=4)
    assert binner.stages.edges == pytest.approx([99.75, 199.5, 299.25])


def test_only_training_scenes_count(cache):
    binner, samples = fit_binner(cache), open_cache(cache)
    rri = np.concatenate([samples[key]["rri"] for key in samples if samples.scene(key) not in "12"])
    assert binner.edges == fit(rri).edges
    assert list(binner.provenance.scenes) == ["0", "3", "4", "5"]
    assert BINNER.read(cache) == binner


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_fit_goes_on_without_counting_twice(cache, monkeypatch, damaged):
    whole, read, stop_at = fit_binner(cache), [], [9]

    def counting(self, sample):
        read.append(sample)
        if len(read) in stop_at:
            raise KeyboardInterrupt
        return 0.0

    monkeypatch.setattr(stage, "SAVE_EVERY", 0)
    monkeypatch.setattr(BinnerSettings, "progress_of", counting)
    with pytest.raises(KeyboardInterrupt):
        fit_binner(cache)
    progress = cache / "binner.progress"
    if damaged:
        progress.write_bytes(progress.read_bytes()[:-1] + b"!")
    assert fit_binner(cache) == whole
    assert len(read) == 9 + (16 if damaged else 8)
    assert not progress.exists()


def test_a_stale_binner_is_refused_by_naming_what_changed(cache, tmp_path):
    def stale(folder, reason, settings=None, split=None):
        with pytest.raises(InputError, match=f"stale: {reason}.*fit-binner"):
            binner_for_training(open_cache(folder), settings, split, SILENT)

    fit_binner(cache)
    stale(cache, "split.val_scenes was", split=SplitSettings(val_scenes=["1"]))
    stale(cache, 'binner.stage was "none"', BinnerSettings(stage="views"))
    write_cache(cache, [7], side=0, points=10, settings={"seed": 0})
    binner_for_training(open_cache(cache), None, None, SILENT)  # a new validation scene changes no edge
    write_cache(cache, [3], side=0, points=11, settings={"seed": 0})
    stale(cache, "training scenes with other labels: 3")
    write_cache(cache, [6], side=0, points=10, settings={"seed": 0})
    stale(cache, "training scenes added: 6")
    other = write_cache(tmp_path / "other", side=0, points=10, settings={"seed": 1})
    (other / "binner.json").write_bytes((cache / "binner.json").read_bytes())
    stale(other, "label.seed was 0 and is now 1")


def test_another_class_count_gets_a_new_binner_and_the_stored_one_stays(cache):
    stored, said = fit_binner(cache, split=SplitSettings(val_scenes=["4"])), []
    binner = binner_for_training(open_cache(cache), BinnerSettings(classes=5), None, Feedback(said.append))
    assert (binner.num_classes, binner.provenance) == (5, stored.provenance)
    assert "15 classes" in said[0]
    assert BINNER.read(cache) == stored


def test_the_file_may_be_saved_on_windows_but_not_damaged(cache):
    binner, path = fit_binner(cache), cache / "binner.json"
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document, indent=4), encoding="utf-16", newline="\r\n")
    assert BINNER.read(cache) == binner
    for text, reason in [
        (json.dumps(document | {"version": 2}), "upgrade"),
        (json.dumps(document | {"edges": document["edges"][::-1]}), "must increase"),
        (json.dumps(document | {"edges": [-1.0, *document["edges"][1:]]}), "checksum"),
        (json.dumps(document)[:-9], "damaged"),
        ("[]", "damaged"),
    ]:
        path.write_text(text)
        with pytest.raises(DataError, match=f"binner.json.*{reason}"):
            BINNER.read(cache)
