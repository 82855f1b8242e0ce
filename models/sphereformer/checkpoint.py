"""Loading weights in the official layout."""

import re
from pathlib import Path

from torch import nn

from pipeline.models.compute.weights import read_state
from pipeline.models.errors import InputError

_STRIDED = re.compile(r"(^|\.)(de)?conv\.2\.weight$")


def load_checkpoint(model: nn.Module, path: str | Path) -> None:
    """Load a `.pth` file strictly, without running anything in it. On an error the model is left as it was."""
    try:
        with Path(path).open("rb") as file:
            weights = {name.removeprefix("module."): value for name, value in read_state(file).items()}
    except (InputError, OSError) as error:
        raise InputError(f"cannot load {path}: {error}") from error
    expected = model.state_dict()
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
