from collections import Counter

import numpy as np
import pytest

from pipeline.models.errors import InputError
from pipeline.models.learning.splits import SplitRule, SplitSettings, deal, split_scenes


def split(buildings, kept=None, **settings):
    buildings = buildings if isinstance(buildings, dict) else {scene: scene for scene in buildings}
    return split_scenes(buildings, deal(SplitSettings(**settings), buildings, kept))


def walks(names, count=6):
    return {f"{100 * number + walk}": name for number, name in enumerate(names, 1) for walk in range(count)}


def places(buildings, **options):
    return {name: {buildings[scene] for scene in scenes} for name, scenes in split(buildings, **options).items()}


@pytest.mark.parametrize("pattern", ["{}", "{:06}", "house-{}", "büro {}"])
@pytest.mark.parametrize("first", [0, 1, 7, 98, 900001])
def test_any_six_consecutive_scenes_take_their_turns(pattern, first):
    names = [pattern.format(first + n) for n in range(6)]
    assert [len(scenes) for scenes in split(names).values()] == [4, 1, 1]
    rule = deal(SplitSettings(), dict(zip(names, names, strict=True)))
    assert all(rule.of(name, name) == SplitRule().of(name, name) for name in names)


def test_a_scene_stays_in_its_split_when_others_are_added():
    names = [f"{n * 7919}" for n in range(30)] + [f"room{n}x" for n in range(30)]
    few, many = split(names[::2]), split(names)
    assert all(set(few[name]) < set(many[name]) for name in few)


@pytest.mark.parametrize("seed", range(20))
def test_any_three_buildings_fill_every_split_whole_and_stay_there(seed):
    rng = np.random.default_rng(seed)
    names = [f"{rng.integers(10**6)}x" for _ in range(12)]
    few = walks(names[: rng.integers(3, 6)], rng.integers(1, 4))
    first = places(few)
    assert all(first.values()) and set(Counter(name for some in first.values() for name in some).values()) == {1}
    kept = {scene: name for name, scenes in split(few).items() for scene in scenes}
    later = places(walks(names), kept=kept)
    assert all(first[name] <= later[name] for name in first)


def test_one_building_is_split_by_walk_and_a_second_is_the_test():
    assert split(walks(["house"])) == split(list(walks(["house"])))
    two = places(walks(["house", "hall"], 3))
    assert two["train"] == two["val"] and len(two["test"]) == 1 and two["test"] != two["train"]
    kept = {scene: name for name, scenes in split(walks(["house"])).items() for scene in scenes}
    assert places(walks(["house", "hall"]), kept=kept)["test"] == {"hall"}


def test_names_are_of_buildings_or_scenes_and_validation_is_found():
    buildings = walks("abcd")
    named = places(buildings, test_scenes=["a"])
    assert named["test"] == {"a"} and len(named["val"]) >= 1 and named["train"] | named["val"] == set("bcd")
    assert split(buildings, val_scenes=["201"], test_scenes=["a"])["val"] == ["201"]
    assert places(walks("ab"), test_scenes=["a"]) == {"train": {"b"}, "val": {"b"}, "test": {"a"}}


def test_a_rule_splits_a_lone_stranger_by_walk_but_not_a_building_that_it_knows():
    rule = deal(SplitSettings(), walks("abc"))
    for name, splits in (("a", 1), ("elsewhere", 3)):
        alone = walks([name])
        assert len({rule.meeting(alone).of(scene, name) for scene in alone}) == splits


def test_too_few_scenes_names_the_ways_out_and_they_work():
    with pytest.raises(InputError, match=r"too few scenes.*--val-scenes.*--no-holdout"):
        split(["0"])
    assert split(["0", "6"], val_scenes=[0]) == {"train": ["6"], "val": ["0"], "test": []}
    assert split(["0", "6"]) == {"train": ["0"], "val": ["6"], "test": []}
    assert split(["1"], holdout=False)["train"] == ["1"]


def test_senseless_splits_are_refused():
    with pytest.raises(InputError, match="scene 9 is named"):
        split(["0", "6"], val_scenes=["9"])
    with pytest.raises(ValueError, match="both"):
        SplitSettings(val_scenes=["1"], test_scenes=["1"])
    with pytest.raises(ValueError, match="must be empty"):
        SplitSettings(val_scenes=["1"], holdout=False)
