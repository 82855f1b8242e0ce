"""Shards, meshes and the cache on a real S3 server: SeaweedFS, started here on loopback."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from pipeline.cache import files
from pipeline.cache.errors import DataError
from tests.support.caches import QUICK_LABELS, contents, pipeline, stage_status, start, wait_for
from tests.support.shards import write_scene


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def server_command(weed, folder, port, others):
    admin = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [admin]}))
    names = [
        "s3.port.grpc",
        *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
    ]
    options = {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 64,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port": port,
        "s3.port.iceberg": 0,
        **dict(zip(names, others, strict=True)),
    }
    return [weed, "server", *(f"-{name}={value}" for name, value in options.items())]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    if not (weed := shutil.which("weed")):
        assert not os.environ.get("FAIL_ON_S3_SKIP"), "weed is not on the PATH"
        pytest.skip("SeaweedFS (weed) is not on the PATH")
    s3fs = pytest.importorskip("s3fs")
    port, *others = free_ports(8)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    account = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    isolation = {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in (account | isolation | {"ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    s3fs.S3FileSystem.clear_instance_cache()

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    (folder := tmp_path / "server").mkdir()
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(server_command(weed, folder, port, others), stdout=log, stderr=log, cwd=folder)
    try:
        wait_for(is_ready)
        assert {found.laddr.ip for found in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        s3fs.S3FileSystem().mkdir("bucket")
        yield "s3://bucket"
    finally:
        server.kill()
        server.wait()
        for number in port, *others:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                leftover.unlink()
        s3fs.S3FileSystem.clear_instance_cache()


def test_the_stages_run_on_s3_as_on_disk(bucket, tmp_path):
    for scene in "12":
        write_scene(tmp_path / "data", scene, shards=2)
    for path in (tmp_path / "data").rglob("*.*"):
        folder = "meshes" if path.suffix == ".ply" else f"my shards/{path.parent.name}"
        files.write_bytes(f"{bucket}/{folder}/{path.name}", path.read_bytes())
    (config := tmp_path / "quick.toml").write_text(QUICK_LABELS)
    cache = f"{bucket}/cache"
    local, remote = ["--shards", tmp_path / "data", "--cache", tmp_path / "cache"], ["--cache", cache]
    remote += ["--shards", f"{bucket}/my shards"]
    label = ["label", *remote, "--meshes", f"{bucket}/meshes", "--config", config]

    copies = [start(*label, "--workers", workers) for workers in (1, 2)]
    pipeline("cache-evl", *remote, "--evidence-only")
    pipeline("label", *local, "--config", config)
    pipeline("cache-evl", *local, "--evidence-only")
    for process in copies:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert contents(cache) == contents(tmp_path / "cache")
    assert "0 shards computed, 4 already done" in pipeline(*label)

    pipeline("export", "--cache", cache, "--out", f"{bucket}/export")
    assert contents(f"{bucket}/export") == contents(tmp_path / "cache")

    files.remove(f"{cache}/{min(path for path in files.modified_below(cache) if 'rri/c.' in path)}")
    with pytest.raises(DataError, match="is lost"):
        contents(cache)
    pipeline("verify", "--cache", cache, status=1)
    pipeline("verify", "--cache", cache, "--repair")
    assert len(stage_status(cache, "label")["missing"]) == 1
    assert "1 shards computed" in pipeline(*label) and contents(cache) == contents(tmp_path / "cache")

    files.write_bytes(url := f"{bucket}/claimed", b"first", replace=False)
    files.write_bytes(url, b"second", replace=False)
    assert files.read_bytes(url) == b"first"
