"""A user's own scorer: any callable from a sample to (N,) scores. Only a command line or a caller ever names one."""

import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext, redirect_stdout
from pkgutil import resolve_name
from threading import Lock
from typing import Any

import numpy as np

from pipeline.cache.schema import SCHEMA
from pipeline.models.errors import InputError

_SPEC = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_calling = Lock()


class OwnCodeError(InputError):
    """The user's code failed. It stops the whole command, where a bad snippet would only be left out."""


def names_code(text: str) -> bool:
    """Whether it has the form module:name."""
    return bool(_SPEC.fullmatch(text))


class OwnScorer:
    """Calls it on one thread at a time, with a sample that has no labels, and checks what comes back."""

    def __init__(self, function: Callable[..., Any], name: str | None = None, for_a_command: bool = False) -> None:
        """`for_a_command`, what it raises becomes one line, and what it prints stays out of the results."""
        if not callable(function):
            raise InputError(f"{name or 'a scorer'} must be a run, or a callable from a sample to its views' scores")
        self._function, self._for_a_command = function, for_a_command
        self.name = name or getattr(function, "__name__", type(function).__name__)

    @classmethod
    def imported(cls, spec: str, folder: str) -> "OwnScorer":
        """`spec` is module:name, and the module is looked for in `folder` first."""
        if not names_code(spec):
            raise OwnCodeError(f"{spec!r} is not of the form module:name, such as my_net:score for my_net.py")
        if folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            with redirect_stdout(sys.stderr):
                function = resolve_name(spec)
        except Exception as error:
            raise OwnCodeError(f"cannot import {spec} from {folder}: {_explained(error)}") from error
        return cls(function, spec.replace(":", "."), for_a_command=True)

    def __call__(self, read: Callable[[str], np.ndarray], names: Collection[str], where: str) -> np.ndarray:
        """(N,) float64 for the sample whose arrays of these `names` come from `read`."""
        try:
            with _calling, redirect_stdout(sys.stderr) if self._for_a_command else nullcontext():
                found = self._function(_Sample(read, names))
                found = found.detach().cpu().double().numpy() if hasattr(found, "detach") else found
                scores = np.array(found, np.float64)  # A copy, since its next call may reuse the array.
        except Exception as error:
            if not self._for_a_command:
                raise
            raise OwnCodeError(f"{self.name} failed on {where}: {_explained(error)}") from error
        if scores.shape != (count := len(read("world_from_camera")),):
            raise OwnCodeError(f"{self.name} gave scores of shape {scores.shape} for the {count} views of {where}")
        if np.isnan(scores).any():
            raise OwnCodeError(f"{self.name} gave a score that is no number for {where}")
        return scores


class _Sample(Mapping[str, np.ndarray]):
    """Each array is read when it is asked for, and is the scorer's to change."""

    def __init__(self, read: Callable[[str], np.ndarray], names: Collection[str]) -> None:
        self._read, self._names, self._copies = read, sorted(names), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            is_hidden = name in SCHEMA and SCHEMA[name].role != "input"
            cause = f"{name} is hidden from scorers" if is_hidden else f"there is no {name!r}"
            raise KeyError(f"{cause}; the sample has {', '.join(self._names)}")
        if name not in self._copies:
            self._copies[name] = np.array(self._read(name))
        return self._copies[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _explained(error: Exception) -> str:
    """With the last line that ran in the user's own files."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        x for x in frames if x.filename != __file__ and not x.filename.startswith((sys.prefix, sys.base_prefix, "<"))
    ]
    return f"{type(error).__name__}: {error}" + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")
