"""A snippet's history is its scene's earlier snippets, however they are packed and whoever asks."""

import json
import os
import re
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import zarr

from pipeline import Scorer, open_cache
from pipeline.cache import files
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import UnitResult
from pipeline.cache.sources.nerfstudio import write_transforms
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.writer import sweep, write_samples
from pipeline.models.errors import InputError
from pipeline.stages.observe.history import History
from pipeline.stages.observe.reading import read_shard
from tests.support.caches import QUICK_LABELS, pipeline
from tests.support.shards import make_snippet, members_of, room_mesh, write_tar

SNIPPETS = {f"{scene}{number}": make_snippet(scene, number) for scene in "ab" for number in range(3)}
PACKINGS = {
    "by scene": ["a0 a1", "a2", "b0", "b1 b2"],
    "by time": ["a0 b0", "a1 b1", "a2 b2"],
    "running on": ["a0 a1", "a2 b0", "b1 b2"],
    "shuffled": ["a2 b1 a0", "a1 b2", "b0"],
}


def labelled(folder, packing):
    for number, names in enumerate(PACKINGS[packing]):
        write_tar(folder / "data" / f"{number}.tar", members_of(*(SNIPPETS[name] for name in names.split())))
    for scene in "ab":
        (folder / "data" / f"scene_ply_{scene}.ply").write_bytes(encode_ply(room_mesh()))
    (folder / "quick.toml").write_text(QUICK_LABELS)
    label = "label", "--history", "--config", folder / "quick.toml", "--cache", folder / "cache", "--shards"
    pipeline(*label, folder / "data" / "1.tar")
    assert "1 already done" in pipeline(*label, folder / "data")
    return open_cache(folder / "cache")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("history")
    labelled(root, "by scene")
    pipeline("train-from-cache", "--cache", root / "cache", "--out", root / "run", "--epochs", 1, "--no-holdout")
    return root


@pytest.mark.parametrize("packing", list(PACKINGS)[1:])
def test_history_does_not_depend_on_the_packing(root, tmp_path, packing):
    found = labelled(tmp_path, packing)
    assert [int(sample["views_so_far"]) for sample in found.values()] == [1, 2, 3] * 2
    for key, sample in open_cache(root / "cache").items():
        np.testing.assert_equal(dict(found[key]), dict(sample))


def test_a_scorer_remembers_each_scenes_snippets(root):
    scorer, cache = Scorer.load(root / "run"), open_cache(root / "cache")
    snippets = {snippet.key: snippet for shard in sorted(root.glob("data/*.tar")) for snippet in read_shard(shard)}
    for name in ["a0", "b0", "a1", "a1", "b1", "a2", "b2", "a0", "a1", "a2"]:
        key = SNIPPETS[name].key
        for array, values in scorer.observe(snippets[key]).items():
            np.testing.assert_array_equal(values, cache[key][array], err_msg=f"{name} {array}")
    with pytest.raises(InputError, match="must come in order"):
        scorer.observe(SNIPPETS["a1"])
    scorer.forget()
    assert scorer.observe(SNIPPETS["a1"])["views_so_far"] == 1


def test_predict_finds_the_history_beside_the_shard(root, tmp_path):
    sample = open_cache(root / "cache")[SNIPPETS["a2"].key]
    write_transforms(tmp_path / "views.json", sample["world_from_camera"], sample["camera"])
    inputs = "--run", root / "run", "--shards", root / "data" / "1.tar", "--cameras", tmp_path / "views.json"
    (result,) = json.loads(pipeline("predict", *inputs, "--json"))["snippets"]
    expected = np.sort(Scorer.load(root / "run").score(sample))[::-1]
    np.testing.assert_allclose([view["score"] for view in result["views"]], expected, rtol=0, atol=1e-7)


def test_interleaved_shards_are_not_taken_for_the_first_releases_history(tmp_path):
    """It took all of an earlier shard, later snippets too, and noted only the shards' digests."""
    labelled(tmp_path, "shuffled")
    shards = [files.digest_file(str(path)) for path in sorted(tmp_path.glob("data/*.tar"))]
    last = Catalog.read(str(tmp_path / "cache"), "label").units[shards[1]]
    assert last.history not in {files.digest_json(list(x)) for n in (1, 2) for x in permutations(shards, n)}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_long_history_is_stored_once(tmp_path):
    rng, snippets = np.random.default_rng(0), [make_snippet("a", number) for number in range(24)]
    seen = rng.uniform(-1, 1, (len(snippets) * 1000 + 2000, 3)).astype(np.float32)
    history, result, clouds = History(), UnitResult(), {}
    for number, template in enumerate(snippets):
        points = seen[1000 * number :][:3000]
        lengths = np.diff(np.linspace(0, len(points), len(template.frame_ids) + 1).astype(int))
        frames = np.arange(len(lengths)) + number * len(lengths)
        noise = rng.random(len(points), np.float32)
        start = history.add(
            replace(template, points=points, inv_dist_std=noise, point_lengths=lengths, frame_ids=frames)
        )
        result.add(template.key, "a", {"rri": np.zeros(3)})
        result.changes[template.key], clouds[template.key] = start.changes, vars(start.cloud)
    write_samples(tmp_path, result)
    for key, sample in open_cache(tmp_path).items():
        for name, array in clouds[key].items():
            np.testing.assert_array_equal(sample[name], array, strict=True)
    assert size_of(tmp_path) < len(snippets) * 3000 * 20


def test_stock_zarr_gives_the_cloud_as_the_docs_say(root, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cache-format.md").read_text()
    monkeypatch.chdir(root)
    exec(re.search(r"## History.*?```python(.*?)```", page, re.DOTALL)[1], found := {"zarr": zarr})
    np.testing.assert_array_equal(found["points"], open_cache("cache")[found["unit"].attrs["keys"][-1]]["points"])


@pytest.mark.parametrize("file", ["c.0.0", "zarr.json"])
def test_a_damaged_change_shows_and_is_made_again(root, tmp_path, file):
    labelled(tmp_path, "by scene")
    path = min((tmp_path / "cache/label_history").glob(f"*/{file}"))
    path.write_bytes(path.read_bytes()[:-1])
    assert path.parent.name in pipeline("verify", "--cache", tmp_path / "cache", "--repair")
    line = (
        "--history",
        "--config",
        tmp_path / "quick.toml",
        "--cache",
        tmp_path / "cache",
        "--shards",
        tmp_path / "data",
    )
    pipeline("label", *line)
    pipeline("verify", "--cache", tmp_path / "cache")
    np.testing.assert_equal(*({key: dict(x) for key, x in open_cache(at / "cache").items()} for at in (root, tmp_path)))


def test_changes_go_with_the_last_unit_that_needs_them(root, tmp_path):
    cache = shutil.copytree(root / "cache", tmp_path / "cache")
    pipeline("drop", "--cache", cache, "--scene", "a")
    needed = {name for unit in Catalog.read(str(cache), "label").found for name in unit.all_changes}
    assert needed == {path.name for path in (cache / "label_history").glob("*/")}
    pipeline("verify", "--cache", cache)
    pipeline("label", "--config", root / "quick.toml", "--cache", cache, "--shards", root / "data", "--overwrite")
    assert not list((cache / "label_history").glob("*/"))


def test_a_slow_run_sweeps_no_changes_that_another_has_stored_meanwhile(root, tmp_path):
    cache = shutil.copytree(root / "cache", tmp_path / "cache")
    pipeline("drop", "--cache", cache, "--scene", "a")
    read_long_ago = Catalog.read(str(cache), "label")
    pipeline("label", "--history", "--config", root / "quick.toml", "--cache", cache, "--shards", root / "data")
    needed = set((cache / "label_history").glob("*/"))
    some = min(needed)
    shutil.copytree(some, some.with_name("0" * len(some.name)))
    for path in (cache / "label_history").rglob("*"):
        os.utime(path, (0, 0))
    sweep(read_long_ago)
    assert set((cache / "label_history").glob("*/")) == needed
