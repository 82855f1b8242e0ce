"""Which scenes train, validate and test. A building's scenes stay together, and adding scenes moves none."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from pipeline.models.errors import InputError
from pipeline.models.settings import Settings

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

Buildings = Mapping[str, str]
"""Each scene's building."""

# Numbered scenes take turns, so any six in a row fill all three splits; a hash alone would fail one time in three.
_TURNS: tuple[Split, ...] = ("train", "val", "test", "train", "train", "train")


class SplitSettings(Settings):
    """The [split] table. It names buildings or single scenes. Once `val_scenes` are named, all that is not trains."""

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

    @property
    def asked(self) -> "SplitSettings":
        """Only what the user sets."""
        return SplitSettings(val_scenes=self.val_scenes, test_scenes=self.test_scenes, holdout=self.holdout)

    def named_split(self, scene: str, building: str) -> Split | None:
        for name in (scene, building):
            if name in self.val_scenes or name in self.test_scenes:
                return "val" if name in self.val_scenes else "test"
        return None


class SplitRule(SplitSettings):
    """The settings, and what came of them for one set of scenes: each name that was `dealt` a split, and the buildings
    whose scenes go `by_walk`, each by its own name. Any other name takes its turn."""

    dealt: dict[str, Split] = Field(default_factory=dict)
    by_walk: tuple[str, ...] = ()

    def of(self, scene: str, building: str) -> Split:
        if named := self.named_split(scene, building):
            return named
        name = scene if building in self.by_walk else building
        return self.dealt.get(name) or _turn(name, _wanted(self))

    def meeting(self, buildings: Buildings) -> "SplitRule":
        """For other scenes than it was made for. One building that it has not met is split by walk."""
        names = set(buildings.values())
        is_lone_stranger = len(names) == 1 and names.isdisjoint({*self.dealt, *self.by_walk, *buildings})
        return self.model_copy(update={"by_walk": (*self.by_walk, *names)}) if is_lone_stranger else self


def deal(settings: SplitSettings, buildings: Buildings, kept: Mapping[str, Split] | None = None) -> SplitRule:
    """Fill every split if there are buildings enough, or else walks. `kept` has the scenes that must not move."""
    wanted, kept = _wanted(settings), kept or {}
    if wanted == ("train",):
        return SplitRule(**dict(settings.asked))
    walks: dict[str, list[str]] = {}
    for scene, building in sorted(buildings.items()):
        if not settings.named_split(scene, building):
            walks.setdefault(building, []).append(scene)
    # A building that was split by walk has been trained in.
    held = {buildings[scene]: split for split in reversed(SPLITS) for scene in buildings if kept.get(scene) == split}
    most_walked = max(walks, key=lambda name: (held.get(name) == "train", len(walks[name])), default="")
    if len(walks) >= len(wanted) or len(walks.get(most_walked, ())) < 2:
        dealt, by_walk = _filled(list(walks), wanted[: len(walks)], held), []
    else:
        others = dict.fromkeys(walks.keys() - {most_walked}, wanted[-1])
        dealt = _filled(walks[most_walked], wanted[: len(wanted) - len(others)], kept) | others
        by_walk = [most_walked]
    # A scene that trains in its own turn is noted beside the rule, with its labels.
    news = {
        name: split
        for name, split in sorted(dealt.items())
        if name not in buildings or {split, _turn(name, wanted)} != {"train"}
    }
    return SplitRule(**dict(settings.asked), dealt=news, by_walk=tuple(by_walk))


def _wanted(settings: SplitSettings) -> tuple[Split, ...]:
    """The splits that names have not filled."""
    return SPLITS[: 1 if settings.val_scenes or not settings.holdout else 2 if settings.test_scenes else 3]


def _turn(name: str, wanted: Collection[Split]) -> Split:
    number = re.search(r"[0-9]{0,18}\Z", name)
    assert number is not None
    turn = _TURNS[(zlib.crc32(name[: number.start()].encode()) + int(number[0] or 0)) % len(_TURNS)]
    return turn if turn in wanted else "train"


def _filled(names: list[str], wanted: Sequence[Split], kept: Mapping[str, Split]) -> dict[str, Split]:
    """Each name's turn, but that an empty split gets one of the fullest."""
    dealt = {name: kept[name] if kept.get(name) in wanted else _turn(name, wanted) for name in names}
    for split in wanted:
        sizes = Counter(dealt.values())
        spare = [name for name in reversed(names) if name not in kept and sizes[dealt[name]] > 1]
        if spare and not sizes[split]:
            dealt[max(spare, key=lambda name: (sizes[dealt[name]], dealt[name] != "train"))] = split
    return dealt


def require_known(settings: SplitSettings, buildings: Buildings) -> None:
    if unknown := {*settings.val_scenes, *settings.test_scenes} - {*buildings, *buildings.values()}:
        some = ", ".join(sorted(set(buildings.values()))[:12])
        raise InputError(
            f"scene {min(unknown)} is named in the split, but the cache has no labels for it; it has {some}"
        )


def split_scenes(buildings: Buildings, rule: SplitRule) -> dict[Split, list[str]]:
    """The sorted scenes of each split. Refuses a set that leaves nothing to train on, or nothing to validate on."""
    require_known(rule, buildings)
    groups: dict[Split, list[str]] = {split: [] for split in SPLITS}
    for scene, building in sorted(buildings.items()):
        groups[rule.of(scene, building)].append(scene)
    if not groups["train"] or (rule.holdout and not groups["val"]):
        found = ", ".join(f"{len(group)} {split}" for split, group in groups.items())
        raise InputError(
            f"too few scenes to split ({found}). Label more scenes (any three are enough), choose the held-out scenes "
            "with --val-scenes and --test-scenes, or train on all of them, with nothing unseen to judge by, with "
            "--no-holdout"
        )
    return groups
