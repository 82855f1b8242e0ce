"""Units on Dask: the same results anywhere, and nothing left behind."""

import os
from functools import partial
from importlib import import_module

import psutil
import pytest

from pipeline.cache.errors import DataError
from pipeline.executors.cluster import Backlog
from pipeline.executors.running import Compute, run_units
from tests.support.caches import QUICK_LABELS, contents, dask_cluster, pipeline, stage_status, start, wait_for
from tests.support.shards import write_scene


def test_a_group_stays_with_its_worker_until_another_is_idle():
    backlog = Backlog(["a1", "a2", "b1", "b2", "b3", "b4", "b5", "b6"], lambda unit: unit[0])
    assert [backlog.take(worker) for worker in "xyxyyxyx"] == ["b1", "a1", "b2", "a2", "b5", "b3", "b6", "b4"]
    assert backlog.left == 0


def test_the_queue_of_a_worker_that_has_gone_is_not_lost():
    backlog = Backlog(range(9), lambda unit: "one scene")
    assert sorted([backlog.take("gone"), *(backlog.take("new") for _ in range(8))]) == list(range(9))


def describe_process(unit, threads):
    if unit == "bad":
        raise DataError("bad input")
    return os.getpid(), threads, os.environ.get("OMP_NUM_THREADS")


@pytest.mark.parametrize("overlap", [1, 3])
def test_a_small_job_runs_here_and_a_bad_unit_fails_alone(overlap):
    outcomes = run_units(describe_process, ["bad", "good"], Compute(), description="test", overlap=overlap)
    bad, good = outcomes
    assert (bad.error, good.value[0]) == ("bad input", os.getpid())


def test_a_local_cluster_keeps_to_loopback_and_its_threads_and_leaves_nothing(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    environment, me, workers = dict(os.environ), psutil.Process(), set()
    for outcome in run_units(describe_process, ["a", "b", "bad"], Compute(2, 3), description="test"):
        if outcome.unit == "bad":
            assert outcome.error == "bad input"
            continue
        assert outcome.value[1:] == (3, "3")
        workers.add(outcome.value[0])
        sockets = me.net_connections() + psutil.Process(outcome.value[0]).net_connections()
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert len(workers - {me.pid}) == 2 and not any(map(psutil.pid_exists, workers))
    assert dict(os.environ) == environment


def test_a_local_cluster_admits_no_client_without_its_key():
    from distributed import Client, Security

    from pipeline.executors.cluster import connect

    with connect(None, 1, 1) as client:
        assert len(client.nthreads()) == 1
        with pytest.raises(OSError):
            Client(client.scheduler.address, security=Security.temporary(), timeout=1, set_as_default=False)
        with pytest.raises(OSError):
            Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=1, set_as_default=False)


def test_workers_that_lack_the_code_are_a_clear_error(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def work(unit, threads): ...")
    monkeypatch.syspath_prepend(tmp_path)
    work = import_module("only_here").work
    (tmp_path / "only_here.py").unlink()
    with pytest.raises(DataError, match=r"No module named 'only_here'.*same version"):
        list(run_units(work, range(4), Compute(2), description="test"))


@pytest.fixture
def label(tmp_path):
    for scene in "123":
        write_scene(tmp_path / "data", scene, shards=3)
    (tmp_path / "quick.toml").write_text(QUICK_LABELS)
    return ["label", "--shards", tmp_path / "data", "--config", tmp_path / "quick.toml", "--cache"]


def test_one_worker_two_workers_and_a_separate_scheduler_agree(tmp_path, label):
    run = partial(pipeline, *label)
    run(tmp_path / "one", "--workers", 1)
    run(tmp_path / "two", "--workers", 2)
    with dask_cluster(tmp_path, workers=1) as address:
        run(tmp_path / "joined", "--scheduler", address)
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "joined") != {}


def test_two_copies_of_label_and_cache_evl_share_a_cache(tmp_path, label):
    evl = ["cache-evl", "--shards", tmp_path / "data", "--evidence-only", "--cache"]
    together = [start(*command, tmp_path / "shared", "--workers", 1) for command in (label, label, evl)]
    for command in (label, evl):
        pipeline(*command, tmp_path / "alone", "--workers", 1)
    for process in together:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    assert stage_status(tmp_path / "shared", "label")["missing"] == []
    assert "all 18 units are intact" in pipeline("verify", "--cache", tmp_path / "shared")


def test_a_scheduler_that_is_no_address_is_a_clear_error(tmp_path, label):
    assert "cannot reach the Dask scheduler" in pipeline(*label, tmp_path / "c", "--scheduler", "what://", status=1)


def test_losing_the_scheduler_is_a_clear_error(tmp_path, label):
    write_scene(tmp_path / "data", "4", shards=20)
    with dask_cluster(tmp_path, workers=1) as address:
        process = start(*label, tmp_path / "cache", "--scheduler", address)
        wait_for(lambda: any(tmp_path.glob("cache/label/*/zarr.json")))
    output = process.communicate()[0]
    assert process.returncode == 1 and "lost the Dask scheduler" in output and "Traceback" not in output
    assert stage_status(tmp_path / "cache", "label")["missing"]
