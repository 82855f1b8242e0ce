import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.models.errors import InputError
from pipeline.models.heads.registry import HEADS, build_head, settings_class
from pipeline.models.heads.sightline.settings import SightlineSettings
from pipeline.models.heads.vin.settings import VinV1Settings, VinV2Settings
from pipeline.models.heads.vin.v2 import VinV2
from pipeline.models.learning.binner import BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.feedback import Feedback
from pipeline.stages.judge.evaluate import entrant_of, judge
from pipeline.stages.predict.scorer import Scorer
from pipeline.stages.runs.checkpoints import read_checkpoint
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train import examples as train_examples
from pipeline.stages.train.data import load_training_data
from pipeline.stages.train.loop import Trainer
from pipeline.stages.train.parts import InParts
from pipeline.stages.train.run import train
from pipeline.stages.train.schedule import best_epoch, is_finished, learning_rate
from tests.support.samples import write_cache

CPU = torch.device("cpu")
SHARED_OPTIONS = [
    {"pose_encoder": "r6d_lff", "include_input": True, "activation": "relu", "hidden": 24, "layers": 3, "dropout": 0.2},
    {"pose_encoder": "shell_lff", "include_input": True, "counts_norm": "linear", "occ_pr_is_logits": True},
    {"pose_encoder": "shell_sh", "lmax": 3, "sh_normalization": "norm", "radius_log_input": True},
    {"channels": ["observed", "unknown", "free_input"], "free_space": "proxy", "field_dim": 6, "pool_grid": 5},
    {"channels": ["neck_feat", "cent_pr", "new_surface_prior"], "field_dim": 32, "stage_proxy": True},
    {
        "voxel_frustum": True,
        "frustum_grid": 2,
        "frustum_depths": [1],
        "use_unknown_token": False,
        "use_valid_frac": False,
    },
    {"use_global_pool": False, "voxel_frustum": True},
]
HEAD_OPTIONS = [
    *(kind(**options) for kind in (VinV1Settings, VinV2Settings) for options in SHARED_OPTIONS),
    VinV1Settings(global_pool_mode="mean", use_voxel_pose_encoding=False, voxel_frustum=False),
    VinV1Settings(global_pool_mode="mean_max"),
    VinV2Settings(candidate_relative_keys=True, voxel_gate=False, voxel_valid_feature=True, projection_features=False),
    VinV2Settings(semidense_frustum=True, frustum_tokens=32, max_points=100, screen_grid=4, invisible_points="embed"),
    VinV2Settings(semidense_frustum=True, invisible_points="mask", trajectory=True),
    VinV2Settings(view_plane=True, view_plane_grid=6, hull_counts=True),
    VinV2Settings(point_encoder=True, encoder_points=1000),
]
TRAIN_OPTIONS = [
    {"loss": "balanced_bce", "schedule": "cosine", "bias_init": "default"},
    {"loss": "balanced_bce", "balance_from": "batch", "schedule": "plateau", "gradient_clip": 0},
    {"loss": "focal", "schedule": "constant", "select": "regret"},
    {"loss": "focal", "focal_alpha": 0.3, "focal_gamma": 0.5, "augment": False},
    {"auxiliary": "huber", "coverage_blend": 0.6, "select": "loss"},
    {"auxiliary": "mse", "weight_decay": 0.013},
    {"ranking_weight": 1.0, "ranking_sharpness": 2.0, "coral_weight": 0},
    {"regret_weight": 1.0, "coral_weight": 0},
    {"precision": "bf16"},
]


def given(settings):
    return json.dumps(settings.model_dump(exclude_unset=True)) + settings.name


def quick(**options):
    return TrainSettings(**{"epochs": 3, "batch_size": 4, "device": "cpu", "threads": 1} | options)


def weights(run, name="last.safetensors"):
    return read_checkpoint(run / name).tensors


def assert_identical(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def full_cache(tmp_path_factory):
    def crowd(sample):
        """So that PointNeXt's balls hold neighbours at every stage."""
        points = sample["points"]
        points[:] = points.mean(0) + (points - points.mean(0)) / 5
        return sample

    options = {"points": 1200, "network": True, "neck": True}
    return write_cache(tmp_path_factory.mktemp("full"), [0, 1], 3, change=crowd, **options)


@pytest.fixture(scope="module")
def run(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(cache, folder, VinV2Settings(), quick(auxiliary="mse"))
    return folder


@pytest.mark.parametrize("head", HEAD_OPTIONS, ids=given)
def test_every_head_option_trains_all_its_parameters(full_cache, tmp_path, head):
    settings = quick(weight_decay=0, schedule="constant", epochs=1)
    data = load_training_data(full_cache, head, settings, tmp_path)
    trainer = Trainer(data, settings, CPU, 1)
    before = {name: value.clone() for name, value in trainer.head.named_parameters()}
    epochs = []
    for _ in range(4):
        epochs.append(trainer.run_epoch(epochs, lambda: None))
    assert epochs[-1]["train_loss"] < epochs[0]["train_loss"]
    still = [name for name, value in trainer.head.named_parameters() if torch.equal(value, before[name])]
    assert [name for name in still if "key.bias" not in name] == []  # a softmax ignores what all its keys share


@pytest.mark.parametrize("options", TRAIN_OPTIONS, ids=str)
def test_every_training_option_trains(cache, tmp_path, options):
    epochs = train(cache, tmp_path, VinV2Settings(), quick(**options)).epochs
    assert epochs[-1]["objective"] < epochs[0]["objective"]


@pytest.mark.parametrize("stage", ["views", "points"])
def test_stage_normalised_bins_train(cache, tmp_path, stage):
    epochs = train(cache, tmp_path, VinV2Settings(), quick(), binner=BinnerSettings(stage=stage, classes=5)).epochs
    assert epochs[-1]["objective"] < epochs[0]["objective"]
    assert len(Scorer.load(tmp_path).record.binner.stages.means) == (3 if stage == "views" else 1)


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_every_head_learns_what_the_pose_alone_does_not_tell(tmp_path, name, device):
    cache = write_cache(tmp_path / "cache", snippets=8, points=100, side=6, network=device == "cuda", mirrored=True)
    train(cache, tmp_path, settings_class(name)(), quick(epochs=4, batch_size=2, learning_rate=3e-3, device=device))
    result = evaluate(cache, tmp_path, device=device)
    assert result.summary["unseen"]
    assert abs(result.summary["baselines"]["pose_only"]["spearman"]) < 0.25
    assert result.summary["spearman"] > 0.6
    assert result.summary["regret"] < result.summary["baselines"]["random"]["regret"]
    scorer, samples = Scorer.load(tmp_path), open_cache(cache)
    for key, scores in result.scores.items():
        np.testing.assert_allclose(scorer.score(samples[key]), scores, atol=1e-5 if device == "cpu" else 5e-3)


KILLED_RUN = """
import os, signal, sys
from pipeline.cli import main
from pipeline.stages.train.loop import Trainer

step, calls = Trainer._step, []
def dying(*arguments):
    calls.append(0)
    if len(calls) == 7:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(*arguments)
Trainer._step = dying
main(sys.argv[1:])
"""


def test_a_killed_and_resumed_run_ends_with_the_same_weights(cache, run, tmp_path):
    (config := tmp_path / "c.toml").write_text('[train]\nepochs = 3\nbatch_size = 4\nauxiliary = "mse"\nthreads = 1')
    flags = ["--cache", cache, "--out", tmp_path, "--head", "vin-v2", "--device", "cpu", "--config", config]
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, "train-from-cache", *flags], capture_output=True)
    assert killed.returncode == -9, killed.stderr
    assert len(read_checkpoint(tmp_path / "last.safetensors").record.epochs) == 1
    train(cache, tmp_path, settings=TrainSettings(device="cpu", threads=1, workers=3), resume=True)
    for name in ("last.safetensors", "best.safetensors"):
        assert_identical(weights(tmp_path, name), weights(run, name))
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("val/spearman")
    expected = [epoch["val_spearman"] for epoch in json.loads((run / "history.json").read_text())["epochs"]]
    assert [event.value for event in curve] == pytest.approx(expected)


@pytest.mark.parametrize(("memory", "reserve", "prepared"), [(2, 0, 20), (1e-4, 0, 20), (0, 2**60, 20 * 3 + 16)])
def test_features_are_computed_once_and_where_they_are_kept_changes_nothing(
    cache, run, tmp_path, monkeypatch, memory, reserve, prepared
):
    calls, prepare = [], VinV2.prepare
    monkeypatch.setattr(VinV2, "prepare", lambda self, sample: calls.append(set(sample)) or prepare(self, sample))
    monkeypatch.setattr(train_examples, "DISK_RESERVE", reserve)
    train(cache, tmp_path, VinV2Settings(), quick(auxiliary="mse", feature_memory_gb=memory))
    assert len(calls) == prepared
    assert "rri" not in set().union(*calls)
    assert_identical(weights(tmp_path), weights(run))


def test_features_that_stay_on_the_device_give_the_same_logits(cache, tmp_path):
    data = load_training_data(cache, VinV2Settings(), quick(), tmp_path)
    head, groups = build_head(data.settings, 15).eval(), [np.array([5, 2]), np.array([1])]
    with closing(data.examples) as examples:
        examples.move_to(head, CPU, 1e9)  # too early: the sizes are not all known
        plain = list(examples.batches(head, groups, CPU, 1))
        list(examples.batches(head, [data.train, data.val], CPU, 1))
        examples.move_to(head, CPU, 1e9)
        resident = list(examples.batches(head, groups, CPU, 1))
    assert (plain[1]["mask"].shape, resident[1]["mask"].shape) == ((1, 11), (1, 12))
    for a, b in zip(plain, resident, strict=True):
        torch.testing.assert_close(head(a)[a["mask"]], head(b)[b["mask"]])


def test_the_seed_matters(cache, run, tmp_path):
    train(cache, tmp_path, VinV2Settings(), quick(auxiliary="mse", seed=1))
    assert not torch.equal(weights(tmp_path)["head.coral.value.weight"], weights(run)["head.coral.value.weight"])


def test_a_run_is_neither_overwritten_nor_resumed_with_other_settings(cache, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(InputError, match=r"--resume.*--overwrite"):
        train(cache, copy)
    with pytest.raises(InputError, match=r"head.hidden was 128 and is now 8; train.seed was 0 and is now 5"):
        train(cache, copy, VinV2Settings(hidden=8), quick(seed=5), resume=True)
    with pytest.raises(InputError, match="validation scenes added: 7"):
        train(write_cache(shutil.copytree(cache, tmp_path / "cache"), [7]), copy, resume=True)
    assert len(train(cache, copy, resume=True).epochs) == 3
    assert_identical(weights(copy), weights(run))
    assert len(train(cache, copy, settings=quick(epochs=4), resume=True).epochs) == 4
    (copy / "last.safetensors").unlink()
    with pytest.raises(DataError, match=r"last\.safetensors is gone"):
        train(cache, copy, resume=True)
    assert len(train(cache, copy, VinV1Settings(), quick(epochs=1), overwrite=True).epochs) == 1


def test_early_stopping_keeps_the_best_epoch(cache, tmp_path):
    history = train(cache, tmp_path, VinV2Settings(), quick(epochs=60, patience=2, schedule="constant"))
    scores = [epoch["val_spearman"] for epoch in history.epochs]
    assert history.best_epoch == np.argmax(scores) + 1 == len(scores) - 2
    assert evaluate(cache, tmp_path, "val").summary["spearman"] == pytest.approx(max(scores))


def test_schedules():
    def rates(schedule, losses=()):
        settings = TrainSettings(schedule=schedule, learning_rate=1)
        return [learning_rate(settings, x, [{"train_loss": loss} for loss in losses]) for x in (0, 0.3, 0.5, 1)]

    assert rates("cosine") == pytest.approx([1, 0.794, 0.5, 0], abs=1e-3)
    assert rates("one_cycle") == pytest.approx([0.04, 1, 0.812, 0], abs=1e-3)
    assert [rates("plateau", [3, 2, 2, 2, 1, 1, 1, 1][:n])[0] for n in (3, 4, 6, 8)] == [1, 0.5, 0.5, 0.25]
    epochs = [{"epoch": n + 1, "val_loss": 1, "val_regret": regret} for n, regret in enumerate([0.3, 0.1, 0.1])]
    assert best_epoch(TrainSettings(select="regret"), epochs) == 2
    assert [is_finished(TrainSettings(select="regret", patience=n), epochs) for n in (1, 2)] == [True, False]


def test_a_heads_defaults_yield_to_the_users(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(VinV2Settings, "training_defaults", {"epochs": 9, "ranking_weight": 2.0})
    train(cache, tmp_path, VinV2Settings(), quick(epochs=1))
    settings = read_checkpoint(tmp_path).record.train
    assert (settings.epochs, settings.ranking_weight) == (1, 2.0)


def test_missing_volumes_are_named_and_not_every_head_needs_them(tmp_path):
    cache, said = write_cache(tmp_path / "cache", side=0), []
    with pytest.raises(DataError, match=r"counts.*cache-evl"):
        train(cache, tmp_path / "run", VinV2Settings(), quick())
    train(cache, tmp_path / "run", VinV2Settings(use_global_pool=False), quick(epochs=1))
    write_cache(cache, [0, 1])
    train(cache, tmp_path / "other", VinV2Settings(), quick(epochs=1), feedback=Feedback(said.append))
    assert "Leaving out 16" in said[0]
    with pytest.raises(DataError, match="reads occ_pr, which"):
        train(cache, tmp_path / "third", VinV2Settings(channels=["occ_pr"]), quick())


def test_labels_that_are_not_finite_are_left_out(tmp_path):
    def spoil(sample):
        sample["rri"][3] = np.nan
        return sample

    cache = write_cache(tmp_path / "cache", [4], change=spoil)
    train(cache, tmp_path, VinV2Settings(), quick(), split=SplitSettings(holdout=False))
    result = evaluate(cache, tmp_path, "all")
    assert (result.summary["unseen"], result.summary["training_scenes"]) == (False, ["4"])
    assert all(np.flatnonzero(np.isnan(scores)).tolist() == [3] for scores in result.scores.values())


def test_divergence_is_an_error_not_a_checkpoint(cache, tmp_path):
    with pytest.raises(InputError, match="learning_rate"):
        train(cache, tmp_path, VinV2Settings(), quick(learning_rate=1e30))
    assert not list(tmp_path.glob("*.safetensors"))


def test_any_damage_to_a_checkpoint_is_noticed(run, tmp_path):
    data, path = (run / "best.safetensors").read_bytes(), tmp_path / "best.safetensors"
    rng, header = np.random.default_rng(0), int.from_bytes(data[:8], "little") - 8
    places = [*rng.integers(header, size=40), *rng.integers(header + 16, len(data), 5)]
    for damaged in [b"", data[:-1], *(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in places)]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"best\.safetensors"):
            Scorer.load(tmp_path)


def evaluate(cache, run, split="test", device="auto"):
    return judge(entrant_of(open_cache(cache), run, None, device), split)


def test_a_batch_in_parts_has_the_gradients_of_the_whole(cache, tmp_path):
    data = load_training_data(cache, SightlineSettings(), quick(), tmp_path)
    head = Trainer(data, quick(), CPU, 1).head
    batch, parts = next(data.examples.batches(head, [data.train[:5]], CPU, 1)), InParts(head, 3)
    expected = torch.autograd.grad(head(batch).square().mean(), list(head.parameters()))
    (logits := parts(batch)).square().mean().backward()
    parts.backward(logits)
    torch.testing.assert_close([weight.grad for weight in head.parameters()], list(expected))
