"""The `export` stage: a cache's joined labels and volumes as WebDataset shards, by split."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from cache import export_format, files
from cache.errors import DataError
from cache.export_format import Entry, Manifest, Shard
from cache.reader import Cache, open_cache
from cache.store import STAGES, differences
from cache.writer import ABANDONED_AFTER
from models.errors import InputError
from models.splits import SPLITS, SplitSettings, split_scenes
from stages.export_settings import ExportSettings
from stages.fit_binner import BINNER_FILE, fit_binner, labelled_scenes, load_binner, stored_split


@dataclass(frozen=True)
class ExportPlan:
    """`missing` are the manifest's shards that remain to be written; `left_out` labelled keys have no volumes."""

    cache: str
    out: str
    manifest: Manifest
    missing: list[Shard]
    left_out: int


def plan_export(
    cache_dir: str, out: str, settings: ExportSettings, split: SplitSettings | None = None, *, overwrite: bool = False
) -> ExportPlan:
    """Claims `out`. The default split is that of the cache's binner, if it has one."""
    cache, out = open_cache(cache_dir), files.absolute(out)
    split = split or stored_split(cache.url)
    scenes = labelled_scenes(cache)
    if unknown := {*split.val_scenes, *split.test_scenes} - scenes.keys():
        raise InputError(f"scene {min(unknown)} is named in the split, but {cache.url} has no labels for it")

    groups: dict[tuple[str, frozenset[str]], list[str]] = defaultdict(list)
    joined = 0
    for key in cache.keys_with("rri", *["counts"] * (cache.settings("evl") is not None)):
        joined += 1
        if not cache.is_state(key) or split.of(cache.scene(key)) == "train":
            groups[cache.scene(key), cache.arrays([key])].append(key)
    if not groups:
        raise DataError(f"no snippet of {cache.url} has both labels and volumes; run both stages on the same shards")
    shards = [
        _shard(cache, split.of(scene), keys[first : first + settings.shard_size])
        for (scene, _), keys in groups.items()
        for first in range(0, len(keys), settings.shard_size)
    ]
    stages = {stage: cache.settings(stage) for stage in STAGES if cache.settings(stage) is not None}
    states = [key for shard in shards for key in shard.keys if cache.is_state(key)]
    manifest = Manifest(stages, split.model_dump(mode="json"), shards, cache.marks(), states)
    _claim(out, manifest, overwrite)
    missing = [shard for shard in shards if export_format.check_shard(out, shard.name, trust_stamp=True)]
    left_out = sum(map(len, scenes.values())) - joined
    return ExportPlan(cache.url, out, manifest, missing, left_out)


def export_shard(cache_dir: str, out: str, run: str, shard: Shard, threads: int = 1) -> None:
    """Write one shard. A process opens the cache once for each `run`."""
    cache = _opened(cache_dir, run)
    if not all(key in cache for key in shard.keys) or _shard(cache, shard.name.partition("/")[0], shard.keys) != shard:
        raise DataError(f"{cache_dir} changed during the export; run `pipeline export` again")

    def entry(key: str) -> Entry:
        sample = cache[key]
        return Entry(key, sample, {name: sample.checksum(name) for name in shard.arrays}, cache.sources(key))

    export_format.write_shard(out, shard, map(entry, shard.keys))


def finish_export(plan: ExportPlan) -> None:
    """Once every shard is written: publish them, delete those they replace, and fit a binner on the export's split."""
    out, shards = plan.out, plan.manifest.shards
    plan.manifest.write(out)
    wanted = {url(out, shard.name) for shard in shards for url in (export_format.tar_url, export_format.index_url)}
    for folder in (*SPLITS, "index"):
        for name, changed in files.modified_below(files.join(out, folder)).items():
            url = files.join(out, folder, name)
            replaced = export_format.SHARD_FILE.fullmatch(name) and url not in wanted
            if replaced or (name.endswith(files.PARTIAL) and changed < time.time() - ABANDONED_AFTER):
                files.remove(url)

    # Training takes its split from the binner.
    split = SplitSettings(**plan.manifest.split)
    try:
        split_scenes({shard.scene for shard in shards}, split)
        fit_binner(out, load_binner(plan.cache).settings if _has_binner(plan.cache) else None, split)
    except InputError:
        files.remove(files.join(out, BINNER_FILE))  # Too few scenes or labels to train on, as training will say.


def _shard(cache: Cache, split: str, keys: list[str]) -> Shard:
    scene, arrays = cache.scene(keys[0]), sorted(cache.arrays(keys))
    digest = files.digest_json([split, scene, arrays, cache.digest(keys, arrays)])
    return Shard(f"{split}/{re.sub(r'[^A-Za-z0-9]', '_', scene)[:40]}-{digest[:16]}", scene, keys, arrays)


def _claim(out: str, wanted: Manifest, overwrite: bool) -> None:
    if not export_format.is_export(out):
        ours = {*SPLITS, "index", BINNER_FILE} if overwrite else set()
        if any(not name.startswith(".") and name not in ours for name in files.list_folder(out)):
            raise DataError(f"{out} is not empty and holds no export; choose a new folder")
        Manifest().write(out, replace=False)
    elif not overwrite and (stored := Manifest.read(out)).shards:
        changes = differences(stored.settings, wanted.settings) + differences(stored.split, wanted.split, "split")
        old, new = ({key for shard in manifest.shards for key in shard.keys} for manifest in (stored, wanted))
        if lost := old - new - set(stored.states):
            changes.append(f"{len(lost)} of its snippets are not in the cache")
        if changes:
            raise DataError(f"{out} holds another export ({'; '.join(changes)}). Replace it with --overwrite")


def _has_binner(folder: str) -> bool:
    return files.exists(files.join(folder, BINNER_FILE))


@lru_cache(maxsize=1)
def _opened(cache_dir: str, _run: str) -> Cache:
    return open_cache(cache_dir)
