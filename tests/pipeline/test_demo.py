"""The whole pipeline, at its smallest."""

import shutil

from tests.support.caches import as_json, pipeline
from tests.support.reports import data_of

TINY = ("--scenes", 6, "--snippets", 1, "--epochs", 2)


def test_the_demo_runs_reruns_and_leaves_a_cache_that_stands_alone(tmp_path):
    out = tmp_path / "my démo"
    cache, weights = out / "cache", out / "run" / "best.safetensors"
    first = pipeline("demo", "--out", out, *TINY)
    figures = first[first.index("$ pipeline evaluate") :]
    summary = as_json("evaluate", "--cache", cache, "--run", out / "run")
    assert summary["unseen"]
    for text in (f"{summary['regret']:.3f}", f"{summary['baselines']['random']['regret']:.3f}", "report.html"):
        assert text in figures
    page = data_of(out / "report.html")
    assert page["notes"] == []
    assert "faces" in page["snippets"][0]["arrays"] and page["snippets"][0]["floor"]
    assert page["snippets"][0]["volumes"].keys() == {"occ_input", "free_input", "counts"}
    assert (out / "views.png").stat().st_size > 10_000

    trained = weights.stat().st_mtime_ns
    assert pipeline("demo", "--out", out, *TINY).endswith(figures)
    assert "epochs was 2 and is now 3" in pipeline("demo", "--out", out, *TINY, "--epochs", 3, status=1)
    assert weights.stat().st_mtime_ns == trained

    shutil.rmtree(out / "data")
    pipeline("train-from-cache", "--cache", cache, "--out", tmp_path / "again", "--epochs", 2)
    assert as_json("evaluate", "--cache", cache, "--run", tmp_path / "again") == summary
    assert "without its mesh" in pipeline("report", "--cache", cache, "--out", tmp_path / "bare.html")


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "cache").mkdir()
    assert "is not from `pipeline demo`" in pipeline("demo", "--out", tmp_path, status=1)
    assert [path.name for path in tmp_path.rglob("*")] == ["cache"]
