"""Which scenes train, validate and test. A scene's split follows from its name, so adding scenes never moves one."""

import re
import zlib
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from pipeline.models.errors import InputError
from pipeline.models.settings import Settings

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

# Numbered scenes take turns, so any six in a row fill all three splits; a hash alone would fail one time in three.
_TURNS: tuple[Split, ...] = ("train", "val", "test", "train", "train", "train")


class SplitSettings(Settings):
    """The [split] table. Naming any scene replaces the automatic rule: all scenes that are not named train."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    val_scenes: tuple[str, ...] = ()
    test_scenes: tuple[str, ...] = ()
    holdout: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := set(self.val_scenes) & set(self.test_scenes):
            raise ValueError(f"scene {min(both)} is in both val_scenes and test_scenes")
        if not self.holdout and (self.val_scenes or self.test_scenes):
            raise ValueError("without a holdout every scene trains, so val_scenes and test_scenes must be empty")
        return self

    def of(self, scene: str) -> Split:
        """The split of one scene."""
        if self.val_scenes or self.test_scenes or not self.holdout:
            return "val" if scene in self.val_scenes else "test" if scene in self.test_scenes else "train"
        number = re.search(r"[0-9]{0,18}\Z", scene)
        assert number is not None
        return _TURNS[(zlib.crc32(scene[: number.start()].encode()) + int(number[0] or 0)) % len(_TURNS)]


def split_scenes(scenes: Iterable[str], settings: SplitSettings) -> dict[Split, list[str]]:
    """The sorted scenes of each split. Refuses a set that leaves nothing to train on, or nothing to validate on."""
    names = sorted(set(scenes))
    if unknown := sorted({*settings.val_scenes, *settings.test_scenes} - set(names)):
        raise InputError(f"scene {unknown[0]} is named in the split, but the cache has no labels for it")
    groups = {split: [name for name in names if settings.of(name) == split] for split in SPLITS}
    if not groups["train"] or (settings.holdout and not groups["val"]):
        found = ", ".join(f"{len(group)} {split}" for split, group in groups.items())
        raise InputError(
            f"too few scenes to split ({found}). Label more scenes (any six consecutive ids are enough, such as those "
            "of `pipeline synth --scenes 6`), choose the held-out scenes with --val-scenes and --test-scenes, or train "
            "on all of them, with nothing unseen to judge by, with --no-holdout"
        )
    return groups
