"""Users' own scorers, by way of the examples in docs/extending/scorers.md."""

import copy
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.utils.env_checker import check_env

from pipeline import Scorer, ViewDataset, ViewEnv, evaluate, open_cache
from pipeline.cli import main
from pipeline.stages.predict.own_code import OwnScorer
from tests.support.caches import pipeline
from tests.support.reports import data_of
from tests.support.samples import write_cache
from tests.support.shards import write_scene

PAGE = (Path(__file__).parents[2] / "docs/extending/scorers.md").read_text()
MINE, TOY, TRAIN, ENVIRONMENT = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = [line.split() for line in re.findall(r"^pipeline (.*)", PAGE, re.MULTILINE)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for scene in range(6):
        write_scene(root / "data", str(scene), snippets=2)
    pipeline("label", "--shards", root / "data", "--cache", root / "cache", "--candidates", 8)
    (root / "models").mkdir()
    (root / "models/toy.py").write_text(TOY)
    (root / "train.py").write_text(TRAIN)
    return root


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return project


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_cache(tmp_path_factory.mktemp("cache"), snippets=6, side=0)


def test_a_few_lines_meet_the_shipped_head_in_a_mesh(inside):
    (inside / "mine.py").write_text(MINE)
    shutil.copy(inside / "data/0/scene_ply_0.ply", "house.ply")
    plan, report = COMMANDS[:2]
    pipeline(*plan, "--steps", 2, "--starts", 1)
    pipeline(*report)
    assert [name for name, _ in data_of(inside / "plan.html")["plan"]["policies"]][:2] == ["mine.score", "shipped"]


def test_a_toy_network_trains_is_judged_and_plans(project):
    def run(*words):
        done = subprocess.run(words, cwd=project, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert len([line for line in (TOY + TRAIN).splitlines() if line]) < 30
    regret, command = float(run(sys.executable, "train.py")), Path(sys.executable).with_name("pipeline")
    judged, planned = (json.loads(run(command, *line, "--json")) for line in COMMANDS[2:4])
    assert (judged["head"], judged["regret"]) == ("models.toy.score", pytest.approx(regret))
    assert judged["training_scenes"] == ["2"]  # All these scenes have one mesh.
    assert list(planned["policies"]) == ["models.toy.score", "shipped", "frontier"]
    assert not any("toy:score" in path.read_text() for path in (project / "toy-plan").rglob("*.json"))


def test_the_environments_example(inside, capsys):
    exec(ENVIRONMENT, {})
    assert 0.5 < float(capsys.readouterr().out) <= 1


@pytest.mark.parametrize(("metric", "prune"), [("rri", "mesh"), ("coverage", "known")])
def test_the_environment_passes_the_checker_and_is_plans_rollout(project, tmp_path, metric, prune):
    mesh = project / "data/0/scene_ply_0.ply"
    env = ViewEnv(mesh, metric, steps=3, prune=prune)
    check_env(env, skip_render_check=True)
    flags = "--metric", metric, "--prune", prune, "--steps", 3, "--starts", 2
    pipeline("plan", "--mesh", mesh, "--policy", "oracle", "--out", tmp_path, *flags)
    planned = json.loads((tmp_path / "plan.json").read_text())["rollouts"]["oracle"]["0_001"]
    coverage = [env.reset(options={"start": 1})[1]["coverage"]]
    for _ in range(3):
        gains = env.gains()
        observation, reward, _, is_last, info = env.step(gains.argmax())
        assert reward == pytest.approx(gains.max(), rel=1e-3) and observation in env.observation_space
        coverage.append(info["coverage"])
    assert is_last and coverage == pytest.approx(planned["coverage"])
    with pytest.raises(ValueError, match="call reset"):
        env.step(0)


def test_the_dataset_has_the_trainers_split_and_pads_with_masks(tmp_path):
    cache = write_cache(tmp_path, side=0)
    pipeline("fit-binner", "--cache", cache, "--test-scenes", "3,4", "--val-scenes", 0)
    scenes = {name: set(map(open_cache(cache).scene, ViewDataset(cache, name).keys)) for name in ("train", "test")}
    assert scenes == {"train": {"1", "2", "5"}, "test": {"3", "4"}}
    data = ViewDataset(cache, "val")
    batch = data.collate([data[0], data[2]])
    assert batch["mask"].sum(1).tolist() == [12, 10] and batch["points_mask"].shape == (2, 300)
    np.testing.assert_array_equal(batch["coverage_gain"][1][batch["mask"][1]], data[2]["coverage_gain"])
    with pytest.raises(ValueError, match="have counts"):
        ViewDataset(cache, arrays=["counts"])


def test_a_run_remembers_its_metric_and_python_gives_what_the_command_prints(cache, tmp_path):
    pipeline("fit-binner", "--cache", cache)
    pipeline("train-from-cache", "--cache", cache, "--out", tmp_path, "--metric", "coverage", "--epochs", 25)
    pipeline("train-from-cache", "--cache", cache, "--out", tmp_path, "--resume")
    printed = pipeline("evaluate", "--cache", cache, "--run", tmp_path, "--json")
    summary, scorer = json.loads(printed[printed.index("{") :]), Scorer.load(tmp_path)
    assert summary == evaluate(cache, tmp_path) == evaluate(open_cache(cache), scorer)
    assert summary["metric"] == "coverage" and summary["spearman"] > 0.6
    assert list(summary["baselines"]) == ["random", "pose_only", "most_empty", "gain"]
    assert evaluate(cache, lambda sample: scorer(sample), metric="coverage")["regret"] == summary["regret"]
    other = evaluate(cache, tmp_path, metric="rri")
    assert other["spearman"] < 0.4 and "loss" not in other
    with pytest.raises(ValueError, match="read expected_gain"):
        scorer.predict(open_cache(cache)["scene0_0000"]).expected_rri  # noqa: B018


def test_a_scorer_sees_no_label_and_must_score_every_view(cache):
    assert evaluate(cache, lambda x: x["world_from_camera"][:, 2, 2], metric="coverage")["regret"] == 0
    with pytest.raises(KeyError, match="rri is hidden"):
        evaluate(cache, lambda sample: sample["rri"])
    with pytest.raises(ValueError, match=r"shape \(2,\) for the 12 views"):
        evaluate(cache, lambda sample: [1, 2])


@pytest.mark.parametrize("line", ["evaluate --cache cache --scorer", "plan --shards data --out bad --policy"])
def test_faults_in_a_users_code_are_named_and_no_file_names_code(inside, line):
    Path("faulty.py").write_text("def score(sample):\n    return 1 / 0\n")
    said = pipeline(*line.split(), "faulty:score", status=1)
    assert "ZeroDivisionError" in said and "faulty.py, line 2" in said
    assert "No module named 'absent'" in pipeline(*line.split(), "absent:score", status=1)
    command, *flags, option = line.split()
    Path("code.toml").write_text(f'[{command}]\n{option[2:]} = "faulty:score"')
    assert "only the command line" in pipeline(command, *flags, "--config", "code.toml", status=2)


def test_fitting_again_keeps_the_metric_and_the_report_is_of_the_runs(tmp_path):
    cache = write_cache(tmp_path / "cache", side=0)
    for flags in (["--metric", "coverage"], []):
        pipeline("fit-binner", "--cache", cache, *flags)
    assert "for coverage" in pipeline("train-from-cache", "--cache", cache, "--out", tmp_path / "run", "--epochs", 1)
    pipeline("report", "--cache", cache, "--run", tmp_path / "run", "--out", tmp_path / "page.html")
    assert str(evaluate(cache, tmp_path / "run")["regret"]) in (tmp_path / "page.html").read_text()


def test_what_a_scorer_prints_stays_out_of_the_json(inside):
    Path("chatty.py").write_text("print(1)\ndef score(x):\n    print(2)\n    return x['world_from_camera'][:, 0, 0]\n")
    result = CliRunner().invoke(main, ["evaluate", "--cache", "cache", "--scorer", "chatty:score", "--json"])
    assert json.loads(result.stdout)["head"] == "chatty.score"


def test_a_copy_of_the_environment_goes_on_by_itself(project):
    (env := ViewEnv(project / "data/0/scene_ply_0.ply", render_mode=None)).reset(seed=1)
    twin = copy.deepcopy(env)
    assert twin.step(3)[1] == env.step(3)[1] > 0


def test_a_scorer_may_reuse_its_array():
    buffer = np.zeros(2)
    scorer = OwnScorer(lambda sample: np.add(buffer, 1, out=buffer), "counting")
    first, second = (scorer({"world_from_camera": np.zeros((2, 4, 4))}.get, [], "here") for _ in range(2))
    assert (first.tolist(), second.tolist()) == ([1, 1], [2, 2])
