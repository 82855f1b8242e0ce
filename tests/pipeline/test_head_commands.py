import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline import Pinhole, Scorer, camera_from_array
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.opening import open_cache
from pipeline.cache.records import SENSOR_FROM_UPRIGHT
from pipeline.cache.sources.nerfstudio import write_transforms
from pipeline.cli import main
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import look, rigid, transform
from pipeline.models.heads.registry import HEADS
from pipeline.models.heads.vin.settings import VinV2Settings
from pipeline.stages.observe.reading import read_shard
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train.loop import Trainer
from pipeline.stages.train.run import train
from tests.support.samples import CAMERA, POSES, make_sample, write_cache
from tests.support.shards import make_snippet, members_of, room_mesh, write_scene, write_tar


def call(*arguments, fails=False):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def answer(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_cache(tmp_path_factory.mktemp("cache"), range(9), 3)


@pytest.fixture(scope="module")
def run(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert "5 training scenes" in call("fit-binner", "--cache", cache).stdout
    assert (cache / "binner.png").read_bytes().startswith(b"\x89PNG")
    result = call("train-from-cache", "--cache", cache, "--head", "vin-v2", "--out", folder, "--epochs", 2)
    assert "field channels occ_input, counts_norm, free_input" in result.stderr
    return folder


def test_evaluate_reports_what_its_scores_imply(cache, run):
    summary = answer("evaluate", "--cache", cache, "--run", run)
    samples, scorer = open_cache(cache), Scorer.load(run)
    tested = [samples[key] for key in samples if samples.scene(key) in "28"]
    assert (summary["split"], summary["snippets"], summary["unseen"]) == ("test", 6, True)
    assert summary["regret"] == pytest.approx(
        np.mean([x["rri"].max() - x["rri"][scorer.score(x).argmax()] for x in tested])
    )
    random = summary["baselines"]["random"]
    assert random["regret"] == pytest.approx(np.mean([x["rri"].max() - x["rri"].mean() for x in tested]))
    assert random["intervals"]["regret"][0] < random["regret"] < random["intervals"]["regret"][1]
    assert summary["baselines"]["most_empty"]["spearman"] > 0.5  # these labels reward looking away from the points
    assert sum(summary["label_histogram"]) == sum(len(x["rri"]) for x in tested)
    assert summary["loss_ratio"] == pytest.approx(summary["loss"] / 9.704, rel=1e-4)
    assert answer("evaluate", "--cache", cache, "--run", run, "--split", "train")["prior_loss"] == pytest.approx(
        7.437, abs=0.01
    )


def test_evaluate_names_the_scenes_that_the_head_has_met(cache, run, tmp_path):
    result = call("evaluate", "--cache", cache, "--run", run, "--split", "all")
    assert "trained in the buildings of 0, 3, 4, 5, 6" in result.stderr
    assert "(5 in a building used for training, 2 in a building used for validation)" in result.stdout
    other = write_cache(tmp_path, [100], settings={"seed": 3})
    summary = answer("evaluate", "--cache", other, "--run", run, "--split", "all")
    assert summary["unseen"]
    assert summary["label_changes"] == ["label.seed was null and is now 3"]
    assert "no test scene" in call("evaluate", "--cache", other, "--run", run, fails=True).stderr


def test_flags_override_the_file_and_mistakes_are_named(cache, run, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('[head]\nname = "vin-v1"\nhidden = 8\n[train]\nepochs = 9\nloss = "focal"\n[binner]\nclasses = 4')
    flags = "train-from-cache", "--cache", cache, "--out", tmp_path, "--config", config
    call(*flags, "--epochs", 1)
    record = Scorer.load(tmp_path).record
    assert (record.head, record.head_settings["hidden"], record.binner.num_classes) == ("vin-v1", 8, 4)
    assert (record.train.epochs, record.train.loss) == (1, "focal")
    config.write_text("[head]\ntrajectroy = true")
    assert "did you mean 'trajectory'" in call(*flags, "--head", "vin-v2", fails=True).stderr


def test_one_scene_is_refused_and_the_way_out_works(tmp_path):
    cache = write_cache(tmp_path / "cache", [7])
    assert "--no-holdout" in call("fit-binner", "--cache", cache, fails=True).stderr
    assert answer("fit-binner", "--cache", cache, "--no-holdout")["provenance"]["scenes"].keys() == {"7"}
    call("train-from-cache", "--cache", cache, "--head", "vin-v2", "--out", tmp_path / "run", "--epochs", 1)


def test_an_export_trains_to_the_same_weights(cache, run, tmp_path):
    call("export", "--cache", cache, "--out", tmp_path / "export")
    flags = "--head", "vin-v2", "--epochs", 2, "--workers", 3
    call("train-from-cache", "--cache", tmp_path / "export", "--out", tmp_path / "run", *flags)
    assert Scorer.load(tmp_path / "run").record.tensor_digest == Scorer.load(run).record.tensor_digest


def test_ablate_runs_the_grid_once(cache, run, tmp_path):
    (config := tmp_path / "c.toml").write_text("[ablate]\nseeds = [0, 1]\n[ablate.grid]\nhead.hidden = [8]")
    flags = "ablate", "--cache", cache, "--out", tmp_path, "--config", config, "--epochs", 1
    assert "did you mean 'loss'" in call(*flags, "--grid", "train.los=coral", fails=True).stderr
    results = answer(*flags, "--grid", "head.name=vin-v1,vin-v2")
    names = ["head.hidden=8 head.name=vin-v1", "head.hidden=8 head.name=vin-v2"]
    assert [variant["name"] for variant in results["variants"]] == names
    for variant in results["variants"]:
        first, second = (entry["spearman"] for entry in variant["runs"])
        assert first != second
        assert variant["spearman"] == pytest.approx((first + second) / 2)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("last.safetensors")}
    table = call(*flags, "--grid", "head.name=vin-v1,vin-v2").stdout
    assert table == (tmp_path / "table.md").read_text(encoding="utf-8")
    assert all(name in table for name in [*names, "random", "pose_only", "most_empty"])
    assert len(stamps) == 4
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
    assert (tmp_path / "plot.png").exists()
    assert "other epochs" in call(*flags, "--grid", "head.name=vin-v1", "--epochs", 2, fails=True).stderr


def test_scorer_takes_any_poses_and_camera_and_refuses_nonsense(run):
    scorer, sample = Scorer.load(run), make_sample(candidates=300)
    poses = sample.pop("world_from_camera")
    prediction = scorer.predict(sample, poses)
    np.testing.assert_allclose(scorer.score(sample, poses[250:]), prediction.scores[250:], atol=1e-6)
    assert (np.diff(prediction.expected_rri[prediction.order]) < 1e-6).all()
    assert not np.allclose(scorer.score(sample, poses, Pinhole(40, 30, 90, 90, 20, 15)), prediction.scores)
    assert scorer.score(sample, poses[:0]).shape == (0,)
    with pytest.raises(InputError, match="reads world_from_camera"):
        scorer.score(sample)
    with pytest.raises(InputError, match=r"\(N, 4, 4\)"):
        scorer.score(sample, poses[0])


@pytest.mark.parametrize("history", [False, True])
def test_predict_needs_no_mesh_and_gives_the_scores_of_the_cached_sample(tmp_path, history):
    shards, cache, run = tmp_path / "shards", tmp_path / "cache", tmp_path / "run"
    (shard,) = write_scene(shards)
    call("label", "--shards", shards, "--cache", cache, "--candidates", 10, *["--history"] * history)
    call("cache-evl", "--shards", shards, "--cache", cache, "--evidence-only")
    call("train-from-cache", "--cache", cache, "--head", "vin-v2", "--out", run, "--epochs", 1, "--no-holdout")
    next(shards.rglob("*.ply")).unlink()
    key, sample = list(open_cache(cache).items())[-1]
    scorer, cameras = Scorer.load(run), tmp_path / "transforms.json"
    expected = scorer.score(sample)
    write_transforms(cameras, sample["world_from_camera"], sample["camera"])

    flags = "predict", "--run", run, "--shards", shards
    (result,) = answer(*flags, "--cameras", cameras, "--snippet", key)["snippets"]
    assert [view["score"] for view in result["views"]] == pytest.approx(np.sort(expected)[::-1])
    assert result["best"] == expected.argmax()
    drawn = answer(*flags)["snippets"]
    assert [len(result["views"]) for result in drawn] == [10, 10]
    assert len(call(*flags, "--top", 2).stdout.splitlines()) == 2 * 4
    assert "no snippet other" in call(*flags, "--snippet", "other", fails=True).stderr
    if not history:
        observed = scorer.observe(list(read_shard(str(shard)))[-1])
        np.testing.assert_allclose(scorer.score(observed, sample["world_from_camera"]), expected)


def test_a_head_that_reads_the_network_needs_that_network(tmp_path):
    cache = write_cache(tmp_path / "cache", [0, 1], network=True, evl={"checkpoint_sha256": "a"})
    other = write_cache(tmp_path / "other", [2], network=True, evl={"checkpoint_sha256": "b"})
    train(cache, tmp_path, VinV2Settings(), TrainSettings(epochs=1))
    assert "another network" in call("evaluate", "--cache", other, "--run", tmp_path, fails=True).stderr
    (shard,) = write_scene(tmp_path / "shards", mesh=False)
    assert "--checkpoint" in call("predict", "--run", tmp_path, "--shards", shard, fails=True).stderr


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("world_from_camera", lambda poses: poses.swapaxes(1, 2), r"world_from_camera\[0\] is not rigid"),
        ("world_from_reference", lambda pose: 2 * pose, "world_from_reference.* is not rigid"),
        ("world_from_voxel", lambda pose: pose[:3], r"world_from_voxel must be numbers of shape \(4, 4\)"),
        ("points", np.transpose, r"points must be numbers of shape \(P, 3\)"),
        ("counts", np.ravel, "counts must be numbers"),
        ("camera", lambda _: np.eye(3), "a camera is 6, 10, 14 or 18 numbers"),
    ],
)
def test_scorer_names_a_malformed_array(run, name, change, message):
    sample = make_sample()
    with pytest.raises(InputError, match=message):
        Scorer.load(run).score(sample | {name: change(sample[name])})


def test_scorer_takes_a_camera_in_either_form_and_explains_misuse(run):
    scorer, sample = Scorer.load(run), make_sample()
    expected, camera = scorer.score(sample), camera_from_array(sample["camera"])
    np.testing.assert_array_equal(scorer.score(sample, camera=sample["camera"]), expected)
    np.testing.assert_array_equal(scorer.score(sample | {"camera": camera}), expected)
    with pytest.raises(InputError, match="this is a str"):
        scorer.score("scene0_0000")
    with pytest.raises(InputError, match=r"Scorer\.load"):
        Scorer(run)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train-from-cache", name) for name in ("history.json", "binner.json", "tensorboard/events")),
        *(("ablate", name) for name in ("results.json", "table.md", "plot.png")),
    ],
)
def test_other_files_in_the_output_folder_are_not_replaced(cache, tmp_path, command, name):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text('{"mine": 1}')
    refused = call(command, "--cache", cache, "--out", tmp_path, "--epochs", 1, fails=True)
    assert str(tmp_path / name.partition("/")[0]) in refused.stderr
    assert mine.read_text() == '{"mine": 1}'


def test_the_history_of_a_run_whose_checkpoints_were_moved_stays(cache, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("*.safetensors"))
    for flags in ((), ("--resume",)):
        assert "--overwrite" in call("train-from-cache", "--cache", cache, "--out", folder, *flags, fails=True).stderr
    assert (folder / "history.json").read_bytes() == (run / "history.json").read_bytes()


def test_a_run_killed_in_its_first_epoch_starts_again(cache, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    folder = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.stages.train.loop.Trainer.run_epoch", interrupt)
        call("train-from-cache", "--cache", cache, "--head", "vin-v1", "--out", folder, fails=True)
    assert (folder / "binner.json").exists()
    call("train-from-cache", "--cache", cache, "--head", "vin-v1", "--out", folder, "--epochs", 1, "--resume")
    assert Scorer.load(folder).record.head == "vin-v1"


def test_a_run_needs_a_folder_of_its_own(cache, run, tmp_path):
    flags = "train-from-cache", "--cache", cache, "--head", "vin-v1", "--overwrite", "--out"
    assert "holds a cache" in call(*flags, cache, fails=True).stderr
    (file := tmp_path / "file").touch()
    assert f"{file} is a file, not a folder" in call(*flags, file, fails=True).stderr


def test_training_says_what_it_reads_and_counts_what_it_uses(tmp_path):
    def training(out, *flags, fails=False):
        flags = "--cache", cache, "--out", tmp_path / out, "--epochs", 1, *flags
        return call("train-from-cache", *flags, fails=fails).stderr

    cache = write_cache(tmp_path / "cache", [3], 1, side=0)
    refused = training("vin", "--head", "vin-v2", fails=True)
    assert ("--evidence-only" in refused, "occ_pr" in refused) == (True, False)
    write_cache(cache, [0, 1], 2)
    assert "2 snippets of 1 scene; validating on 2 snippets of 1 scene." in training("vin", "--head", "vin-v2")
    said = training("default")
    assert "points, trajectory: 2 snippets of 1 scene" in said
    assert "none of the cache's volumes" in said


def test_an_option_of_another_head_is_named_as_such(cache, tmp_path):
    refused = call("ablate", "--cache", cache, "--out", tmp_path, "--grid", "head.pose_encoder=shell_sh", fails=True)
    assert "an option of vin-v1 and vin-v2, not of sightline" in refused.stderr


def test_adding_scenes_keeps_a_named_split_and_ends_resuming(tmp_path):
    def trained(*flags):
        return sorted(answer("fit-binner", "--cache", cache, *flags)["provenance"]["scenes"])

    cache = write_cache(tmp_path / "cache", range(4), 1)
    assert trained("--val-scenes", 3, "--test-scenes", 0) == ["1", "2"]
    flags = "train-from-cache", "--cache", cache, "--head", "vin-v1", "--out", tmp_path / "run", "--epochs", 1
    call(*flags)
    write_cache(cache, [4], 1)
    refused = call(*flags, "--resume", fails=True).stderr
    assert ("training scenes added: 4" in refused, "fit-binner" in refused) == (True, False)
    assert trained() == ["1", "2", "4"]
    assert trained("--holdout") == ["0", "3", "4"]


def test_unseen_goes_by_the_mesh_and_not_by_the_name(tmp_path):
    def labelled(name, cells_by_scene, **options):
        for scene, cells in cells_by_scene.items():
            write_scene(tmp_path / name, scene, snippets=1, **options)
            (tmp_path / name / scene / f"scene_ply_{scene}.ply").write_bytes(encode_ply(room_mesh(cells)))
        call("label", "--shards", tmp_path / name, "--cache", tmp_path / f"{name}-cache", "--candidates", 8)
        return tmp_path / f"{name}-cache"

    def met(cache):
        summary = answer("evaluate", "--cache", cache, "--run", tmp_path / "run", "--split", "all")
        return summary["unseen"], summary["training_scenes"], summary["validation_scenes"]

    cache = labelled("first", {"0": 1, "1": 2, "2": 1, "3": 3})
    call("train-from-cache", "--cache", cache, "--out", tmp_path / "run", "--epochs", 1, "--classes", 3)
    call("export", "--cache", cache, "--out", tmp_path / "export")
    assert met(cache) == met(tmp_path / "export") == (False, ["0", "2", "3"], ["1"])
    assert met(labelled("same ids", {"0": 5, "1": 6}, points=90)) == (True, [], [])
    assert met(labelled("other ids", {"70": 3, "71": 2, "72": 7})) == (False, ["70"], ["71"])
    assert met(labelled("mended mesh", {"0": 8})) == (False, ["0"], [])


def test_a_run_stays_until_its_successor_has_finished(cache, run, tmp_path, monkeypatch):
    def interrupted(trainer, earlier, advance):
        if earlier:
            raise KeyboardInterrupt
        return run_epoch(trainer, earlier, advance)

    folder, run_epoch = shutil.copytree(run, tmp_path / "run"), Trainer.run_epoch
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    flags = "train-from-cache", "--cache", cache, "--head", "vin-v1", "--epochs", 2, "--out", folder
    call(*flags, "--overwrite", "--learning-rate", 1e30, fails=True)
    assert "this one goes on" in call("train-from-cache", "--cache", cache, "--out", folder, "--resume").stderr
    before = {path: content for path, content in before.items() if "tensorboard" not in path.parts}
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", interrupted)
        call(*flags, "--overwrite", fails=True)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert "Resuming after epoch 1" in call(*flags, "--resume").stderr
    assert Scorer.load(folder).record.head == Scorer.load(folder / "last.safetensors").record.head == "vin-v1"
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in run.iterdir())


def test_one_refused_camera_costs_predict_only_its_snippet(run, tmp_path):
    write_scene(tmp_path, "1", mesh=False)
    tiny = make_snippet("2", side=20)
    write_tar(tmp_path / "2" / "shards-0000.tar", members_of(tiny, make_snippet("2", 1)))
    result = call("predict", "--run", run, "--shards", tmp_path, "--json", fails=True)
    assert len(json.loads(result.stdout)["snippets"]) == 3
    assert f"shards-0000.tar: snippet {tiny.key}" in result.stderr


@pytest.mark.parametrize("seed", range(8))
def test_scorer_refuses_what_is_not_upright(run, seed):
    scorer, sample = Scorer.load(run), make_sample(seed, candidates=30)
    y_up, opengl = rigid([[1, 0, 0], [0, 0, 1], [0, -1, 0]], [0, 0, 0]), np.diag([1, -1, -1, 1])
    turned = {name: y_up @ sample[name] for name in POSES} | {"points": transform(y_up, sample["points"])}
    with pytest.raises(InputError, match=r"tops point along y.*z up"):
        scorer.score(sample | turned)
    with pytest.raises(InputError, match=r"candidates are upside down.*OpenGL"):
        scorer.score(sample, sample["world_from_camera"] @ opengl)
    with pytest.raises(InputError, match="walk are upside down"):
        scorer.score(sample | {name: sample[name] @ opengl for name in ("trajectory", "world_from_reference")})
    with pytest.raises(InputError, match="on their side"):
        scorer.score(sample, sample["world_from_camera"] @ SENSOR_FROM_UPRIGHT)
    with pytest.raises(InputError, match="look straight up"):
        scorer.score(sample, sample["world_from_camera"] @ rigid([[0, -1, 0], [0, 0, -1], [1, 0, 0]], [0, 0, 0]))
    at_a_table = look(sample["trajectory"][:, :3, 3], 0.0, -1.0)
    scorer.score(sample | {"trajectory": at_a_table, "world_from_reference": at_a_table[-1]}, at_a_table)
    straight_down = look(sample["world_from_camera"][:, :3, 3], np.pi / 2, -np.pi / 2)
    assert len(scorer.score(sample, straight_down)) == len(Scorer.load(run, check_upright=False).score(sample | turned))


@pytest.mark.parametrize("head", HEADS)
def test_scores_are_the_same_at_map_coordinates(cache, tmp_path, head):
    call("train-from-cache", "--cache", cache, "--head", head, "--out", tmp_path, "--epochs", 1)
    scorer, sample, far = Scorer.load(tmp_path), make_sample(), rigid(np.eye(3), [5e5, 5.4e6, 300])
    moved = {name: far @ sample[name] for name in POSES} | {"points": transform(far, sample["points"])}
    np.testing.assert_allclose(scorer.score(sample | moved), scorer.score(sample), atol=1e-5)


def test_drawn_views_do_not_stand_behind_a_blank_wall(run, tmp_path):
    """The wall stands left of the camera, at y = 0.6 up to x = 2. The room widens beyond its end."""
    rng, eye = np.random.default_rng(0), np.array([0, 0, 1.5])
    floor = rng.uniform([-1, -3, 0], [8, 3, 0], (9000, 3))
    hidden = (floor[:, 1] > 0.6) & (floor[:, 0] * 0.6 < 2 * floor[:, 1])
    points = np.r_[floor[~hidden], floor[~hidden] + [0, 0, 2.6], [[2, 3, 1]]].astype(np.float32)  # with one outlier
    snippet = replace(
        make_snippet(frames=1),
        world_from_camera=look([eye], 0.0),
        points=points,
        point_lengths=np.array([len(points)]),
        inv_dist_std=np.zeros(len(points)),
        bounds=None,
    )
    (result,) = answer("predict", "--run", run, "--shards", write_tar(tmp_path / "s.tar", members_of(snippet)))[
        "snippets"
    ]
    positions = np.array([view["world_from_camera"] for view in result["views"]])[:, :3, 3]
    assert len(positions) == 60 and positions[:, 1].max() < 0.6 and positions[:, 1].min() < -1


def test_predict_refuses_cameras_of_another_world(run, tmp_path):
    (shard,) = write_scene(tmp_path, mesh=False)
    write_transforms(tmp_path / "cm.json", look([[200, -450, 150]], 0.0), CAMERA.to_array())
    refused = call("predict", "--run", run, "--shards", shard, "--cameras", tmp_path / "cm.json", fails=True)
    assert "are they in its world, in metres?" in refused.stderr and not refused.stdout
