"""Runs of `label` and `cache-evl` on one cache: what is redone, what is refused, and what status says."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pipeline.cache.errors import DataError
from pipeline.cache.files import WriteError
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import UnitResult
from pipeline.stages.units.run import StageRun
from pipeline.stages.units.task import Stage
from pipeline.stages.volumes.settings import EvlSettings, is_addition
from pipeline.stages.volumes.stage import evl_stage
from tests.support.caches import QUICK_LABELS, contents, pipeline, stage_status
from tests.support.shards import make_snippet, members_of, room_mesh, write_scene, write_tar


class Project:
    def __init__(self, folder):
        self.data, self.cache, self.config = folder / "données v1.2", folder / "my cache", folder / "quick.toml"
        self.config.write_text(QUICK_LABELS)
        self.shards = write_scene(self.data, "1", shards=2) + write_scene(self.data, "2")

    def label(self, *flags, status=0, shards=None):
        inputs = ["--shards", shards or self.data, "--cache", self.cache, "--config", self.config]
        return pipeline("label", *inputs, "--workers", 1, *flags, status=status)

    def evl(self, *flags, status=0):
        return pipeline(
            "cache-evl", "--shards", self.data, "--cache", self.cache, "--evidence-only", *flags, status=status
        )

    def change_mesh(self):
        (self.data / "1" / "scene_ply_1.ply").write_bytes(encode_ply(room_mesh(3)))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_adding_a_scene_does_only_the_new_work(project):
    assert "3 shards computed, 0 already done" in project.label()
    write_scene(project.data, "3")
    assert "1 shards computed, 3 already done" in project.label()
    written = {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")}
    assert "0 shards computed, 4 already done" in project.label()
    assert written == {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")}


def test_moved_inputs_are_not_redone_nor_read_twice(project, monkeypatch):
    project.label()
    project.data = project.data.rename(project.data.with_name("elsewhere"))
    assert "0 shards computed, 3 already done" in project.label()
    cache = open_cache(project.cache)
    assert all("/elsewhere/" in url for key in cache for url in cache.sources(key).values())
    monkeypatch.delattr("pipeline.stages.units.task._hashed")
    (project.data / "2" / "scene_ply_2.ply").unlink()
    assert "0 shards computed, 3 already done" in project.label()


def test_changed_settings_are_refused_until_overwritten(project):
    project.label()
    project.evl()
    before = contents(project.cache)
    output = project.label("--candidates", 4, status=1)
    assert "candidates.count was 6 and is now 4" in output and "--overwrite" in output
    assert contents(project.cache) == before
    project.label("--candidates", 4, "--overwrite")
    cache = open_cache(project.cache)
    assert [len(cache[key]["rri"]) for key in cache.keys_with("rri")] == [4] * 6
    assert len(cache.keys_with("counts")) == 6 and len(list(project.cache.glob("label/*/"))) == 3


def test_settings_that_stored_nothing_are_simply_replaced(project):
    assert "3 failed" in project.label("--mesh-scale", 100, status=1)
    project.label()
    assert stage_status(project.cache, "label")["failed"] == {}


def test_a_changed_mesh_is_refused_then_redone_alone(project):
    project.label()
    project.change_mesh()
    output = project.label(status=1)
    assert "scene_ply_1.ply is not the one" in output and "--overwrite" in output
    assert "2 shards computed, 1 already done" in project.label("--overwrite")
    assert len(list(project.cache.glob("label/*/"))) == 3


def test_one_scene_never_has_labels_of_two_meshes(project):
    project.label(shards=project.shards[0])
    project.change_mesh()
    assert "is not the one that" in project.label(shards=project.shards[1], status=1)
    kept = contents(project.cache)
    assert "shards-0000.tar is not named" in project.label("--overwrite", shards=project.shards[1], status=1)
    assert contents(project.cache) == kept
    assert "2 shards computed, 1 already done" in project.label("--overwrite")
    assert len(open_cache(project.cache)) == 6 and not kept.items() <= contents(project.cache).items()


def test_a_changed_shard_is_refused_and_the_stages_never_join_two_versions(project):
    project.label()
    project.evl()
    write_scene(project.data, "2", points=100, mesh=False)
    assert f"{project.shards[2]} has other contents" in project.label(status=1)
    assert "1 shards computed" in project.label("--overwrite")
    with pytest.raises(DataError, match="two versions"):
        open_cache(project.cache)
    project.evl("--overwrite")
    assert len(open_cache(project.cache).keys_with("rri", "counts")) == 6


@pytest.mark.parametrize("copy", [bytes, gzip.compress], ids=["equal", "repacked"])
def test_repeated_keys_are_caught(project, copy):
    (project.data / "2" / "shards-0007.tar").write_bytes(copy(project.shards[2].read_bytes()))
    for _ in range(2):
        output = project.label(status=1)
        assert "repeats" in output and "shards-0007.tar" in output and str(project.shards[2]) in output
        status = stage_status(project.cache, "label")
        assert (status["done"], status["snippets"], len(status["failed"])) == (3, 6, 1)
    (project.data / "2" / "shards-0007.tar").unlink()
    project.label()
    assert stage_status(project.cache, "label")["failed"] == {}


def test_bad_units_are_named_and_the_others_finish(project):
    (no_mesh,) = write_scene(project.data, "3", mesh=False)
    whole = project.shards[1].read_bytes()
    project.shards[1].write_bytes(whole[: len(whole) // 2])
    blind = make_snippet("2", 1)
    blind = replace(blind, points=np.full_like(blind.points, np.nan))
    write_tar(project.shards[2], members_of(make_snippet("2", 0), blind))
    for output in project.label(status=1), project.label(status=1), pipeline("status", "--cache", project.cache):
        assert str(project.shards[1]) in output and "scene_ply_3.ply" in output
        assert f"{blind.key}: it has no semidense points" in output
    status = stage_status(project.cache, "label")
    assert set(status["failed"]) == {str(no_mesh), str(project.shards[1])} and status["snippets"] == 3
    assert status["bytes"] > 0 and {"read", "oracle", "write"} <= status["seconds"].keys()


def test_a_lost_unit_is_noticed_repaired_and_redone(project):
    project.label()
    before = contents(project.cache)
    shutil.rmtree(next(project.cache.glob("label/2-*")))
    with pytest.raises(DataError, match="is lost"):
        open_cache(project.cache)
    next(project.cache.glob("label/1-*/rri/c.*")).write_bytes(b"")
    output = pipeline("verify", "--cache", project.cache, status=1)
    assert sum(str(shard) in output for shard in project.shards) == 2
    pipeline("verify", "--cache", project.cache, "--repair")
    assert len(stage_status(project.cache, "label")["missing"]) == 2
    assert "2 shards computed" in project.label() and contents(project.cache) == before


def test_history_does_not_depend_on_how_the_work_is_divided(project):
    project.label("--history", shards=project.shards[1])
    assert [int(sample["views_so_far"]) for sample in open_cache(project.cache).values()] == [3, 4]
    assert "2 shards computed, 1 already done" in project.label("--history")
    write_scene(project.data, "1", points=100, mesh=False)
    assert "not the ones that were its history" in project.label("--history", shards=project.shards[1], status=1)
    project.shards[0].write_bytes(b"")
    assert "its history may lie in" in project.label("--history", shards=project.shards[1], status=1)


def network(*fields, checkpoint="abc", value=lambda: 0):
    """A stage that is described as `cache-evl` describes itself."""

    def compute(task, mesh_of, threads):
        result = UnitResult()
        result.add(task.shard, "1", {name: np.array(value()) for name in ("counts", *fields)})
        return result

    described = {"grid_side": 48, "checkpoint_sha256": checkpoint, "precision": None, "backbone": None}
    return Stage("evl", described | {"fields": list(fields)}, compute, is_part=is_addition)


def complete(run):
    for task in run.tasks:
        run.note(task, run.work(task, 1), None)
    return run.finish()


def test_additions_need_no_overwrite_and_keep_the_rest(project):
    cache, shards = str(project.cache), list(map(str, project.shards))
    complete(StageRun(cache, network(checkpoint=None), shards))
    assert complete(StageRun(cache, network("neck"), shards[:1])).computed == 1
    assert len(open_cache(cache)) == 3 and open_cache(cache).keys_with("neck") == shards[:1]
    assert complete(StageRun(cache, network(checkpoint=None), shards)).computed == 0
    assert complete(StageRun(cache, network("neck"), shards)).computed == 2
    assert len(list(project.cache.glob("evl/*/"))) == 3
    with pytest.raises(DataError, match='checkpoint_sha256 was "abc" and is now "def"'):
        StageRun(cache, network("neck", checkpoint="def"), shards)


def test_a_field_that_is_stored_is_kept_when_another_is_added(project, monkeypatch):
    cache = str(project.cache)
    complete(StageRun(cache, network("boxes"), [str(project.shards[0])]))
    for checkpoint, fields in ("abc", ["boxes", "neck_feat"]), ("other", ["neck_feat"]):
        described = network("neck_feat", checkpoint=checkpoint).described
        monkeypatch.setattr("pipeline.stages.volumes.shard.check_checkpoint", lambda *_, described=described: described)
        stage = evl_stage(EvlSettings(checkpoint="weights.pth", fields=["neck_feat"]), cache, [], "cpu")
        assert stage.described["fields"] == list(stage.compute.args[0].fields) == fields


def test_two_copies_whose_results_differ_leave_one_of_each(project):
    cache, shards = str(project.cache), list(map(str, project.shards))
    stage = network(value=iter(range(100)).__next__)
    for run in [StageRun(cache, stage, shards) for _ in range(2)]:
        assert complete(run).problems == []
    assert len(open_cache(cache)) == len(list(project.cache.glob("evl/*/"))) == 3


def test_a_run_stops_when_another_replaces_the_settings(project):
    cache, shards = str(project.cache), list(map(str, project.shards))
    first = StageRun(cache, network(), shards)
    StageRun(cache, network(checkpoint="def"), shards)
    assert stage_status(cache, "evl")["missing"] == shards
    with pytest.raises(WriteError, match="another run has changed"):
        complete(first)


def test_a_shard_that_changes_while_it_is_read_is_not_stored(project):
    stage = network(value=lambda: project.shards[0].write_bytes(b"still downloading"))
    with pytest.raises(DataError, match="changed while it was being read"):
        complete(StageRun(str(project.cache), stage, [str(project.shards[0])]))
