"""Reads an official checkpoint, strictly and without running anything in it."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import torch
from torch import Tensor

from models.errors import InputError
from models.evl.layout import grid_side

MAX_BYTES = 4 << 30  # the official files have 0.45 GB


def read_checkpoint(file: BinaryIO) -> tuple[dict[str, Tensor], int]:
    """The float32 weights by their official names, and the side of the model's grid."""
    _check_archive(file)
    file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError("it holds more than tensors and plain values, so loading it could run code") from error
    except Exception as error:  # torch has no one type for a file that it cannot parse
        raise InputError(f"torch cannot read it: {str(error).partition(chr(10))[0]}") from error

    state = loaded.get("state_dict", loaded) if isinstance(loaded, Mapping) else None
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError("not EVL's model: it has no `state_dict` of tensors")
    side = grid_side({str(name): tuple(value.shape) for name, value in state.items()})
    weights = {name: value.detach() for name, value in state.items() if not name.endswith("num_batches_tracked")}
    for name, value in weights.items():
        if value.dtype != torch.float32 or value.layout != torch.strided or value.is_meta:
            raise InputError(f"{name} is not a dense float32 tensor ({value.dtype}), as the official weights are")
        if not value.sum().isfinite() or (name.endswith("running_var") and value.min() < 0):
            raise InputError(f"{name} holds values that are not finite, or a negative variance")
    return weights, side


def _check_archive(file: BinaryIO) -> None:
    """torch reads its zip files without looking at their checksums."""
    try:
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith(".pth") for name in archive.namelist()):
                raise InputError("this is the download itself: unzip it, and pass model_lite.pth or model_release.pth")
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it holds more than {MAX_BYTES >> 30} GB, and EVL's weights take 0.45 GB")
            damaged = archive.testzip()
    except InputError:
        raise
    except Exception as error:  # nor has zipfile
        raise InputError(f"it is truncated, or not a file that torch.save wrote ({error})") from error
    if damaged:
        raise InputError(f"it is damaged: the checksum of {damaged} is wrong. Download it again")
