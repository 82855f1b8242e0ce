"""The whole pipeline, at its smallest."""

import json
import shutil

from tests.pipeline.test_report import data_of, invoke

TINY = ("--scenes", 6, "--snippets", 1, "--epochs", 2)


def test_the_demo_runs_reruns_and_leaves_a_cache_that_stands_alone(tmp_path):
    out = tmp_path / "my démo"
    cache, weights = out / "cache", out / "run" / "best.safetensors"
    first = invoke("demo", "--out", out, *TINY).stdout
    figures = first[first.index("$ pipeline evaluate") :]
    summary = json.loads(invoke("evaluate", "--cache", cache, "--run", out / "run", "--json").stdout)
    assert summary["unseen"]
    for text in (f"{summary['regret']:.3f}", f"{summary['baselines']['random']['regret']:.3f}", "report.html"):
        assert text in figures
    page = data_of(out / "report.html")
    assert page["notes"] == []
    assert {"faces", "heights"} <= page["snippets"][0]["arrays"].keys()
    assert page["snippets"][0]["volumes"].keys() == {"occ_input", "free_input", "counts"}
    assert (out / "views.png").stat().st_size > 10_000

    trained = weights.stat().st_mtime_ns
    assert invoke("demo", "--out", out, *TINY).stdout.endswith(figures)
    assert "epochs was 2 and is now 3" in invoke("demo", "--out", out, *TINY, "--epochs", 3, status=1).output
    assert weights.stat().st_mtime_ns == trained

    shutil.rmtree(out / "data")
    invoke("train-from-cache", "--cache", cache, "--out", tmp_path / "again", "--epochs", 2)
    assert json.loads(invoke("evaluate", "--cache", cache, "--run", tmp_path / "again", "--json").stdout) == summary
    assert "without its mesh" in invoke("report", "--cache", cache, "--out", tmp_path / "bare.html").output


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "cache").mkdir()
    assert "is not from `pipeline demo`" in invoke("demo", "--out", tmp_path, status=1).output
    assert [path.name for path in tmp_path.rglob("*")] == ["cache"]
