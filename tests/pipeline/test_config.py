"""The command frame and configuration files."""

import subprocess
import sys

import pytest

from pipeline.command_table import COMMANDS
from pipeline.terminal import track
from tests.support.caches import QUICK_LABELS, pipeline, stage_status
from tests.support.shards import write_scene


def modules_after(*arguments):
    code = "import sys; from pipeline.cli import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    assert not {"torch", "numba", "numpy"} & modules_after("--help")


def test_a_small_job_pays_for_no_cluster_and_a_finished_one_for_no_kernel(tmp_path):
    write_scene(tmp_path, shards=2, snippets=1)
    label = ["label", "--shards", tmp_path / "1", "--cache", tmp_path / "cache", "--candidates", 2]
    assert not {"torch", "distributed"} & modules_after(*label)
    assert not {"numba", "zarr"} & modules_after(*label)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_and_takes_a_file(name):
    output = pipeline(name, "--help")
    assert f"pipeline {name}" in output.partition("Example:")[2] and "--config" in output


def test_a_mistyped_command_is_named_with_the_nearest():
    assert "Did you mean 'cache-evl'?" in pipeline("cache_evl", status=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_the_file_as_windows_saves_it(tmp_path, encoding):
    write_scene(tmp_path / "scènes", snippets=1)
    text = (
        f"cache = '{tmp_path}/cache'\n[label]\nshards = '{tmp_path}/scènes'\nseed = 5\nhistory = true\n{QUICK_LABELS}"
    )
    (tmp_path / "a.toml").write_text(text, encoding, newline="\r\n")
    pipeline("label", "--config", tmp_path / "a.toml", "--camera", "fisheye", "--no-history")
    settings = stage_status(tmp_path / "cache", "label")["settings"]
    assert (settings["seed"], settings["history"]) == (5, False)
    assert settings["camera"] == {"model": "fisheye", "scale": 0.05}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[label]\nsede = 1", "unknown setting label.sede; did you mean 'seed'?"),
        ("[label]\nworker = 1", "did you mean 'workers'?"),
        ("[label]\nmin_radius = 1", "did you mean 'candidates.min_radius'?"),
        ("[label.candidates]\nmax_radios = 1", "label.candidates.max_radios; did you mean 'max_radius'?"),
        ("[[label.candidates.mixture]]\nkapa = 1", "mixture.0.kapa; did you mean 'kappa'?"),
        ("[label.candidate]\ncount = 1", "did you mean 'candidates'?"),
        ("[lable]\nseed = 1", "unknown table [lable]; did you mean [label]?"),
        ("[cache-evl]", "did you mean [evl]?"),
        ("seed = 1", "'seed' stands outside any table"),
        ("[label]\ncompleteness = 'area'", "label.completeness: Input should be 'surface' or 'faces', not 'area'"),
        ("[label]\nseed = ", "not valid TOML"),
        ('[label]\nmeshes = "C:\\data"', "single quotes"),
        ("# caf\xe9", "save it as UTF-8"),
        ("#" * (2 << 20), "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named_before_any_work(tmp_path, text, words):
    (config := tmp_path / "a.toml").write_text(text, "cp1252")
    output = pipeline("label", "--shards", tmp_path, "--cache", tmp_path / "cache", "--config", config, status=1)
    assert words in output and str(config) in output and not (tmp_path / "cache").exists()


def test_an_option_in_the_file_is_checked_like_the_flag(tmp_path):
    (tmp_path / "a.toml").write_text("workers = 0")
    assert "--workers" in pipeline("label", "--shards", "x", "--cache", "y", "--config", tmp_path / "a.toml", status=2)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_stays_off_standard_output(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("pipeline.terminal.LOG_INTERVAL", 0)
    assert list(track("abc", "[letters]")) == ["a", "b", "c"]
    out, err = capsys.readouterr()
    assert out == "" and "[letters]" in err and "3/3" in err
