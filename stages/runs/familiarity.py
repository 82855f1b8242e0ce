"""Which scenes a run has met. Names prove nothing: one building may have many, and two buildings the same."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pipeline.stages.runs.checkpoints import RunRecord

Marks = Mapping[str, list[str]]
"""By scene, the digests of its mesh and of some snippets, as `Cache.marks` gives them."""


class Familiarity(NamedTuple):
    """The scenes in buildings that the run trained on, and those in buildings that it only validated on.

    `by_name` is set if some digests are unknown, so that names had to do.
    """

    trained: list[str]
    validated: list[str]
    by_name: bool


def familiarity(record: "RunRecord", scenes: Collection[str], marks: Marks, known: Marks) -> Familiarity:
    """`marks` are those of `scenes`, and `known` those of the run's own scenes."""

    def met(group: Collection[str]) -> set[str]:
        seen = {mark for scene in group for mark in known.get(scene, ())}
        same_name = {scene for scene in scenes if scene in group and not (scene in marks and scene in known)}
        return same_name | {scene for scene in scenes if not seen.isdisjoint(marks.get(scene, ()))}

    training = record.binner.provenance.scenes
    trained = met(training)
    by_name = not (known.keys() >= {*training, *record.val_scenes} and marks.keys() >= set(scenes))
    return Familiarity(sorted(trained), sorted(met(record.val_scenes) - trained), by_name)
