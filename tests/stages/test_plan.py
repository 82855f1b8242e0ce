import json
import shutil
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline import Scorer
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Mesh
from pipeline.cache.sources.nerfstudio import read_transforms
from pipeline.cli import main
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.oracle.oracle import Oracle
from pipeline.models.volumes.grid import grid_pose
from pipeline.report.snippets import view_snippets
from pipeline.stages.observe.evidence import snippet_evidence
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.plan.arena import Arena
from pipeline.stages.plan.episode import Episode
from pipeline.stages.plan.parts import Figures
from pipeline.stages.plan.policies import Policy
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.plan.summary import summarise_rollouts
from tests.support.samples import write_cache
from tests.support.shards import make_snippet, members_of, room_mesh, write_scene, write_tar

LABEL = {"camera": {"scale": 0.1}, "candidates": {"count": 12}}
CONFIG = "workers = 1\n[label]\ncamera.scale = 0.1\ncandidates.count = 12\n"


@pytest.fixture(scope="module")
def oracle():
    return Oracle(room_mesh().vertices, room_mesh().faces, threads=1)


def start(oracle, network=None):
    state = State(Start(make_snippet()), LabelSettings(**LABEL), network)
    return Episode(state, oracle.begin(state.points), Arena(oracle, PlanSettings(points_per_view=100)))


@pytest.fixture
def rollout(oracle):
    return start(oracle)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Six scenes of one snippet, their cache, and a run trained on it."""
    root = tmp_path_factory.mktemp("plan")
    (root / "config.toml").write_text(CONFIG)
    for scene in range(6):
        write_scene(root / "data", str(scene), snippets=1)
    for arguments in (
        ["label", "--shards", root / "data"],
        ["cache-evl", "--shards", root / "data", "--evidence-only"],
        ["train-from-cache", "--head", "vin-v2", "--epochs", 1, "--out", root / "run"],
    ):
        assert invoke(root, *arguments, "--cache", root / "cache").exit_code == 0
    return root


def invoke(root, *arguments):
    return CliRunner().invoke(
        main, [*map(str, arguments), "--config", str(root / "config.toml")], catch_exceptions=False
    )


def plan(root, out, policies, *flags, shards=None):
    return invoke(
        root, "plan", "--shards", shards or root / "data", "--policy", policies, "--steps", 2, "--out", out, *flags
    )


def results(out):
    """Without the times, which differ from run to run."""
    timed = {"seconds", "seconds_per_step", "checksum"}
    return json.loads((out / "plan.json").read_text(), object_hook=lambda x: {k: x[k] for k in x if k not in timed})


def test_reported_errors_are_those_of_the_written_poses_scored_afresh(root, tmp_path, oracle):
    assert plan(root, tmp_path, "oracle,coverage,random", "--max-climb", "inf").exit_code == 0
    document, cache = results(tmp_path), open_cache(root / "cache")
    assert (document["starts"], document["scenes"]) == (6, 6)
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    for policy, by_key in document["rollouts"].items():
        for key, figures in by_key.items():
            poses, cameras = read_transforms(tmp_path / "poses" / policy / key / "transforms.json")
            camera, points = camera_from_array(cameras[0]), [cache[key]["points"]]
            for pose, depth in zip(poses, oracle.index.render(poses, camera)[0], strict=True):
                points.append(transform(pose, (camera.rays() * depth[..., None])[depth > 0]))
            afresh = [oracle.begin(np.concatenate(points[: step + 1])).error for step in range(3)]
            np.testing.assert_allclose(np.add(figures["accuracy"], figures["completeness"]), afresh, rtol=1e-3)
            if policy == "oracle":
                np.testing.assert_allclose(poses[0], cache[key]["world_from_camera"][cache[key]["rri"].argmax()])
    final = {name: policy["error"][-1]["mean"] for name, policy in document["policies"].items()}
    assert final["oracle"] < final["coverage"] < final["random"]


def test_a_step_updates_all_that_a_head_sees(rollout):
    before, choices = copy(rollout.state), rollout.candidates
    rollout.take(3)
    after, candidates = rollout.state, rollout.candidates
    np.testing.assert_equal(before.volumes(False), snippet_evidence(before.snippet).arrays())
    first, second, volumes, pose = before.sample, after.sample, after.volumes(False), choices.world_from_camera[3]
    assert (
        len(second["points"]) == len(second["obs_count"]) == len(second["inv_dist_std"]) == len(first["points"]) + 100
    )
    assert second["views_so_far"] == 2
    np.testing.assert_array_equal(second["trajectory"], [*first["trajectory"], pose])
    assert np.linalg.norm(candidates.world_from_camera[:, :3, 3] - pose[:3, 3], axis=1).max() <= 1.8
    np.testing.assert_allclose(volumes["world_from_voxel"], grid_pose(second["world_from_reference"]))
    cells = np.floor((transform(invert(volumes["world_from_voxel"]), second["points"]) - [-2, 0, -2]) * 12).astype(int)
    inside = cells[((cells >= 0) & (cells < 48)).all(axis=1)]
    assert len(inside) > 20
    assert set(map(tuple, inside[:, ::-1])) == set(map(tuple, np.argwhere(volumes["occ_input"])))


def test_the_networks_volumes_keep_their_grid_and_gain_evidence(oracle):
    network = snippet_evidence(make_snippet()).arrays() | {"occ_pr": np.full((48, 48, 48), 0.5)}
    (rollout := start(oracle, network)).take(0)
    volumes = rollout.state.volumes(True)
    np.testing.assert_array_equal(volumes["world_from_voxel"], network["world_from_voxel"])
    assert volumes["occ_pr"] is network["occ_pr"]
    assert volumes["free_input"].sum() > network["free_input"].sum()


def test_the_camera_turns_round_at_a_dead_end(rollout):
    rollout.candidates.world_from_camera[0] = look([4.75, -4.5, 1.5], 0.0)
    rollout.take(0)
    state, candidates = rollout.state, rollout.candidates
    assert len(candidates.draw) == 12
    assert state.world_from_reference[0, 2] == pytest.approx(-1)


def test_coverage_counts_the_pixels_that_the_whole_reconstruction_leaves_empty(rollout):
    rollout.take(0)
    state, candidates = rollout.state, rollout.candidates
    pixels, seen = state.camera.project(transform(invert(candidates.world_from_camera), state.points))
    empty = [24 * 24 - len(np.unique(np.rint(view[shown]), axis=0)) for view, shown in zip(pixels, seen, strict=True)]
    np.testing.assert_allclose(
        Policy("coverage").scores(state, candidates.world_from_camera, PlanSettings(coverage_side=24), "cpu"),
        empty,
        atol=1,
    )


def test_a_run_takes_its_best_scored_view_in_held_out_scenes_and_its_training_scenes_are_named(root, tmp_path):
    assert plan(root, tmp_path / "test", f"{root / 'run'},random", "--split", "test", "--max-climb", 9).exit_code == 0
    assert {rollout["scene"] for rollout in results(tmp_path / "test")["rollouts"]["run"].values()} == {"2"}
    scorer, cache = Scorer.load(root / "run"), open_cache(root / "cache")
    (key,) = (key for key in cache if cache.scene(key) == "2")
    poses, _ = read_transforms(tmp_path / "test" / "poses" / "run" / key / "transforms.json")
    np.testing.assert_allclose(poses[0], cache[key]["world_from_camera"][scorer.score(cache[key]).argmax()], atol=1e-9)
    assert (
        "run trained in the buildings of 1 of"
        in plan(root, tmp_path / "seen", root / "run", shards=root / "data/0").output
    )


def test_policies_added_later_or_on_other_threads_give_the_same_comparison(root, tmp_path):
    plan(root, tmp_path / "together", "random,coverage", "--threads", 2)
    for policy in ("random", "coverage"):
        plan(root, tmp_path / "apart", policy)
    assert results(tmp_path / "apart") == results(tmp_path / "together")
    refused = plan(root, tmp_path / "apart", "random", "--seed", 1)
    assert (refused.exit_code, "label.seed was 0 and is now 1" in refused.output) == (1, True)
    assert plan(root, tmp_path / "apart", "random", "--seed", 1, "--overwrite").exit_code == 0
    assert [path.name for path in (tmp_path / "apart" / "poses").iterdir()] == ["random"]


def test_stored_states_are_labelled_samples_that_train(root, tmp_path, oracle):
    store = shutil.copytree(root / "cache", tmp_path / "cache")
    for _ in range(2):
        assert plan(root, tmp_path / "out", "coverage", "--store-states", store).exit_code == 0
    cache = open_cache(store)
    start, first, second = (cache[key] for key in list(cache)[:3])
    assert (len(cache), [int(sample["views_so_far"]) for sample in (start, first, second)]) == (18, [1, 2, 3])
    assert {name: first[name].dtype for name in start} == {name: start[name].dtype for name in start}
    assert first.keys() - start.keys() == {"map_sight", "map_covered", "map_votes", "world_from_map"}
    afresh = oracle.score(second["points"], second["world_from_camera"], camera_from_array(second["camera"]))
    np.testing.assert_allclose(second["rri"], afresh.rri, atol=1e-3)
    trained = invoke(
        root, "train-from-cache", "--cache", store, "--head", "vin-v2", "--epochs", 1, "--out", tmp_path / "run"
    )
    assert trained.exit_code == 0, trained.output
    assert (
        "other settings"
        in plan(root, tmp_path / "known", "coverage", "--store-states", store, "--prune", "known").output
    )
    refused = plan(root, tmp_path / "other", "coverage", "--store-states", store, "--mesh-up", "y")
    assert (refused.exit_code, "labelled with other settings" in refused.output) == (1, True)
    shutil.rmtree(next(path for path in (store / "rollout").iterdir() if path.is_dir()))
    assert CliRunner().invoke(main, ["verify", "--cache", str(store)]).exit_code == 1


def test_bad_scenes_and_policies_are_named_and_the_rest_is_planned(root, tmp_path):
    data = shutil.copytree(root / "data", tmp_path / "data")
    (data / "0" / "scene_ply_0.ply").unlink()
    (data / "1" / "scene_ply_1.ply").write_bytes(encode_ply(Mesh(room_mesh().vertices * 100, room_mesh().faces)))
    result = plan(root, tmp_path / "out", "random", shards=data)
    assert (result.exit_code, results(tmp_path / "out")["scenes"]) == (1, 4)
    assert "scene_ply_0.ply" in result.output
    assert "scene_ply_1.ply" in result.output
    assert (
        "'orcale' is not shipped, oracle, gain, frontier, coverage, random, module:name or a run"
        in plan(root, tmp_path / "out", "orcale").output
    )


def test_the_summary_pairs_starts_and_resamples_scenes():
    def course(scene, *errors):
        return Figures(scene=scene, accuracy=[0, 0], completeness=errors, views=1, metres=1)

    oracle = {"a": course("1", 10, 2), "b": course("2", 4, 2), "unshared": course("3", 9, 0)}
    summary = summarise_rollouts(
        {"oracle": oracle, "coverage": {"a": course("1", 10, 6), "b": course("2", 4, 3)}}, {}, PlanSettings()
    )
    coverage = summary["policies"]["coverage"]
    assert (summary["starts"], coverage["error"][1]) == (2, {"mean": 4.5, "interval": (3, 6)})
    assert coverage["relative_error"][1]["mean"] == pytest.approx(0.675)
    assert coverage["share_of_oracle_reduction"] == {"mean": 0.5, "interval": (0.5, 0.5)}
    assert summary["policies"]["oracle"]["error_over_coverage"]["mean"] == pytest.approx(2 / 4.5)


def test_other_files_in_the_output_folder_are_kept(root, tmp_path):
    (tmp_path / "poses").mkdir()
    for name in ("plan.png", "poses/mine.txt"):
        (tmp_path / name).write_text("mine")
    assert "is not from `pipeline plan`" in plan(root, tmp_path, "random").output
    assert (tmp_path / "plan.png").read_text() == "mine"
    for policy in ("random", "coverage"):
        assert plan(root, tmp_path, policy, "--overwrite", shards=root / "data/0").exit_code == 0
    assert (tmp_path / "poses/mine.txt").read_text() == "mine"
    assert {path.parts[-3] for path in tmp_path.rglob("transforms.json")} == {"random", "coverage"}


def test_the_report_finds_the_mesh_of_a_stored_state(root, tmp_path):
    store = shutil.copytree(root / "cache", tmp_path / "cache")
    plan(root, tmp_path / "out", "random", "--store-states", store, shards=root / "data/0")
    cache, notes = open_cache(store), []
    (view,) = view_snippets(cache, [next(key for key in cache if "_step" in key)], {}, notes)
    assert (notes, view.depth_of_points) == ([], False)


def folder_contents(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and "parts" not in path.parts}


def test_a_comparison_stays_until_the_new_one_stands(root, tmp_path):
    plan(root, out := tmp_path / "out", "random,coverage")
    before = folder_contents(out)
    data = shutil.copytree(root / "data", tmp_path / "data")
    (data / "0" / "scene_ply_0.ply").unlink()
    for flags in (["--meshes", tmp_path / "typo"], ["--meshes", tmp_path], ["--mesh-scale", 0.01], ["--seed", 1]):
        assert plan(root, out, "random", "--overwrite", *flags, shards=data).exit_code == 1
        assert folder_contents(out) == before


def test_a_failed_shard_keeps_the_rollouts_that_it_had(root, tmp_path):
    data = shutil.copytree(root / "data", tmp_path / "data")
    plan(root, tmp_path / "out", "random", shards=data)
    before = results(tmp_path / "out")
    (data / "0" / "scene_ply_0.ply").unlink()
    assert plan(root, tmp_path / "out", "random", shards=data).exit_code == 1
    assert results(tmp_path / "out") == before
    (data / "0" / "scene_ply_0.ply").write_bytes(encode_ply(room_mesh(5)))
    assert "or its mesh has changed" in plan(root, tmp_path / "out", "oracle", shards=data).output
    assert "does not name" in plan(root, tmp_path / "out", "oracle", "--overwrite", shards=data / "1").output
    write_scene(data, "6", snippets=1)
    refused = plan(root, tmp_path / "out", "oracle", "--store-states", tmp_path / "states", shards=data)
    assert "other scenes" in refused.output and len(open_cache(tmp_path / "states")) == 0


def test_an_interrupted_plan_goes_on_where_it_stopped(root, tmp_path, monkeypatch):
    take, steps, allowed = Episode.take, [], 3 * 2 * 2 + 1

    def counting(rollout, candidate):
        steps.append(candidate)
        if len(steps) == allowed:
            raise KeyboardInterrupt
        return take(rollout, candidate)

    plan(root, tmp_path / "whole", "random,coverage")
    monkeypatch.setattr(Episode, "take", counting)
    assert plan(root, tmp_path / "cut", "random,coverage").exit_code == 130
    assert plan(root, tmp_path / "cut", "random").exit_code == 0
    for _ in range(2):
        assert plan(root, tmp_path / "cut", "random,coverage").exit_code == 0
        assert len(steps) == allowed + 3 * 2 * 2
    assert results(tmp_path / "cut") == results(tmp_path / "whole")
    next((tmp_path / "cut" / "parts").iterdir()).write_text("{")
    assert plan(root, tmp_path / "cut", "random,coverage").exit_code == 0 and len(steps) == allowed + 14


def test_one_misaligned_snippet_is_left_out_alone(root, tmp_path):
    (shard,) = write_scene(tmp_path / "data")
    lost = make_snippet(number=2)
    write_tar(shard, members_of(make_snippet(), make_snippet(number=1), replace(lost, points=lost.points + 0.4)))
    result = plan(root, tmp_path / "out", "random", shards=shard)
    assert (result.exit_code, results(tmp_path / "out")["starts"]) == (1, 2)
    assert f"{lost.key}: the mesh does not line up" in result.output


def test_a_retrained_runs_old_row_does_not_pass_for_the_new(root, tmp_path):
    run, out = shutil.copytree(root / "run", tmp_path / "run"), tmp_path / "out"
    plan(root, out, run)
    old, earlier = results(out)["rollouts"]["run"], f"run@{results(out)['runs']['run']['digest'][:8]}"
    old_poses = {path.parent.name: path.read_bytes() for path in out.rglob("transforms.json")}
    invoke(root, "train-from-cache", "--cache", root / "cache", "--out", run, "--epochs", 1, "--overwrite")
    assert f"{earlier} is {run} with the weights" in plan(root, out, "random").output
    assert list(results(out)["policies"]) == [earlier, "random"] and not (out / "poses" / "run").exists()
    plan(root, out, run)
    assert results(out)["rollouts"][earlier] == old != results(out)["rollouts"]["run"]
    assert {path.parent.name: path.read_bytes() for path in out.glob("poses/run@*/*/*")} == old_poses


def test_a_head_gets_the_grid_that_it_trained_on(root, tmp_path, monkeypatch):
    cache = write_cache(tmp_path / "cache", [0, 1], 2, evl={"grid_side": 96, "checkpoint_sha256": None}, side=96)
    invoke(root, "train-from-cache", "--cache", cache, "--head", "vin-v1", "--epochs", 1, "--out", tmp_path / "run")
    score, shapes = Scorer.score, set()
    monkeypatch.setattr(Scorer, "score", lambda self, x, views: shapes.add(x["counts"].shape) or score(self, x, views))
    result = plan(root, tmp_path / "out", tmp_path / "run", shards=root / "data/0")
    assert result.exit_code == 0, result.output
    assert shapes == {(96, 96, 96)}
    refused = invoke(root, "evaluate", "--cache", root / "cache", "--run", tmp_path / "run")
    assert "side was 96 and is now 48" in refused.output


def test_the_interval_of_a_ratio_of_errors_is_that_of_resampled_ratios():
    def courses(*errors):
        ends = {"accuracy": [0, 0], "views": 1, "metres": 1}
        return {str(n): Figures(scene=str(n), completeness=[99, error], **ends) for n, error in enumerate(errors)}

    summary = summarise_rollouts({"oracle": courses(0.1, 1, 4), "coverage": courses(50, 1, 5)}, {}, PlanSettings())
    ratio = summary["policies"]["oracle"]["error_over_coverage"]
    assert ratio["mean"] == pytest.approx(5.1 / 56) and ratio["interval"] == pytest.approx((0.1 / 50, 1))


def test_two_runs_of_one_name_keep_a_row_each(root, tmp_path):
    first, second, out = shutil.copytree(root / "run", tmp_path / "a/run"), tmp_path / "b/run", tmp_path / "out"
    invoke(root, "train-from-cache", "--cache", root / "cache", "--out", second, "--epochs", 1)
    for run in (first, second, first):
        assert plan(root, out, run, "--overwrite", shards=root / "data/0").exit_code == 0
    runs = results(out)["runs"]
    assert sorted(run["run"] for run in runs.values()) == [str(first), str(second)] and runs["run"]["run"] == str(first)
