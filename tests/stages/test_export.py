import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy
import webdataset
from click.testing import CliRunner
from torch.utils.data import DataLoader

from pipeline.cache.errors import DataError
from pipeline.cache.export import format as export_format
from pipeline.cache.files import WriteError
from pipeline.cache.opening import open_cache
from pipeline.cache.records import UnitResult
from pipeline.cache.store.writer import write_samples
from pipeline.cli import main
from pipeline.models.learning.splits import SPLITS, SplitRule
from tests.support.samples import make_sample

VOLUMES = ("occ_input", "free_input", "counts", "occ_pr", "cent_pr", "world_from_voxel", "voxel_extent")


def add_scene(cache, scene, *, volumes=True, keys=None, settings=None):
    labels, evl = UnitResult(), UnitResult()
    for number, key in enumerate(keys or [f"Scene_{scene}_{number}" for number in range(3)]):
        sample = make_sample(10 * int(scene) + number, candidates=10 + number, points=40 + number, side=8, network=True)
        labels.add(key, scene, {name: array for name, array in sample.items() if name not in VOLUMES})
        evl.add(key, scene, {name: sample[name] for name in VOLUMES})
    write_samples(cache, labels, settings=settings or {"seed": 0})
    if volumes:
        write_samples(cache, evl, stage="evl", settings={"grid_side": 8})


@pytest.fixture
def cache(tmp_path):
    for scene in "123456":
        add_scene(tmp_path / "cache", scene)
    return tmp_path / "cache"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "web data.v1"


def pipeline(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


def export(cache, out, *options, status=0):
    return pipeline("export", "--cache", cache, "--out", out, "--shard-size", 2, *options, status=status)


def tars(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("*/*.tar")}


def assert_same_arrays(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_stock_webdataset_reads_each_split(cache, out):
    add_scene(cache, "7", keys=["../odd key.step.1", "naïve" * 30])
    export(cache, out)
    stored, seen = open_cache(cache), []
    for split in SPLITS:
        shards = [path.open("rb") for path in sorted((out / split).glob("*.tar"))]
        members = webdataset.tariterators.tar_file_expander({"url": "", "stream": shard} for shard in shards)
        for sample in map(webdataset.Decoder([]), webdataset.tariterators.group_by_keys(members)):
            key, scene = sample["json"]["key"], sample["json"]["scene"]
            assert SplitRule().of(scene, scene) == split and stored.scene(key) == scene and "/" not in sample["__key__"]
            assert_same_arrays({name[:-4]: x for name, x in sample.items() if name.endswith(".npy")}, stored[key])
            seen.append(key)
    assert sorted(seen) == list(stored)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_stock_loader_workers_see_each_sample_once(cache, tmp_path):
    export(cache, tmp_path / "out")
    shards = sorted(map(str, tmp_path.glob("out/train/*.tar")))
    dataset = webdataset.WebDataset(shards, shardshuffle=len(shards)).decode()
    seen = Counter(sample["__key__"] for sample in DataLoader(dataset, batch_size=None, num_workers=3))
    assert len(seen) == 12 and set(seen.values()) == {1}


def test_an_export_opens_like_its_cache(cache, out):
    export(cache, out)
    stored, exported = open_cache(cache), pickle.loads(pickle.dumps(open_cache(out)))
    assert list(exported) == list(stored) == exported.keys_with("rri", "occ_pr")
    assert exported.arrays() == stored.arrays() and exported.digest(exported) == stored.digest(stored)
    assert all(exported.settings(stage) == stored.settings(stage) for stage in ("label", "evl", "rollout"))
    for key in stored:
        assert (exported.scene(key), exported.sources(key)) == (stored.scene(key), stored.sources(key))
        assert_same_arrays(exported[key], stored[key])
    assert exported[key]["rri"].flags.writeable and exported[key].get("depth") is None and "other" not in exported


@pytest.mark.parametrize("workers", [1, 3])
def test_training_on_an_export_equals_training_on_the_store(cache, out, tmp_path, monkeypatch, workers):
    """No features stay in memory."""
    pipeline("fit-binner", "--cache", cache, "--val-scenes", "5,6")
    export(cache, out)
    assert {path.name[0] for path in out.glob("val/*.tar")} == {"5", "6"}
    (config := tmp_path / "config.toml").write_text(f"[train]\nworkers = {workers}\nfeature_memory_gb = 0\n")

    def train(source):
        run = tmp_path / f"run of {source.name}"
        pipeline(
            "train-from-cache", "--cache", source, "--head", "vin-v2", "--out", run, "--epochs", 2, "--config", config
        )
        history = json.loads((run / "history.json").read_text())
        assert [epoch["snippets"] for epoch in history["epochs"]] == [12, 12]
        judged = json.loads(pipeline("evaluate", "--cache", source, "--run", run, "--split", "val", "--json"))
        return safetensors.numpy.load_file(run / "best.safetensors"), judged["regret"]

    weights, regret = train(cache)
    shutil.rmtree(cache)
    exported_weights, exported_regret = train(out)
    assert_same_arrays(exported_weights, weights)
    assert exported_regret == regret


def test_a_rerun_writes_only_what_is_new_and_drops_what_it_replaces(cache, out, tmp_path):
    assert "12 shards written" in export(cache, out)
    assert "0 shards written, 12 already there" in export(cache, out)
    add_scene(cache, "7")
    add_scene(cache, "1", keys=["Scene_1_3"])
    add_scene(cache, "8", volumes=False)
    said = export(cache, out)
    assert "3 shards written, 11 already there" in said and "Left out 3" in said
    export(cache, tmp_path / "fresh")
    assert tars(out) == tars(tmp_path / "fresh") and len(list(out.glob("index/*"))) == 14


def test_labels_alone_and_few_scenes_export_too(tmp_path, out):
    add_scene(tmp_path / "labels", "3", volumes=False)
    export(tmp_path / "labels", out)
    assert len(open_cache(out).keys_with("rri")) == 3


def test_an_interrupted_export_does_not_count_and_resumes(cache, out, tmp_path, monkeypatch):
    write, written = export_format.write_shard, []

    def fill_up(*arguments):
        if len(written) == 5:
            raise WriteError("no space left")
        written.append(write(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr("pipeline.stages.export.shards.write_shard", fill_up)
        assert "no space left" in export(cache, out, status=1)
    with pytest.raises(DataError, match="has not finished"):
        open_cache(out)
    assert "7 shards written" in export(cache, out)
    export(cache, tmp_path / "fresh")
    assert tars(out) == tars(tmp_path / "fresh")


def test_nothing_is_replaced_unasked(cache, out, tmp_path):
    assert "is not from `pipeline export`" in export(cache, cache, "--overwrite", status=1)
    export(cache, out)
    before = tars(out)
    add_scene(tmp_path / "other", "1", settings={"seed": 1})
    said = export(tmp_path / "other", out, status=1)
    assert "label.seed was 0 and is now 1" in said and "15 of its snippets" in said and "--overwrite" in said
    assert "split.val_scenes" in export(cache, out, "--val-scenes", "3", status=1)
    assert "scene 9" in export(cache, out, "--val-scenes", "9", "--overwrite", status=1)
    assert tars(out) == before

    (note := out / "train" / "notes.txt").write_text("mine")
    export(tmp_path / "other", out, "--overwrite")
    assert len(open_cache(out)) == 3 and len(tars(out)) == 2 and note.exists()


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", ["flipped", "cut", "lost", "index", "swapped"])
def test_damage_is_an_error_and_a_rerun_mends_it(cache, out, damage):
    export(cache, out)
    before, shard, other = tars(out), *export_format.MANIFEST.read(out).shards[:2]
    name, keys = shard.name, shard.keys
    tar, index = out / f"{name}.tar", out / "index" / f"{name.partition('/')[2]}.json"
    offset = json.loads(index.read_text())["samples"][keys[0]]["arrays"]["rri"][2]
    {
        "flipped": lambda: flip(tar, offset + 130),
        "cut": lambda: tar.write_bytes(tar.read_bytes()[: offset + 130]),
        "lost": tar.unlink,
        "index": lambda: flip(index, 300),
        "swapped": lambda: shutil.copy(export_format.index_of(other.name).url(out), index),
    }[damage]()
    with pytest.raises(DataError, match=tar.stem):
        open_cache(out)[keys[0]]["rri"]
    assert "1 shards written" in export(cache, out)
    assert tars(out) == before and len(open_cache(out)[keys[0]]["rri"]) == 10


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "too new"),
        ('"version": 1', '"version": 0', "too old"),
        ("Scene_1_0", "Scene_1_9", "checksum"),
        ("{", "", "damaged"),
    ],
)
def test_a_changed_manifest_is_refused(cache, out, old, new, cause):
    export(cache, out)
    (manifest := out / "export.json").write_text(manifest.read_text().replace(old, new, 1))
    with pytest.raises(DataError, match=cause):
        open_cache(out)
    export(cache, out, "--overwrite")
    assert len(open_cache(out)) == 18


def test_export_to_a_url(cache, tmp_path):
    export(cache, url := f"memory://{tmp_path.name}/out")
    assert_same_arrays(open_cache(url)["Scene_2_1"], open_cache(cache)["Scene_2_1"])
    assert "0 shards written" in export(cache, url)
