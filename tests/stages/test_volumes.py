import hashlib
import io
import sys
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from pipeline import Scorer
from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.cli import main
from pipeline.models.errors import InputError
from pipeline.models.evl.layout import DPT, grid_side, parameter_shapes
from pipeline.models.evl.network import Network
from pipeline.stages.volumes import network as cache_evl_network
from pipeline.stages.volumes.settings import EXTRA_FIELDS, EvlSettings
from pipeline.stages.volumes.shard import check_checkpoint, evl_samples, evl_shard
from tests.support.evl.golden import assert_close
from tests.support.evl.weights import write_checkpoint
from tests.support.shards import make_snippet, members_of, write_scene, write_tar


@pytest.fixture(scope="module")
def evl_checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("evl") / "seeded.pth"
    yield write_checkpoint(path)
    path.unlink()
    cache_evl_network._load.cache_clear()


def hollow_state(channels=32):
    """Every entry in its right shape, in a few kilobytes."""
    return {name: torch.ones(()).expand(shape) for name, shape in parameter_shapes(channels).items()}


def saved(value):
    torch.save(value, stream := io.BytesIO())
    return stream.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def changed(name, value):
    return saved({"state_dict": {key: x for key, x in (hollow_state() | {name: value}).items() if x is not None}})


def pipeline(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(("channels", "side"), [(32, 48), (64, 96)])
def test_the_size_comes_from_the_shapes_and_the_hash_is_recorded(tmp_path, channels, side):
    (path := tmp_path / "any name.pth").write_bytes(saved({"state_dict": hollow_state(channels), "epoch": 3}))
    assert check_checkpoint(EvlSettings(checkpoint=str(path), precision="bf16", fields="boxes")) == {
        "grid_side": side,
        "checkpoint_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "precision": "bf16",
        "backbone": "builtin",
        "fields": ["boxes"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "truncated"),
        (lambda: b"<html>Please sign up</html>", "not a file that torch.save wrote"),
        (lambda: saved(hollow_state())[:-2000], "truncated"),
        (lambda: saved(hollow_state()).replace(b"\0\0\x80\x3f", b"\0\0\x80\x40", 1), "checksum"),
        (lambda: zipped("ckpt/model_lite.pth", b"x"), "unzip it"),
        (lambda: zipped("notes.txt", b"x"), "torch cannot read it"),
        (lambda: saved([1, 2]), "no `state_dict`"),
        (lambda: changed("occ_head.conv1.bias", None), r"1 missing \(first: occ_head.conv1.bias\)"),
        (lambda: changed("extra", torch.ones(1)), "1 unexpected"),
        (lambda: changed("occ_head.conv2.bias", torch.ones(2)), r"is \[2\], not \[1\]"),
        (lambda: changed("occ_head.conv2.bias", torch.ones(1).half()), "float32"),
        (lambda: changed("occ_head.conv2.bias", torch.tensor([np.nan])), "not finite"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(tmp_path, content, cause):
    (path := tmp_path / "model.pth").write_bytes(content())
    with pytest.raises(DataError, match=f"model.pth: .*{cause}"):
        check_checkpoint(EvlSettings(checkpoint=str(path)))


def test_code_in_a_checkpoint_does_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (path := tmp_path / "model.pth").write_bytes(saved({"state_dict": hollow_state(), "extra": Touch()}))
    with pytest.raises(DataError, match="could run code"):
        check_checkpoint(EvlSettings(checkpoint=str(path)))
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_replaced_during_a_run_is_refused(tmp_path):
    (path := tmp_path / "model.pth").write_bytes(saved(hollow_state()))
    settings = EvlSettings(checkpoint=str(path))
    digest = check_checkpoint(settings)["checkpoint_sha256"]
    path.write_bytes(changed("occ_head.conv2.bias", torch.zeros(1)))
    with pytest.raises(DataError, match="has changed since the run began"):
        evl_shard(str(write_scene(tmp_path)[0]), settings, checkpoint_sha256=digest)


def test_other_refusals(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"absent\.pth: no such file"):
        check_checkpoint(EvlSettings(checkpoint=str(tmp_path / "absent.pth")))
    with pytest.raises(InputError, match="wrong shape"):
        grid_side(parameter_shapes(32) | {DPT + "conv_final.weight": (64, 256, 1, 1)})
    (path := tmp_path / "model.pth").write_bytes(saved(hollow_state()))
    monkeypatch.setitem(sys.modules, "efm3d.model.evl", None)
    with pytest.raises(InputError, match="PYTHONPATH"):
        check_checkpoint(EvlSettings(checkpoint=str(path), backbone="efm3d"))


@pytest.fixture
def coarse(monkeypatch, evl_checkpoint):
    """The real network on a grid of 16 voxels a side, which takes a thirtieth of the time."""
    load = cache_evl_network._load
    monkeypatch.setattr(cache_evl_network, "_load", lambda *arguments: (load(*arguments)[0], 16))
    return EvlSettings(checkpoint=evl_checkpoint)


@pytest.mark.parametrize("batch", [1, 2])
def test_each_frame_is_encoded_once_and_reuse_changes_nothing(coarse, monkeypatch, batch):
    snippets = [make_snippet(scene, number, side=28) for scene, number in [("1", 0), ("1", 1), ("1", 2), ("2", 2)]]
    alone = [evl_samples([snippet], coarse, device="cpu")[0] for snippet in snippets[2:]]
    encode, encoded = Network.encode, []
    monkeypatch.setattr(Network, "encode", lambda self, images: encoded.extend(images) or encode(self, images))
    monkeypatch.setitem(cache_evl_network._SNIPPETS_PER_BATCH, "cpu", batch)
    together = evl_samples(snippets, coarse, device="cpu")

    assert len(encoded) == 4 + 2 + 2 + 4  # The other scene has the same frame numbers, but other pictures.
    assert set(together[0]) == {
        "occ_input",
        "free_input",
        "counts",
        "world_from_voxel",
        "voxel_extent",
        "occ_pr",
        "cent_pr",
    }
    for reused, expected in zip(together[2:], alone, strict=True):
        for name, array in expected.items():
            np.testing.assert_allclose(reused[name], array, rtol=2**-12)
    assert np.abs(together[2]["occ_pr"] - together[3]["occ_pr"]).mean() > 0.01


def test_threads_do_not_change_the_volumes(coarse):
    one, two = (evl_samples([make_snippet(frames=1)], coarse, device="cpu", threads=n)[0] for n in (1, 2))
    np.testing.assert_array_equal(one["occ_pr"], two["occ_pr"])


def test_bad_frames_fail_their_shard_by_name(coarse, tmp_path):
    snippet, wider = make_snippet(side=28), make_snippet(side=56).jpegs[0]
    for last, cause in [(snippet.jpegs[-1][:-150], "frame 3 is not a whole JPEG"), (wider, "images_3.*same size")]:
        shard = write_tar(tmp_path / "shard.tar", members_of(replace(snippet, jpegs=(*snippet.jpegs[:3], last))))
        with pytest.raises(DataError, match=f"shard.tar.*{snippet.key}.*{cause}"):
            evl_shard(str(shard), coarse, device="cpu")
    with pytest.raises(InputError, match="56 x 56"):
        evl_samples([replace(snippet, jpegs=(wider,) * 4)], coarse, device="cpu")
    with pytest.raises(InputError, match="no RGB images"):
        evl_samples([replace(snippet, jpegs=())], coarse, device="cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "mean"), [("float32", 1e-4), ("bf16", 5e-3)])
def test_cuda_batches_give_the_cpus_volumes(evl_checkpoint, precision, mean):
    snippets = [make_snippet(number=number) for number in range(6)]
    settings = EvlSettings(checkpoint=evl_checkpoint, fields=EXTRA_FIELDS)
    expected = evl_samples(snippets[4:5], settings, device="cpu")[0]
    found = evl_samples(snippets, settings.model_copy(update={"precision": precision}), device="cuda")[4]
    for name in ("occ_pr", "cent_pr", "clas_pr"):
        assert_close(found[name], expected[name], mean, 10 * mean, name)


@pytest.mark.skipif(find_spec("efm3d") is None, reason="efm3d is not importable")
def test_the_efm3d_backbone_gives_the_same_arrays(evl_checkpoint):
    snippet, settings = make_snippet(frames=2), EvlSettings(checkpoint=evl_checkpoint, fields=EXTRA_FIELDS)
    ours = evl_samples([snippet], settings, device="cpu")[0]
    theirs = evl_samples([snippet], settings.model_copy(update={"backbone": "efm3d"}), device="cpu")[0]
    assert {name: x.dtype for name, x in ours.items()} == {name: x.dtype for name, x in theirs.items()}
    assert len(ours["box_score"]) > 10
    for name, expected in theirs.items():
        rows = slice(10 if name.startswith("box_") else None)  # Lower down, scores nearly tie.
        assert_close(
            ours[name][rows] * 1.0, expected[rows] * 1.0, 1e-4, 1 if expected.dtype == np.uint8 else 1e-2, name
        )


def test_the_four_stages_run_with_a_checkpoint_and_the_head_uses_it(tmp_path, evl_checkpoint):
    for scene in ("1", "2"):
        write_scene(tmp_path / "data", scene, snippets=1, frames=2, side=56)
    cache, run = tmp_path / "cache", tmp_path / "run"
    inputs = ("--shards", tmp_path / "data", "--cache", cache)
    pipeline("label", *inputs)
    pipeline("cache-evl", *inputs, "--evidence-only")
    before = {key: dict(sample) for key, sample in open_cache(cache).items()}
    pipeline("cache-evl", *inputs, "--checkpoint", evl_checkpoint, "--fields", "boxes")

    stored = open_cache(cache)
    for key, sample in before.items():
        assert set(stored[key]) - set(sample) == {
            *("occ_pr", "cent_pr", "box_world_from_object", "box_size", "box_score", "box_class")
        }
        assert all(np.array_equal(array, stored[key][name], equal_nan=True) for name, array in sample.items())

    pipeline("fit-binner", "--cache", cache, "--val-scenes", "2")
    said = pipeline("train-from-cache", "--cache", cache, "--head", "vin-v2", "--out", run, "--epochs", 1)
    assert "occ_pr" in said and "cent_pr" in said
    pipeline("evaluate", "--cache", cache, "--run", run, "--split", "val")

    scorer, sample = Scorer.load(run), dict(stored[key])
    for name in ("occ_pr", "cent_pr"):
        assert not np.array_equal(scorer.score(sample), scorer.score(sample | {name: 1 - sample[name]}))
