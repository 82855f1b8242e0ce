"""`label` as the cache sees it. Its kernels load only once there is a unit to compute."""

from collections.abc import Callable
from functools import partial

from pipeline.cache import schema
from pipeline.cache.records import UnitResult
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.units.task import Stage, Task


def label_stage(settings: LabelSettings, meshes_dir: str | None, device: str, reading: Reading = UNTOLD) -> Stage:
    return Stage(
        "label",
        settings.described(),
        partial(_label, settings, reading, device),
        meshes_dir=meshes_dir,
        arrays=schema.names(role="label", optional=False),
        history=settings.history,
        reading=reading,
        has_stray=partial(_has_stray, settings),
    )


def _has_stray(settings: LabelSettings, mesh: str) -> bool:
    from pipeline.stages.surfaces import has_stray

    return has_stray(mesh, settings)


def _label(
    settings: LabelSettings, reading: Reading, device: str, task: Task, mesh_of: Callable[[str], str], threads: int
) -> UnitResult:
    from pipeline.stages.label.shard import label_shard

    return label_shard(
        task.shard,
        settings,
        mesh_of=mesh_of,
        earlier=task.earlier.shards,
        reading=reading,
        device=device,
        threads=threads,
    )
