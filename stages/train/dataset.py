"""A cache for users' own training loops."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np
from torch.utils.data import Dataset

from pipeline.cache import schema
from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.records import Sample
from pipeline.cache.schema import SCHEMA
from pipeline.cache.store.reader import Cache
from pipeline.models.errors import InputError
from pipeline.models.heads.base import Batch, pad_and_stack
from pipeline.models.learning.gains import GAINS
from pipeline.stages.binner.stored import stored_split
from pipeline.stages.runs.inputs import split_keys

_MASKS = {"N": "mask", "P": "points_mask", "T": "trajectory_mask", "K": "box_mask"}
"""By the axis that is padded."""


class ViewDataset(Dataset[Sample]):
    """The samples of one of the trainer's splits, or of "all", as dicts of NumPy arrays. `keys` names them.

    `arrays` chooses what is read. By default that is both gains, and the inputs that all the split's snippets have.
    Rollout states join the training split if they have those arrays too.
    """

    def __init__(self, cache: Location | Cache, split: str = "train", arrays: Sequence[str] | None = None) -> None:
        self.cache = open_cache(cache)
        labelled = self.cache.keys_with("rri")
        self.keys = split_keys(self.cache, labelled, stored_split(self.cache), split, with_states=split == "train")
        present = self.cache.arrays(filterfalse(self.cache.is_state, self.keys)) or self.cache.arrays(self.keys)
        usual = schema.names(role="input") | {gain.array for gain in GAINS.values()}
        self.arrays = sorted(present & usual) if arrays is None else list(arrays)
        if missing := [name for name in self.arrays if name not in present]:
            raise InputError(
                f"not all samples of {self.cache.url} have {missing[0]}; all have {', '.join(sorted(present))}"
            )
        self.keys = [key for key in self.keys if self.cache.arrays([key]).issuperset(self.arrays)]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Sample:
        sample = self.cache[self.keys[index]]
        return {name: sample[name] for name in self.arrays}

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Batch:
        """Tensors with a first axis for the samples, padded with zeros.

        `mask` (B, N) is true for the real candidates; `points_mask`, `trajectory_mask` and `box_mask` likewise.
        """
        return pad_and_stack([sample | _masks(sample) for sample in samples])


def _masks(sample: Sample) -> Sample:
    lengths = {SCHEMA[name].shape[0]: len(array) for name, array in sample.items() if name in SCHEMA and array.ndim}
    return {mask: np.ones(lengths[axis], bool) for axis, mask in _MASKS.items() if axis in lengths}
