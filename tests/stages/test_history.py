"""A snippet's history is its scene's earlier snippets, however they are packed and whoever asks."""

import json
from itertools import permutations

import numpy as np
import pytest

from pipeline import Scorer, open_cache
from pipeline.cache import files
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.sources.nerfstudio import write_transforms
from pipeline.cache.store.catalog import Catalog
from pipeline.models.errors import InputError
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
