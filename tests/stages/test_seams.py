"""A source and a label, added the way that docs/architecture.md says."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline import DataError, find_shards, open_cache, read_shard
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Snippet
from pipeline.cache.schema import SCHEMA, Array
from pipeline.cache.sources import registry
from pipeline.cache.sources.base import Source
from tests.support.caches import pipeline
from tests.support.shards import make_snippet, room_mesh

CAMERA = np.array([64, 64, 30.0, 30.0, 31.5, 31.5])
FIELDS = ("frame_ids", "world_from_camera", "points", "point_lengths", "inv_dist_std")


class Walk(Source):
    suffixes = (".npz",)

    def snippets(self, shard, *, images, boxes):
        with open(shard, "rb") as file:  # noqa: PTH123
            yield Snippet(key="walk", scene="1", camera=CAMERA, **np.load(file))


@pytest.fixture
def label(tmp_path, monkeypatch):
    sources = [*registry._sources(), Walk()]
    monkeypatch.setattr(registry, "_sources", lambda: sources)
    np.savez(tmp_path / "walk.npz", **{name: getattr(make_snippet(), name) for name in FIELDS})
    (tmp_path / "scene_ply_1.ply").write_bytes(encode_ply(room_mesh()))
    return "label", "--shards", tmp_path, "--cache", tmp_path / "cache", "--candidates", 4


def add_label(monkeypatch, compute):
    monkeypatch.setitem(SCHEMA, "height", Array(("N",), "float32", "label", "label", "own module"))
    monkeypatch.setitem(sys.modules, "pipeline.stages.label.labels.height", SimpleNamespace(label=compute))


def test_a_pinhole_source_is_labelled_and_a_cache_gains_a_new_label(label, tmp_path, monkeypatch):
    pipeline(*label)
    pipeline("cache-evl", *label[1:5], "--evidence-only")
    add_label(monkeypatch, lambda state, views, reconstruction: views[:, 2, 3])
    assert "1 shards computed" in pipeline(*label)
    assert "0 shards computed" in pipeline(*label)
    sample = open_cache(tmp_path / "cache")["walk"]
    np.testing.assert_array_equal(sample["height"], sample["world_from_camera"][:, 2, 3].astype(np.float32))
    assert sample["camera"][:3].tolist() == [32, 32, 15] and sample["occ_input"].any()


@pytest.mark.parametrize("returned", [None, np.zeros(5)])
def test_a_label_is_held_to_the_schema(label, monkeypatch, returned):
    add_label(monkeypatch, lambda *_: returned)
    assert "the label height must be numbers of shape (4)" in pipeline(*label, status=1)


@pytest.mark.parametrize(
    ("field", "change", "cause"),
    [
        ("point_lengths", lambda x: x.astype(float), "integers"),
        ("point_lengths", lambda x: x + 1, "add up"),
        ("frame_ids", lambda x: x[1:], "each with a pose"),
        ("points", lambda x: x[:, :2], r"\(M, 3\)"),
        ("world_from_camera", lambda x: x @ np.diag([2, 2, 2, 1]), "not rigid"),
    ],
)
def test_any_sources_snippets_are_checked(label, tmp_path, field, change, cause):
    arrays = dict(np.load(path := tmp_path / "walk.npz"))
    np.savez(path, **arrays | {field: change(arrays[field])})
    with pytest.raises(DataError, match=f"walk.npz: snippet 'walk'.*{cause}"):
        next(read_shard(path))


def test_whatever_a_damaged_file_provokes_names_it(label, tmp_path):
    (tmp_path / "cut.npz").write_bytes((tmp_path / "walk.npz").read_bytes()[:3000])
    assert len(find_shards(tmp_path)) == 2
    output = pipeline("cache-evl", *label[1:5], "--evidence-only", status=1)
    assert "1 shards computed" in output and "cut.npz: it cannot be read (BadZipFile" in output
