"""`export`: a cache's joined labels and volumes as WebDataset shards, by split."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from pipeline.cache import files
from pipeline.cache.documents import Described, differences
from pipeline.cache.errors import DataError
from pipeline.cache.export.format import (
    MANIFEST,
    SHARD_FILE,
    Entry,
    Manifest,
    Shard,
    check_shard,
    index_of,
    tar_url,
    write_shard,
)
from pipeline.cache.folders import OutputFolder
from pipeline.cache.opening import open_cache
from pipeline.cache.store.groups import STAGES
from pipeline.cache.store.reader import Cache
from pipeline.cache.store.writer import ABANDONED_AFTER
from pipeline.models.errors import InputError
from pipeline.models.learning.splits import SPLITS, SplitRule, SplitSettings, require_known
from pipeline.stages.binner.fit import fit_binner
from pipeline.stages.binner.stored import BINNER, stored_split
from pipeline.stages.export.settings import ExportSettings


@dataclass(frozen=True)
class ExportJob:
    """`missing` are the manifest's shards that remain to be written; `left_out` labelled keys have no volumes."""

    cache: str
    out: str
    manifest: Manifest
    missing: list[Shard]
    left_out: int


def prepare_export(
    cache_dir: str, out: str, settings: ExportSettings, split: SplitSettings | None = None, *, overwrite: bool = False
) -> ExportJob:
    """Claims `out`. The default split is that of the cache's binner, if it has one."""
    cache, out = open_cache(cache_dir), files.absolute(out)
    scenes, buildings, rule = cache.labelled_scenes(), cache.buildings(), stored_split(cache, split)
    require_known(rule, buildings)
    split_of = {scene: rule.of(scene, building) for scene, building in buildings.items()}

    groups: dict[tuple[str, frozenset[str]], list[str]] = defaultdict(list)
    joined = cache.keys_with("rri") if cache.settings("evl") is None else cache.keys_with("rri", "counts")
    for key in joined:
        if not cache.is_state(key) or split_of[cache.scene(key)] == "train":
            groups[cache.scene(key), cache.arrays([key])].append(key)
    if not groups:
        raise DataError(f"no snippet of {cache.url} has both labels and volumes; run both stages on the same shards")
    shards = [
        _shard(cache, split_of[scene], keys[first : first + settings.shard_size])
        for (scene, _), keys in groups.items()
        for first in range(0, len(keys), settings.shard_size)
    ]
    stages = {stage: stored for stage in STAGES if (stored := cache.settings(stage)) is not None}
    states = [key for shard in shards for key in shard.keys if cache.is_state(key)]
    manifest = Manifest(
        settings=stages,
        split=rule.model_dump(mode="json"),
        shards=shards,
        marks=cache.marks(),
        states=states,
        buildings={scene: building for scene, building in buildings.items() if scene != building},
    )
    _claim(out, manifest, overwrite)
    missing = [shard for shard in shards if check_shard(out, shard.name, trust_stamp=True)]
    left_out = sum(map(len, scenes.values())) - len(joined)
    return ExportJob(cache.url, out, manifest, missing, left_out)


def export_shard(cache_dir: str, out: str, run: str, shard: Shard, threads: int = 1) -> None:
    """Write one shard. A process opens the cache once for each `run`."""
    cache = _opened(cache_dir, run)
    if not all(key in cache for key in shard.keys) or _shard(cache, shard.name.partition("/")[0], shard.keys) != shard:
        raise DataError(f"{cache_dir} changed during the export; run `pipeline export` again")

    def entry(key: str) -> Entry:
        sample = cache[key]
        return Entry(key, sample, {name: sample.checksum(name) for name in shard.arrays}, cache.sources(key))

    write_shard(out, shard, map(entry, shard.keys))


def finish_export(job: ExportJob) -> None:
    """Once every shard is written: publish them, delete those they replace, and fit a binner on the export's split."""
    out, shards = job.out, job.manifest.shards
    MANIFEST.write(out, job.manifest)
    wanted = {url for shard in shards for url in (tar_url(out, shard.name), index_of(shard.name).url(out))}
    for folder in (*SPLITS, "index"):
        for name, changed in files.modified_below(files.join(out, folder)).items():
            url = files.join(out, folder, name)
            replaced = SHARD_FILE.fullmatch(name) and url not in wanted
            if replaced or (name.endswith(files.PARTIAL) and changed < time.time() - ABANDONED_AFTER):
                files.remove(url)

    # Training takes its split from the binner.
    split = SplitRule(**job.manifest.split)
    try:
        fit_binner(out, BINNER.read(job.cache).settings if BINNER.is_in(job.cache) else None, split)
    except InputError:
        files.remove(BINNER.url(out))  # Too few scenes or labels to train on, as training will say.


def _shard(cache: Cache, split: str, keys: list[str]) -> Shard:
    scene, arrays = cache.scene(keys[0]), sorted(cache.arrays(keys))
    digest = files.digest_json([split, scene, arrays, cache.digest(keys, arrays)])
    plain_scene = re.sub(r"[^A-Za-z0-9]", "_", scene)[:40]
    return Shard(name=f"{split}/{plain_scene}-{digest[:16]}", scene=scene, keys=keys, arrays=arrays)


def _claim(out: str, wanted: Manifest, overwrite: bool) -> None:
    folder = OutputFolder(out, "export", MANIFEST, beside=(*SPLITS, "index", BINNER.file), alone=True)
    if (stored := folder.claim_with(Manifest(), overwrite)).shards:
        changes = differences(stored.settings, wanted.settings)
        changes += differences(_asked(stored), _asked(wanted), "split")
        before, now = ({shard.scene: files.parent(shard.name) for shard in x.shards} for x in (stored, wanted))
        if not changes and (moving := [scene for scene in before if now.get(scene, before[scene]) != before[scene]]):
            changes.append(f"{len(moving)} of its scenes would move to another split")
        old, new = ({key for shard in manifest.shards for key in shard.keys} for manifest in (stored, wanted))
        if lost := old - new - set(stored.states):
            changes.append(f"{len(lost)} of its snippets are not in the cache")
        folder.require_same(changes, "export", overwrite=overwrite)


def _asked(manifest: Manifest) -> Described:
    return SplitRule(**manifest.split).asked.model_dump()


@lru_cache(maxsize=1)
def _opened(cache_dir: str, _run: str) -> Cache:
    return open_cache(cache_dir)
