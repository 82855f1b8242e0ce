"""`cache-evl` as the cache sees it. Its kernels load only once there is a unit to compute."""

from collections.abc import Callable, Sequence
from functools import partial

from pipeline.cache.records import UnitResult
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.store.groups import StageSettings
from pipeline.stages.units.task import Stage, Task
from pipeline.stages.volumes.settings import EvlSettings, is_addition


def evl_stage(
    settings: EvlSettings, cache: str, shards: Sequence[str], device: str, reading: Reading = UNTOLD
) -> Stage:
    """Checks the checkpoint. Fields that the cache holds from the same network are kept, whether named or not."""
    from pipeline.stages.volumes.shard import check_checkpoint

    described = check_checkpoint(settings, shards)
    if settings.checkpoint and (stored := StageSettings.read(cache, "evl")):
        wider = {**described, "fields": sorted({*settings.fields, *stored.settings["fields"]})}
        if is_addition(stored.settings, wider):
            described, settings = wider, settings.model_copy(update={"fields": tuple(wider["fields"])})
    compute = partial(_evl, settings, described["checkpoint_sha256"], reading, device)
    return Stage("evl", described, compute, is_part=is_addition, reading=reading)


def _evl(
    settings: EvlSettings,
    sha256: str | None,
    reading: Reading,
    device: str,
    task: Task,
    _mesh_of: Callable[[str], str],
    threads: int,
) -> UnitResult:
    from pipeline.stages.volumes.shard import evl_shard

    return evl_shard(task.shard, settings, reading=reading, device=device, threads=threads, checkpoint_sha256=sha256)
