"""Loading weights in the official layout."""

import re
from os import PathLike

import numpy as np
import torch
from torch import Tensor, nn

from models.errors import InputError

# Training checkpoints keep their best score as a NumPy scalar, under NumPy 1's name or NumPy 2's.
_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
]
_STRIDED = re.compile(r"(^|\.)(de)?conv\.2\.weight$")


def load_checkpoint(model: nn.Module, path: str | PathLike[str]) -> None:
    """Load a `.pth` file strictly, without running anything in it. On an error the model is left as it was."""
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except Exception as error:
        raise InputError(f"{path} is damaged, is no checkpoint, or holds more than tensors and numbers") from error
    saved = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(saved, dict) or not all(isinstance(value, Tensor) for value in saved.values()):
        raise InputError(f"{path} holds no weights, neither by themselves nor under 'state_dict'")

    weights, expected = {str(name).removeprefix("module."): value for name, value in saved.items()}, model.state_dict()
    shared = sorted(weights.keys() & expected.keys())
    for name in filter(_STRIDED.search, shared):
        # spconv 2.1, which saved the released files, kept these as (2, 2, 2, out, in).
        if weights[name].ndim == 5 and weights[name].shape != expected[name].shape:
            weights[name] = weights[name].movedim(3, 0)
    faults = {
        "missing": sorted(expected.keys() - weights.keys()),
        "unexpected": sorted(weights.keys() - expected.keys()),
        "of another shape": [name for name in shared if weights[name].shape != expected[name].shape],
    }
    if found := [f"{len(names)} {fault} (first {names[0]})" for fault, names in faults.items() if names]:
        raise InputError(f"{path} does not fit this network; weights: {', '.join(found)}")
    model.load_state_dict(weights)
