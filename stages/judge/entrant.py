"""What `evaluate` asks of whatever it judges, and a user's own scorer as one such."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeline.cache import schema
from pipeline.cache.store.reader import Cache
from pipeline.models.learning.gains import Metric
from pipeline.models.learning.pose_baseline import PoseBaseline
from pipeline.models.learning.splits import SplitRule
from pipeline.stages.binner.stored import stored_metric, stored_split
from pipeline.stages.feedback import Feedback
from pipeline.stages.predict.own_code import OwnScorer


class Met(NamedTuple):
    """The judged scenes in buildings that it trained in, and validated in; and how its labels were made otherwise."""

    training_scenes: list[str]
    validation_scenes: list[str]
    label_changes: list[str]


class Entrant:
    """Without a `pose_baseline` of its own, one is fitted on the cache's training scenes."""

    cache: Cache
    name: str
    rule: SplitRule
    metric: Metric
    pose_baseline: PoseBaseline | None = None

    def usable_keys(self, feedback: Feedback) -> list[str]:
        return self.cache.keys_with("rri")

    def scores(self, keys: list[str]) -> Iterator[np.ndarray]:
        """(N,) for each key."""
        raise NotImplementedError

    def met(self, scenes: set[str], feedback: Feedback) -> Met:
        raise NotImplementedError

    def own_figures(self) -> dict[str, Any]:
        return {}


class OwnEntrant(Entrant):
    """It is taken to have trained on the cache's own split, as `ViewDataset` gives it."""

    def __init__(self, cache: Cache, scorer: OwnScorer, metric: Metric | None) -> None:
        self.cache, self._scorer, self.name = cache, scorer, scorer.name
        self.rule, self.metric = stored_split(cache), metric or stored_metric(cache)

    def scores(self, keys: list[str]) -> Iterator[np.ndarray]:
        inputs = schema.names(role="input")
        for key in keys:
            sample = self.cache[key]
            yield self._scorer(sample.__getitem__, inputs.intersection(sample), f"snippet {key}")

    def met(self, scenes: set[str], feedback: Feedback) -> Met:
        buildings, marks = self.cache.buildings(), self.cache.marks()

        def sharing_with(split: str) -> set[str]:
            own = [scene for scene, building in buildings.items() if self.rule.of(scene, building) == split]
            known = {*own, *(mark for scene in own for mark in marks.get(scene, ()))}
            return {scene for scene in scenes if not known.isdisjoint([scene, *marks.get(scene, ())])}

        trained = sharing_with("train")
        return Met(sorted(trained), sorted(sharing_with("val") - trained), [])


class Rematch(Entrant):
    """The scores that another entrant has given, to be judged by another `metric`."""

    def __init__(self, first: Entrant, scores: Mapping[str, np.ndarray], metric: Metric) -> None:
        self.cache, self.name, self.rule, self.metric = first.cache, first.name, first.rule, metric
        self._first, self._scores = first, scores

    def usable_keys(self, feedback: Feedback) -> list[str]:
        return list(self._scores)

    def scores(self, keys: list[str]) -> Iterator[np.ndarray]:
        return (np.nan_to_num(self._scores[key]) for key in keys)

    def met(self, scenes: set[str], feedback: Feedback) -> Met:
        return self._first.met(scenes, feedback)
