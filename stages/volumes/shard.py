"""The `cache-evl` stage: a shard's snippets to EVL's volumes. Only a checkpoint brings in torch."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import filterfalse

from pipeline.cache import files
from pipeline.cache.documents import Described
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample, Snippet, UnitResult
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.sources.registry import is_capture
from pipeline.models.compute.threads import prefetched, usable_cores
from pipeline.models.errors import InputError
from pipeline.models.evl.layout import MAX_CHECKPOINT_BYTES
from pipeline.models.volumes.grid import DESKTOP_SIDE
from pipeline.stages.observe.evidence import has_points, snippet_camera, snippet_evidence
from pipeline.stages.observe.reading import naming, read_shard, read_snippets
from pipeline.stages.volumes.settings import EvlSettings

NO_WEIGHTS = (
    "EVL needs its weights: pass --checkpoint model_lite.pth (or model_release.pth). Both are in evl_model_ckpt.zip, "
    "which https://www.projectaria.com/research/efm3D/ offers after an e-mail sign-up. "
    "Or pass --evidence-only to store just the volumes that need no weights."
)


def check_checkpoint(settings: EvlSettings, shards: Sequence[str] = ()) -> Described:
    """Refuse a run that cannot succeed, and describe what shapes its output, for the fingerprint."""
    if not settings.evidence_only and settings.checkpoint is None:
        raise InputError(NO_WEIGHTS)
    _check_first_camera(shards)
    if settings.checkpoint is None:
        return {"grid_side": DESKTOP_SIDE, "checkpoint_sha256": None, "precision": None, "backbone": None, "fields": []}

    if (stamp := files.stat(settings.checkpoint))[0] > MAX_CHECKPOINT_BYTES:
        raise DataError(f"{settings.checkpoint} has over {MAX_CHECKPOINT_BYTES >> 30} GB; EVL's weights take 0.45 GB")
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(_sha256, settings.checkpoint, stamp)
        from pipeline.stages.volumes.network import check_weights

        side = check_weights(settings)
    described = settings.model_dump(mode="json", include={"precision", "backbone", "fields"})
    return {"grid_side": side, "checkpoint_sha256": digest.result(), **described}


def evl_shard(
    shard: str,
    settings: EvlSettings,
    *,
    reading: Reading = UNTOLD,
    device: str = "auto",
    threads: int | None = None,
    checkpoint_sha256: str | None = None,
) -> UnitResult:
    """The volumes of every snippet that has points. Several threads may call this at once, and share the network.

    `checkpoint_sha256` is the hash that the run recorded, to which the checkpoint is held.
    """
    if checkpoint_sha256 and _sha256(url := str(settings.checkpoint), files.stat(url)) != checkpoint_sha256:
        raise DataError(f"the checkpoint {url} has changed since the run began")
    result, accepted = UnitResult(), []

    def snippets() -> Iterator[Snippet]:
        reader = read_snippets(shard, reading, images=not settings.evidence_only, threads=threads)
        for snippet in result.timing("read", reader):
            if has_points(snippet):
                result.met(snippet)
                accepted.append((snippet.key, snippet.scene))
                yield snippet
            else:
                result.rejected[snippet.key] = "it has no points"

    step = "evidence" if settings.evidence_only else "network"
    with naming(shard), result.timed(step):
        samples = evl_samples(snippets(), settings, device=device, threads=threads)
    result.seconds[step] -= result.seconds["read"]
    for (key, scene), sample in zip(accepted, samples, strict=True):
        result.add(key, scene, sample)
    return result


def evl_samples(
    snippets: Iterable[Snippet], settings: EvlSettings, *, device: str = "auto", threads: int | None = None
) -> list[Sample]:
    """What the stage stores for each snippet. The network needs snippets that were read with their images."""
    if settings.checkpoint is not None:
        from pipeline.stages.volumes.network import network_samples

        return network_samples(snippets, settings, device, threads)
    if not settings.evidence_only:
        raise InputError(NO_WEIGHTS)
    return list(prefetched(lambda snippet: snippet_evidence(snippet).arrays(), snippets, threads or usable_cores()))


@lru_cache(maxsize=4)
def _sha256(url: str, _stamp: object) -> str:
    with files.open_file(url) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _check_first_camera(shards: Sequence[str], tries: int = 3) -> None:
    """A data set has one kind of camera. A shard that cannot be read is left to fail as a unit."""
    for shard in filterfalse(is_capture, shards[:tries]):
        try:
            snippet_camera(next(read_shard(shard)))
        except DataError:
            continue
        except InputError as error:
            raise DataError(f"{shard}: {error}") from None
        return
