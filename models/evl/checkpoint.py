"""Reads an official checkpoint, strictly and without running anything in it."""

import zipfile
from typing import IO

import torch
from torch import Tensor

from pipeline.models.compute.weights import read_state
from pipeline.models.errors import InputError
from pipeline.models.evl.layout import MAX_CHECKPOINT_BYTES, grid_side


def read_checkpoint(file: IO[bytes]) -> tuple[dict[str, Tensor], int]:
    """The float32 weights by their official names, and the side of the model's grid."""
    _check_archive(file)
    file.seek(0)
    state = read_state(file)
    side = grid_side({name: tuple(value.shape) for name, value in state.items()})
    weights = {name: value.detach() for name, value in state.items() if not name.endswith("num_batches_tracked")}
    for name, value in weights.items():
        if value.dtype != torch.float32 or value.layout != torch.strided or value.is_meta:
            raise InputError(f"{name} is not a dense float32 tensor ({value.dtype}), as the official weights are")
        if not value.sum().isfinite() or (name.endswith("running_var") and value.min() < 0):
            raise InputError(f"{name} holds values that are not finite, or a negative variance")
    return weights, side


def _check_archive(file: IO[bytes]) -> None:
    """torch reads its zip files without looking at their checksums."""
    try:
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith(".pth") for name in archive.namelist()):
                raise InputError("this is the download itself: unzip it, and pass model_lite.pth or model_release.pth")
            if sum(member.file_size for member in archive.infolist()) > MAX_CHECKPOINT_BYTES:
                raise InputError(f"it unpacks to over {MAX_CHECKPOINT_BYTES >> 30} GB; EVL's weights take 0.45 GB")
            damaged = archive.testzip()
    except InputError:
        raise
    except Exception as error:  # nor has zipfile
        raise InputError(f"it is truncated, or not a file that torch.save wrote ({error})") from error
    if damaged:
        raise InputError(f"it is damaged: the checksum of {damaged} is wrong. Download it again")
