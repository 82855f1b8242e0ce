"""Seeded damage to shards, meshes, settings and cache files, and what counts as a right response to each."""

import gzip
import re
import shutil
import tomllib

import numpy as np

from benchmarks.faults.forks import forked
from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.stages.observe.settings import LabelSettings
from tests.support.caches import QUICK_LABELS, contents, pipeline
from tests.support.shards import write_scene

SETTINGS = '[label]\nseed = 3\ncompleteness = "surface"\nhistory = false\nmesh_scale = 1.0\n\n' + QUICK_LABELS
ODD_VALUES = ("-1", "0", "1e999", "nan", "1e-300", "99999999999", '""', '"many"', "[]", "[1, 2]", "{}", "true", "2.5")


def mutate(data, rng, spots=None):
    """Other bytes. With `spots`, half of the mutations fall just after one of these offsets."""
    while True:
        near = spots and rng.random() < 0.5
        at = min(int(rng.choice(spots) + rng.integers(200)), len(data) - 1) if near else int(rng.integers(len(data)))
        span = int(2 ** rng.uniform(0, 10))
        head, tail = data[:at], data[at:]
        changed = [
            head + bytes([tail[0] ^ 1 << rng.integers(8)]) + tail[1:],
            head + rng.bytes(1) + tail[1:],
            (head + bytes(span) + tail[span:])[: len(data)],
            (head + rng.bytes(span) + tail[span:])[: len(data)],
            head + rng.bytes(span) + tail,
            head + tail[span:],
            head,
        ][rng.integers(7)]
        if changed != data:
            return changed


class Mutations:
    """Each method damages one file, and returns how that ended or raises AssertionError."""

    def __init__(self, folder):
        self.folder, self.data, self.cache = folder, folder / "data", folder / "cache"
        (self.shard_file,) = write_scene(self.data, "1")
        self.mesh_file, self.config = self.data / "1" / "scene_ply_1.ply", folder / "settings.toml"
        self.config.write_text(SETTINGS)
        inputs = ["--shards", self.data, "--cache", self.cache]
        self.label = ["label", *inputs, "--config", self.config, "--workers", 1]
        self.evl = ["cache-evl", *inputs, "--evidence-only", "--workers", 1]
        self.originals = {path: path.read_bytes() for path in (self.shard_file, self.mesh_file, self.config)}
        self._fill()
        self.right = contents(self.cache)
        shutil.copytree(self.cache, folder / "intact")

    def _fill(self):
        for command in (self.label, self.evl):
            pipeline(*command)

    def _run_on(self, path, data, command):
        """The ending, and whether all that it stored is as without the mutation."""
        shutil.rmtree(self.cache, ignore_errors=True)
        path.write_bytes(data)
        try:
            ending = forked(command)
        finally:
            path.write_bytes(self.originals[path])
        assert ending.status == 0 or ending.is_clear_error, ending
        stored = contents(self.cache) if (self.cache / "zarr.json").exists() else {}
        assert ending.status or stored, "success with nothing stored"
        for sample in open_cache(self.cache).values() if stored else ():
            assert all(np.isfinite(array).all() for array in sample.values()), "stored a value that is not finite"
        complete = ending.status or {key for key, _ in stored} == {key for key, _ in self.right}
        return ending, complete and stored.items() <= self.right.items()

    def shard(self, rng):
        """Tensors carry checksums and tar headers too, so a changed result is never right."""
        data = self.originals[self.shard_file]
        spots = [match.start() for match in re.finditer(rb"AriaSynthetic|PK\x03\x04|PK\x01\x02", data)]
        data = mutate(gzip.compress(data, mtime=0), rng) if rng.random() < 0.2 else mutate(data, rng, spots)
        ending, same = self._run_on(self.shard_file, data, self.label if rng.random() < 0.5 else self.evl)
        assert same, f"other arrays were stored: {ending}"
        assert ending.status == 0 or self.shard_file.name in ending.output, f"the shard is not named: {ending}"
        return "clear error" if ending.status else "same result"

    def mesh(self, rng):
        """PLY has no checksum: with a vertex moved it is simply another mesh, which a rerun must notice."""
        ending, same = self._run_on(self.mesh_file, mutate(self.originals[self.mesh_file], rng, [0]), self.label)
        if ending.status:
            assert self.mesh_file.name in ending.output or self.shard_file.name in ending.output, ending
            return "clear error"
        rerun = forked(self.label)
        assert rerun.is_clear_error and self.mesh_file.name in rerun.output, f"the change went unnoticed: {rerun}"
        return "same result" if same else "another valid mesh"

    def settings(self, rng):
        if rng.random() < 0.5:
            data = mutate(SETTINGS.encode(), rng)
        else:
            value = rng.choice(list(re.finditer(r"(?<== ).*", SETTINGS)))
            data = (SETTINGS[: value.start()] + rng.choice(ODD_VALUES) + SETTINGS[value.end() :]).encode()
        ending, same = self._run_on(self.config, data, self.label)
        if ending.status:
            return "clear error"
        meant = LabelSettings(**tomllib.loads(data.decode()).get("label", {})).described()
        assert open_cache(self.cache).settings("label") == meant, f"misread: {data}"
        return "same result" if same else "other valid settings"

    def cache_file(self, rng):
        """Reading gives the right arrays or an error; verify notices; repair and a rerun restore everything."""
        shutil.rmtree(self.cache, ignore_errors=True)
        shutil.copytree(self.folder / "intact", self.cache)
        paths = sorted(path for path in self.cache.rglob("*") if path.is_file())
        path, other = rng.choice(paths, 2, replace=False)
        kind = rng.choice(["bytes", "delete", "swap", "folder"], p=[0.7, 0.1, 0.1, 0.1])
        if kind == "folder" and path.parent != self.cache:
            shutil.rmtree(path.parent)
        elif kind == "delete":
            path.unlink()
        elif kind == "swap" and other.read_bytes() != path.read_bytes():
            path.write_bytes(other.read_bytes())
        else:
            path.write_bytes(mutate(path.read_bytes(), rng))
        where = f"{kind} at {path.relative_to(self.cache)}"

        try:
            assert contents(self.cache) == self.right, f"{where}: read wrong arrays"
            readable = True
        except DataError:
            readable = False
        shown, checked = (forked([command, "--cache", self.cache]) for command in ("status", "verify"))
        assert shown.status == 0 or shown.is_clear_error, (where, shown)
        if checked.status == 0:
            harmless = path.parent == self.cache or (path.parent.name.endswith("_ledger") and not path.exists())
            assert readable and harmless, f"{where}: verify saw nothing"
            return "same result"
        assert checked.is_clear_error, (where, checked)
        if "format version" not in checked.output:
            repaired = forked(["verify", "--cache", self.cache, "--repair"])
            assert repaired.status == 0, (where, repaired)
            self._fill()
            assert contents(self.cache) == self.right, f"{where}: not restored"
            assert forked(["verify", "--cache", self.cache]).status == 0, f"{where}: still damaged"
        return "clear error"
