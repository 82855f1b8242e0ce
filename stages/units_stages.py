"""`label` and `cache-evl` as the cache sees them. Their kernels load only once there is a unit to compute."""

from collections.abc import Callable, Sequence
from functools import partial

from cache.records import UnitResult
from cache.store import StageSettings
from stages.cache_evl_settings import EvlSettings, is_addition
from stages.label_settings import LabelSettings
from stages.units import Stage, Task


def label_stage(settings: LabelSettings, meshes_dir: str | None, device: str) -> Stage:
    return Stage(
        "label",
        settings.described(),
        partial(_label, settings, device),
        meshes_dir=meshes_dir,
        history=settings.history,
        has_stray=partial(_has_stray, settings),
    )


def _has_stray(settings: LabelSettings, mesh: str) -> bool:
    from stages.label_mesh import has_stray

    return has_stray(mesh, settings)


def _label(settings: LabelSettings, device: str, task: Task, mesh_of: Callable[[str], str], threads: int) -> UnitResult:
    from stages.label import label_shard

    return label_shard(
        task.shard, settings, mesh_of=mesh_of, earlier=task.earlier.shards, device=device, threads=threads
    )


def evl_stage(settings: EvlSettings, cache: str, shards: Sequence[str], device: str) -> Stage:
    """Checks the checkpoint. Fields that the cache holds from the same network are kept, whether named or not."""
    from stages.cache_evl import check_checkpoint

    described = check_checkpoint(settings, shards)
    if settings.checkpoint and (stored := StageSettings.read(cache, "evl")):
        wider = described | {"fields": sorted({*settings.fields, *stored.settings["fields"]})}
        if is_addition(stored.settings, wider):
            described, settings = wider, settings.model_copy(update={"fields": tuple(wider["fields"])})
    compute = partial(_evl, settings, described["checkpoint_sha256"], device)
    return Stage("evl", described, compute, is_part=is_addition)


def _evl(
    settings: EvlSettings, sha256: str | None, device: str, task: Task, _mesh_of: Callable[[str], str], threads: int
) -> UnitResult:
    from stages.cache_evl import evl_shard

    return evl_shard(task.shard, settings, device=device, threads=threads, checkpoint_sha256=sha256)
