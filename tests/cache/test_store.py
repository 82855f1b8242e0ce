"""The Zarr store: what goes in comes out, for us and for stock Zarr, and damage never does."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import zarr

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.cache.records import UnitResult
from pipeline.cache.store import writer
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.writer import write_samples
from tests.support.caches import contents, pipeline


def unit(first=0, count=3, seed=0, scene="a scene/../é"):
    rng, result = np.random.default_rng(seed), UnitResult()
    for n in range(count):
        sample = {
            "rri": rng.random(n, np.float32),
            "points": rng.random((3, 40 * n + 1)).T,
            "mask": rng.random((n + 1, count - n)) > 0.5,
            "volume": rng.random((2, 3, 4)).astype(np.float16),
            "nothing": np.zeros((0, 3), np.int64),
            "scalar": np.array(np.nan if n else 1.5),
            "camera": rng.random(6 + 12 * (n % 2)),
            "draw_passed": rng.random((n + 2, 3)) > 0.5,
            "views_so_far": np.array(n, np.int32),
        }
        result.add(f"../key {first + n}", scene, sample)
    return result


@pytest.fixture
def cache(tmp_path):
    write_samples(tmp_path / "cache", unit())
    return tmp_path / "cache"


def test_arrays_come_back_exactly(cache):
    stored, given = pickle.loads(pickle.dumps(open_cache(cache))), unit()
    assert list(stored) == list(given.samples) and "other" not in stored
    for key, sample in given.samples.items():
        assert stored.scene(key) == given.scenes[key] and set(stored[key]) == set(sample)
        for name, array in sample.items():
            np.testing.assert_array_equal(stored[key][name], array, strict=True)
            assert stored[key][name].flags.writeable and stored[key][name].flags.c_contiguous
    with pytest.raises(KeyError, match="has no array 'depth'"):
        stored["../key 0"]["depth"]


def test_keys_and_scenes_never_become_paths(cache):
    assert [path.name for path in cache.parent.iterdir()] == ["cache"]
    assert [path.name.split("-")[0] for path in cache.glob("label/*/")] == ["a_scene"]


@pytest.mark.filterwarnings("error")
def test_stock_zarr_reaches_every_array(cache):
    ((_, group),) = zarr.open_group(cache, mode="r")["label"].groups()
    columns = group["details"].attrs["columns"]
    for row, key in enumerate(group.attrs["keys"]):
        for name, array in unit().samples[key].items():
            if layout := columns.get(name):
                values = group["details"][row, layout["column"] :][: int(np.prod(layout["shape"]))]
                padded = values.reshape(layout["shape"]).astype(layout["dtype"])
            else:
                layout, padded = group[name].attrs, np.asarray(group[name][row])
            shape = layout["shapes"][row] if "shapes" in layout else ()
            np.testing.assert_array_equal(padded[tuple(map(slice, shape))], array, strict=True)


def test_stages_join_on_the_key(cache):
    volumes = UnitResult()
    for number in (2, 3):
        volumes.add(f"../key {number}", "s", {"counts": np.full(2, number)})
    write_samples(cache, volumes, stage="evl", settings={"side": 2})
    stored = open_cache(cache)
    assert len(stored) == 4 and stored.keys_with("rri", "counts") == ["../key 2"]
    assert stored.arrays() == set() and stored.arrays(["../key 2", "../key 3"]) == {"counts"}
    assert stored.settings("evl") == {"side": 2} and stored.settings("rollout") is None


def test_writing_a_unit_again_replaces_it_and_changes_the_digest(cache):
    before = open_cache(cache).digest(["../key 2"])
    write_samples(cache, unit(3))
    assert open_cache(cache).digest(["../key 2"]) == before
    write_samples(cache, unit(seed=1))
    assert open_cache(cache).digest(["../key 2"]) != before and len(list(cache.glob("label/*/"))) == 2
    with pytest.raises(DataError, match="seed was null and is now 1"):
        write_samples(cache, unit(), settings={"seed": 1})


def flip(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip, os.remove, lambda path: os.truncate(path, 10)], ids=["flip", "lose", "cut"])
def test_a_damaged_chunk_is_an_error(cache, harm):
    (chunk,) = cache.glob("label/*/points/c.*")
    harm(chunk)
    with pytest.raises(DataError, match=r"points/c.0.0.0 (is lost|fails its checksum).*verify --repair"):
        open_cache(cache)["../key 0"]["points"]
    assert str(chunk) in pipeline("verify", "--cache", cache, status=1)


def test_a_sound_chunk_of_another_unit_is_an_error(cache):
    write_samples(cache, unit(3, seed=1))
    shutil.copy(*cache.glob("label/*/volume/c.*"))
    with pytest.raises(DataError, match="fails its checksum"):
        contents(cache)


@pytest.mark.parametrize(("version", "words"), [(0, "too old"), (2, "too new")])
def test_other_versions_are_refused(cache, version, words):
    zarr.open_group(cache).attrs["version"] = version
    with pytest.raises(DataError, match=words):
        open_cache(cache)
    with pytest.raises(DataError, match=words):
        write_samples(cache, unit(3))


def test_other_folders_are_refused_and_left_alone(tmp_path):
    assert "there is no cache at" in pipeline("status", "--cache", tmp_path / "nowhere", status=1)
    zarr.create_group(tmp_path, attributes={"mine": 1})
    with pytest.raises(DataError, match="not a pipeline cache"):
        write_samples(tmp_path, unit())
    pipeline("verify", "--cache", tmp_path, "--repair", status=1)
    assert json.loads((tmp_path / "zarr.json").read_text())["attributes"] == {"mine": 1}


@pytest.mark.parametrize("document", ["zarr.json", "label/zarr.json"])
def test_repair_restores_the_documents_without_losing_units(cache, document):
    before = contents(cache)
    (cache / document).write_text("{")
    assert document in pipeline("verify", "--cache", cache, status=1)
    pipeline("verify", "--cache", cache, "--repair")
    assert contents(cache) == before


def test_unfinished_units_do_not_count_and_go_only_when_old(cache):
    (record,) = cache.glob("label/*/zarr.json")
    record.unlink()
    (mine := cache / "label" / "notes" / "mine.txt").parent.mkdir()
    mine.touch()
    assert len(open_cache(cache)) == 0
    writer.sweep(Catalog.read(str(cache), "label"))
    assert record.parent.exists()
    for path in cache.rglob("*"):
        os.utime(path, (1, 1))
    writer.sweep(Catalog.read(str(cache), "label"))
    assert not record.parent.exists() and mine.exists()


def test_a_noted_unit_cannot_vanish_unnoticed(cache):
    writer.note_done(str(cache), "label")
    next(cache.glob("label/*/zarr.json")).unlink()
    with pytest.raises(DataError, match="is lost"):
        open_cache(cache)


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    url = str(tmp_path / "new" / "file")
    files.write_bytes(url, b"first")
    files.write_bytes(url, b"second", replace=False)
    with pytest.raises(files.WriteError, match=f"cannot write {url}: No space"), files.writing(url) as file:
        file.write(b"third")
        raise OSError(28, "No space left on device")
    assert files.read_bytes(url) == b"first" and files.list_folder(files.parent(url)) == ["file"]
