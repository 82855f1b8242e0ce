import pytest

from pipeline.models.errors import InputError
from pipeline.models.learning.splits import SplitSettings, split_scenes


@pytest.mark.parametrize("pattern", ["{}", "{:06}", "house-{}", "büro {}"])
@pytest.mark.parametrize("first", [0, 1, 7, 98, 900001])
def test_any_six_consecutive_scenes_fill_every_split(pattern, first):
    groups = split_scenes((pattern.format(first + n) for n in range(6)), SplitSettings())
    assert [len(groups[split]) for split in ("train", "val", "test")] == [4, 1, 1]


def test_a_scene_stays_in_its_split_when_others_are_added():
    names = [f"{n * 7919}" for n in range(30)] + [f"room{n}x" for n in range(30)]
    few, many = split_scenes(names[::2], SplitSettings()), split_scenes(names, SplitSettings())
    assert all(set(few[split]) < set(many[split]) for split in few)


def test_too_few_scenes_names_the_ways_out_and_they_work():
    with pytest.raises(InputError, match=r"too few scenes.*synth --scenes 6.*--val-scenes.*--no-holdout"):
        split_scenes(["0", "6"], SplitSettings())
    assert split_scenes(["0", "6"], SplitSettings(val_scenes=[6])) == {"train": ["0"], "val": ["6"], "test": []}
    assert split_scenes(["1"], SplitSettings(holdout=False))["train"] == ["1"]


def test_senseless_splits_are_refused():
    with pytest.raises(InputError, match="scene 9 is named"):
        split_scenes(["0", "6"], SplitSettings(val_scenes=["9"]))
    with pytest.raises(ValueError, match="both"):
        SplitSettings(val_scenes=["1"], test_scenes=["1"])
    with pytest.raises(ValueError, match="must be empty"):
        SplitSettings(val_scenes=["1"], holdout=False)
