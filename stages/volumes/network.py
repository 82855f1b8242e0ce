"""Runs EVL's network over a stream of snippets, with decoding before it and rounding after it in other threads."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample, Snippet
from pipeline.models.compute.devices import pick_device, torch_threads
from pipeline.models.errors import InputError
from pipeline.models.evl import official
from pipeline.models.evl.checkpoint import read_checkpoint
from pipeline.models.evl.network import Lifting, Network
from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.volumes.evidence import Evidence
from pipeline.stages.observe.evidence import decode_frame, snippet_camera, snippet_evidence
from pipeline.stages.volumes.settings import EvlSettings

KEPT_MANTISSA_BITS = 12
_HALF_FIELDS = ("neck_feat", "voxel_feat")
_BOX_INPUTS = ("cent_pr", "bbox_pr", "clas_pr")
_SNIPPETS_PER_BATCH = {"cpu": 1, "cuda": 4}

# Threads take turns at loading and running the network, and overlap in all else.
_turn = threading.Lock()


@dataclass(frozen=True)
class _Prepared:
    """`frames` names each frame by its JPEG. `images` holds those that the snippet before did not have."""

    evidence: Evidence
    lifting: Lifting
    frames: tuple[bytes, ...]
    images: dict[bytes, Tensor]


def check_weights(settings: EvlSettings) -> int:
    """The checkpoint's grid side, if it can be run."""
    if settings.backbone == "efm3d":
        official.import_efm3d()
    return _read(str(settings.checkpoint))[1]


def network_samples(
    snippets: Iterable[Snippet], settings: EvlSettings, device: str, threads: int | None
) -> list[Sample]:
    """The evidence and the chosen fields of each snippet, rounded for storage."""
    stored = {"occ_pr", "cent_pr", *settings.fields}
    try:
        with torch_threads(threads) as count, ThreadPoolExecutor(count) as pool:
            with _turn:
                model, side = _load(settings, files.stat(str(settings.checkpoint)), pick_device(device))
            if isinstance(model, official.OfficialEvl):
                return [_run_official(model, snippet, stored) for snippet in snippets]
            return [sample.result() for sample in list(_run(model, side, snippets, stored, pool))]
    except torch.OutOfMemoryError:
        raise InputError("the GPU is out of memory; use one worker for each GPU, or --precision bf16") from None


def round_for_storage(name: str, volume: np.ndarray) -> np.ndarray:
    """Features become float16. The rest stay float32, with low bits of zero that compress away."""
    if not np.isfinite(largest := np.abs(volume).max()) or largest > np.finfo(np.float16).max:
        raise InputError(f"the network's {name} overflowed; the checkpoint does not hold working weights")
    if name in _HALF_FIELDS:
        return torch.from_numpy(volume).half().numpy()
    dropped = 23 - KEPT_MANTISSA_BITS
    return ((volume.view(np.uint32) + (1 << dropped - 1)) >> dropped << dropped).view(np.float32)


def _aria_camera(snippet: Snippet) -> Fisheye624:
    if not isinstance(camera := snippet_camera(snippet), Fisheye624) or not snippet.on_their_side:
        raise InputError(f"snippet {snippet.key!r}: EVL's network takes only Aria's images; use --evidence-only")
    return camera


def _read(url: str) -> tuple[dict[str, Tensor], int]:
    with files.open_file(url) as file:
        try:
            return read_checkpoint(file)
        except InputError as error:
            raise DataError(f"cannot use the checkpoint {url}: {error}") from None


@lru_cache(maxsize=1)
def _load(settings: EvlSettings, _stamp: object, device: torch.device) -> tuple[Network | official.OfficialEvl, int]:
    weights, side = _read(str(settings.checkpoint))
    if settings.backbone == "efm3d":
        return official.OfficialEvl(weights, side, device), side
    fields = {"occ_pr", "cent_pr", *settings.fields, *(_BOX_INPUTS if "boxes" in settings.fields else ())} - {"boxes"}
    return Network(weights, fields, device, torch.bfloat16 if settings.precision == "bf16" else torch.float32), side


def _run(
    network: Network, side: int, snippets: Iterable[Snippet], stored: set[str], pool: Executor
) -> Iterator[Future[Sample]]:
    size = _SNIPPETS_PER_BATCH[network.device.type]
    prepared, features = _prepare_ahead(network, side, snippets, size, pool), dict[bytes, Tensor]()
    while batch := list(islice(prepared, size)):
        with _turn:
            images = {frame: image for snippet in batch for frame, image in snippet.images.items()}
            features |= zip(images, network.encode(list(images.values())), strict=True)
            for snippet in batch:
                volumes = network.volumes([features[frame] for frame in snippet.frames], snippet.lifting)
                fetched = {name: volume.to("cpu", non_blocking=True) for name, volume in volumes.items()}
                arrival = torch.cuda.current_stream().record_event() if network.device.type == "cuda" else None
                yield pool.submit(_finish, snippet.evidence, fetched, arrival, stored)
        features = {frame: features[frame] for frame in batch[-1].frames}


def _prepare_ahead(
    network: Network, side: int, snippets: Iterable[Snippet], ahead: int, pool: Executor
) -> Iterator[_Prepared]:
    """Equal JPEGs have equal features, so reuse rests on no numbering of frames or snippets."""

    def prepare(snippet: Snippet, known: set[bytes]) -> _Prepared:
        evidence = snippet_evidence(snippet, side)
        lifting = network.lifting(evidence, snippet.world_from_sensor, _aria_camera(snippet))
        fresh = {jpeg: frame for frame, jpeg in enumerate(snippet.jpegs) if jpeg not in known}
        images = {jpeg: network.upload(decode_frame(snippet, frame)) for jpeg, frame in fresh.items()}
        return _Prepared(evidence, lifting, snippet.jpegs, images)

    pending, known = deque[Future[_Prepared]](), set[bytes]()
    for snippet in snippets:
        if not snippet.jpegs:
            raise InputError(f"snippet {snippet.key!r} has no RGB images, which the network needs")
        pending.append(pool.submit(prepare, snippet, known))
        known = set(snippet.jpegs)
        if len(pending) > 2 * ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _finish(
    evidence: Evidence, fetched: dict[str, Tensor], arrival: torch.cuda.Event | None, stored: set[str]
) -> Sample:
    if arrival is not None:
        arrival.synchronize()
    volumes = {name: volume.numpy() for name, volume in fetched.items()}
    sample = evidence.arrays() | {name: round_for_storage(name, volumes[name]) for name in sorted(stored - {"boxes"})}
    if "boxes" in stored:
        from pipeline.models.evl.boxes import decode_boxes

        sample |= decode_boxes(volumes["cent_pr"], volumes["bbox_pr"], volumes["clas_pr"], evidence.world_from_voxel)
    return sample


def _run_official(model: official.OfficialEvl, snippet: Snippet, stored: set[str]) -> Sample:
    camera = _aria_camera(snippet)
    images = np.stack([decode_frame(snippet, frame) for frame in range(len(snippet.frame_ids))])
    with _turn:
        evidence, volumes, boxes = model(
            images, snippet.world_from_sensor, camera, snippet.points, snippet.point_lengths
        )
    rounded = {name: round_for_storage(name, volumes[name]) for name in sorted(stored - {"boxes"})}
    return evidence.arrays() | rounded | (boxes if "boxes" in stored else {})
