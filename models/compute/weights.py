"""Reading `.pth` checkpoints without running anything in them."""

import pickle
import warnings
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from pipeline.models.errors import InputError

# Training checkpoints keep their best score as a NumPy scalar, under NumPy 1's name or NumPy 2's.
_SCALAR = np.float64().__reduce__()[0]
_NUMBERS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
_NUMBERS += [np.dtypes.Float32DType, np.dtypes.Float64DType]


def read_state(file: IO[bytes]) -> dict[str, Tensor]:
    """The tensors of a checkpoint by name, whether they stand alone or under `state_dict`."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_NUMBERS):
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError("it holds more than tensors and plain values, so loading it could run code") from error
    except Exception as error:  # torch has no one type for a file that it cannot parse
        raise InputError(f"torch cannot read it: {str(error).partition(chr(10))[0]}") from error
    state = loaded.get("state_dict", loaded) if isinstance(loaded, Mapping) else None
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError("it has no `state_dict` of tensors")
    return {str(name): value for name, value in state.items()}
