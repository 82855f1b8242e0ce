"""--overwrite, `drop` and the join: old results go only once new ones stand, and nothing of two origins mixes."""

import json
import os
import shutil
from dataclasses import replace

import pytest

from pipeline.cache.errors import DataError
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Mesh
from pipeline.cache.store import writer
from pipeline.stages.units import task as units
from tests.stages.test_units import Project
from tests.support.caches import contents, pipeline, stage_status
from tests.support.shards import make_snippet, members_of, room_mesh, write_scene, write_tar


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.label()
    project.before = contents(project.cache)
    return project


def interrupt_after(monkeypatch, count):
    commit, left = units.commit, iter(range(count))

    def limited(*arguments, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return commit(*arguments, **options)

    monkeypatch.setattr(units, "commit", limited)


def store_states(project, *flags, status=0):
    inputs = ["--shards", project.data, "--config", project.config, "--workers", 1, "--out", project.data.parent / "p"]
    states = ["--policy", "random", "--steps", 1, "--store-states", project.cache, "--overwrite"]
    return pipeline("plan", *inputs, *states, *flags, status=status)


def states(project):
    cache = open_cache(project.cache)
    return sorted(cache.scene(key) for key in cache if "_step" in key)


@pytest.mark.parametrize("mistake", [("--mesh-scale", 0.01), ("--target-object", "piano")])
def test_settings_that_give_no_labels_leave_the_old_ones(project, mistake):
    assert "Kept all old label results" in project.label(*mistake, "--overwrite", status=1)
    assert contents(project.cache) == project.before
    assert "0 shards computed, 3 already done" in project.label()
    status = stage_status(project.cache, "label")
    assert (status["failed"], status["missing"], status["unused_units"]) == ({}, [], 0)


def test_other_settings_for_one_scene_do_not_delete_the_others(project):
    refused = project.label("--seed", 1, "--overwrite", shards=project.data / "2", status=1)
    assert "seed was 0 and is now 1" in refused and "shards of 1 that --shards does not name" in refused
    assert contents(project.cache) == project.before


def test_one_failed_shard_holds_back_other_settings_and_the_rerun_does_only_that(project):
    mesh = project.data / "2" / "scene_ply_2.ply"
    mesh.rename(hidden := project.data / "hidden")
    assert f"scene 2: {project.shards[2]} failed" in project.label("--seed", 1, "--overwrite", status=1)
    assert contents(project.cache) == project.before
    hidden.rename(mesh)
    assert "1 shards computed, 2 already done" in project.label("--seed", 1, "--overwrite")
    assert open_cache(project.cache).settings("label")["seed"] == 1
    assert len(open_cache(project.cache)) == 6 and len(list(project.cache.glob("label/*/"))) == 3


@pytest.mark.parametrize(("change", "redone"), [("seed", 3), ("mesh", 2)])
def test_an_interrupted_overwrite_shows_the_old_and_goes_on(project, monkeypatch, change, redone):
    flags = ("--overwrite", "--seed", 1) if change == "seed" else project.change_mesh() or ("--overwrite",)
    with monkeypatch.context() as patch:
        interrupt_after(patch, 1)
        project.label(*flags, status=130)
    pipeline("verify", "--cache", project.cache, "--repair")
    assert contents(project.cache) == project.before
    assert f"{redone - 1} shards computed" in project.label(*flags)
    replaced, project.cache = contents(project.cache), project.cache.with_name("afresh")
    project.label(*flags)
    assert replaced == contents(project.cache) != project.before


def test_new_units_are_on_the_device_before_the_old_go(project, monkeypatch):
    def discard_if_safe(*arguments):
        new = {path.stat().st_ino for path in project.cache.glob("label/*/**/*") if path.is_file() and path not in old}
        assert new and new <= flushed
        discard(*arguments)

    old, flushed, discard = set(project.cache.rglob("*")), set(), writer.discard
    monkeypatch.setattr(os, "fsync", lambda file: flushed.add(os.fstat(file).st_ino))
    monkeypatch.setattr(writer, "discard", discard_if_safe)
    project.label("--seed", 1, "--overwrite")
    assert (project.cache / "label" / "zarr.json").stat().st_ino in flushed


def test_lost_settings_are_restored_from_the_units_that_count(project, monkeypatch):
    interrupt_after(monkeypatch, 1)
    project.label("--seed", 1, "--overwrite", status=130)
    (project.cache / "label" / "zarr.json").unlink()
    pipeline("verify", "--cache", project.cache, "--repair")
    assert contents(project.cache) == project.before


def test_a_spoilt_mesh_keeps_its_scenes_labels_while_a_mended_one_replaces_its_own(project):
    project.change_mesh()
    (project.data / "2" / "scene_ply_2.ply").write_bytes(
        encode_ply(Mesh(100 * room_mesh().vertices, room_mesh().faces))
    )
    assert "does not line up" in project.label("--overwrite", status=1)
    after = contents(project.cache)
    changed = {key.split("_")[1] for (key, name), array in after.items() if array != project.before[key, name]}
    assert after.keys() == project.before.keys() and changed == {"1"}


def test_a_shard_that_repeats_some_keys_does_not_take_the_others_away(project):
    other = write_tar(project.data.parent / "other/1/shards-0000.tar", members_of(make_snippet("1", 0, points=90)))
    refused = project.label("--overwrite", "--meshes", project.data / "1", shards=other, status=1)
    assert "is not named by --shards" in refused and contents(project.cache) == project.before


def test_volumes_of_another_walk_under_the_same_keys_do_not_join(project):
    walks = [replace(make_snippet("9", number), key=make_snippet("2", number).key, scene="2") for number in (0, 1)]
    other = write_tar(project.data.parent / "other" / "shards-0000.tar", members_of(*walks))
    evl = "cache-evl", "--shards", other, "--cache", project.cache, "--evidence-only"
    assert f"other poses or points in {project.shards[2]} (`label`) than in {other}" in pipeline(*evl, status=1)
    assert contents(project.cache) == project.before

    project.evl()
    joined = contents(project.cache)
    assert "other poses or points" in pipeline(*evl, "--overwrite", status=1)
    label = "--meshes", project.data / "2", "--overwrite"
    assert "is not named" not in project.label(*label, shards=other, status=1) and contents(project.cache) == joined
    pipeline("drop", "--cache", project.cache, "--stage", "evl")
    assert "is not named" in project.label(*label, shards=other, status=1) and contents(project.cache) == project.before


def test_a_shard_that_one_stage_has_redone_is_named_until_the_other_has(project):
    project.evl()
    write_scene(project.data, "2", points=100, mesh=False)
    assert "cannot be used as it is" in project.label("--overwrite")
    with pytest.raises(DataError, match="two versions"):
        open_cache(project.cache)
    assert "intact" not in pipeline("verify", "--cache", project.cache, status=1)
    assert "mismatch" in pipeline("status", "--cache", project.cache)


def test_a_scenes_old_units_go_at_one_stroke(project, monkeypatch):
    def discard_one(*arguments):
        discard(*arguments)
        raise KeyboardInterrupt

    project.change_mesh()
    discard = writer.discard
    with monkeypatch.context() as patch:
        patch.setattr(writer, "discard", discard_one)
        project.label("--overwrite", status=130)
    interrupted = contents(project.cache)
    assert "0 shards computed" in project.label() and len(list(project.cache.glob("label/*/"))) == 3
    assert interrupted == contents(project.cache) != project.before


def test_the_same_snippets_join_however_they_are_packed(project):
    snippets = [make_snippet(scene, number) for scene, count in (("1", 4), ("2", 2)) for number in range(count)]
    project.data = write_tar(project.data.parent / "repacked.tar", members_of(*snippets))
    project.evl()
    assert len(open_cache(project.cache).keys_with("rri", "counts")) == 6


def test_the_count_is_the_caches_and_a_scene_can_be_dropped(project):
    project.evl()
    store_states(project)
    shutil.move(project.data / "1", project.data.parent / "aside")
    assert f"6 snippets in {project.cache}, 4 of them from other shards" in project.label()
    assert "no scene '3'" in pipeline("drop", "--cache", project.cache, "--scene", "1,3", status=1)
    dropped = pipeline("drop", "--cache", project.cache, "--scene", 1)
    assert "4 samples from label, 4 samples from evl, 4 samples from rollout" in dropped
    cache = open_cache(project.cache)
    assert {cache.scene(key) for key in cache} == {"2"} and len(cache) == 4
    assert "intact" in pipeline("verify", "--cache", project.cache)
    pipeline("drop", "--cache", project.cache, "--stage", "label")
    assert open_cache(project.cache).arrays() > {"counts"} and not open_cache(project.cache).keys_with("rri")
    assert "1 shards computed" in project.label("--seed", 5)


def test_a_scene_can_be_dropped_from_a_shard_of_several_and_comes_back(tmp_path):
    project = Project(tmp_path)
    shard = write_tar(tmp_path / "both.tar", members_of(make_snippet("1"), make_snippet("2")))
    shutil.copy(project.data / "1" / "scene_ply_1.ply", project.data / "2")
    project.label("--meshes", project.data / "2", shards=shard)
    before = contents(project.cache)
    pipeline("drop", "--cache", project.cache, "--scene", 1)
    assert contents(project.cache) == {place: array for place, array in before.items() if "_2_" in place[0]}
    project.label("--meshes", project.data / "2", shards=shard)
    assert contents(project.cache) == before and len(list(project.cache.glob("label/*/"))) == 1


def test_states_go_with_the_labels_that_are_replaced(project):
    store_states(project)
    project.label("--mesh-scale", 0.01, "--overwrite", status=1)
    assert states(project) == ["1"] * 4 + ["2"] * 2
    project.change_mesh()
    assert "Dropped 4 rollout states" in project.label("--overwrite")
    assert states(project) == ["2"] * 2
    store_states(project)
    assert len(states(project)) == 6
    project.label("--completeness", "faces", "--overwrite")
    assert states(project) == [] and "intact" in pipeline("verify", "--cache", project.cache)


def test_states_of_another_mesh_are_not_stored_nor_counted(project):
    project.change_mesh()
    assert "from another surface" in store_states(project, status=1)
    assert states(project) == ["2"] * 2
    project.cache = project.cache.with_name("states first")
    store_states(project)
    (project.data / "1" / "scene_ply_1.ply").write_bytes(encode_ply(room_mesh()))
    project.label()
    assert states(project) == ["2"] * 2


def test_states_train_but_are_never_judged(project, tmp_path):
    def evaluated(cache):
        output = pipeline("evaluate", "--cache", cache, "--run", tmp_path / "run", "--json")
        return json.loads(output[output.index("{") :])

    write_scene(project.data, "3")
    project.label()
    train = "train-from-cache", "--cache", project.cache, "--epochs", 1, "--classes", 3, "--out"
    pipeline(*train, tmp_path / "run")
    expected = evaluated(project.cache)
    store_states(project)
    assert evaluated(project.cache) == expected
    assert "4 snippets of 1 scene; validating on 4 snippets" in pipeline(*train, tmp_path / "second")
    assert "4 train, 4 val, 2 test" in pipeline("export", "--cache", project.cache, "--out", tmp_path / "export")
    assert evaluated(tmp_path / "export") == expected
