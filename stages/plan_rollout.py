"""One reconstruction that grows view by view, and what a policy may know of it."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from cache.records import Sample, Snippet
from models.cameras import camera_from_array
from models.candidates.pruning import snippet_box
from models.candidates.sampling import Candidates, propose_views
from models.evl.evidence import Evidence, gather_evidence
from models.evl.grid import DESKTOP_SIDE
from models.oracle.oracle import Oracle, Scores
from models.poses import heading, look
from models.streams import random_stream
from stages.cache_evl_inputs import snippet_camera
from stages.label_inputs import find_target, observe
from stages.label_settings import LabelSettings


class Rollout:
    """Starts from a snippet, with the candidates that `label` gives it. The camera moves to each view that it takes.

    `network` is what `cache-evl` makes of the snippet with a checkpoint.
    """

    def __init__(
        self,
        snippet: Snippet,
        oracle: Oracle,
        settings: LabelSettings,
        points_per_view: int,
        network: Sample | None = None,
    ) -> None:
        self.snippet, self._index, self._settings = snippet, oracle.index, settings
        self._points_per_view, self._network = points_per_view, network
        self._known = observe(snippet, settings)
        self.camera = camera_from_array(self._known["camera"])
        self._target, region = find_target(snippet, settings.target, self._known["world_from_reference"][:3, 3])
        self.reconstruction = oracle.begin(self._known["points"], region)
        self.points = self._known["points"]
        self.taken: list[tuple[np.ndarray, np.ndarray]] = []
        """Each view's pose, and those of its points that heads get."""

    def __copy__(self) -> Self:
        """A copy goes its own way from here."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), reconstruction=copy(self.reconstruction), taken=list(self.taken))
        return twin

    def stream(self, *purpose: str) -> np.random.Generator:
        """The same for every policy at the same step."""
        step = [len(self.taken)] if self.taken else []
        return random_stream(self._settings.seed, self.snippet.scene, self.snippet.key, *step, *purpose)

    @cached_property
    def _proposal(self) -> tuple[np.ndarray, Candidates]:
        def around(reference: np.ndarray) -> tuple[np.ndarray, Candidates]:
            return reference, propose_views(
                law, reference, self.stream(), index=self._index, box=box, target=self._target
            )

        law, box = self._settings.candidates, snippet_box(self.points, self.snippet.bounds)
        reference, ahead = around(self._known["world_from_reference"])
        if not self.taken or 2 * len(ahead.draw) >= sum(part.count for part in law.components):
            return reference, ahead
        behind = around(look(reference[:3, 3], heading(reference) + np.pi))  # A dead end: turn round.
        return max((reference, ahead), behind, key=lambda proposal: len(proposal[1].draw))

    @property
    def candidates(self) -> Candidates:
        return self._proposal[1]

    @cached_property
    def scores(self) -> Scores:
        """The oracle's verdict on the candidates."""
        return self.reconstruction.score(self.candidates.world_from_camera, self.camera)

    def sample(self) -> Sample:
        """The present state as a cache holds a snippet, without labels or volumes."""
        return self._known | {
            "world_from_reference": self._proposal[0],
            "world_from_camera": self.candidates.world_from_camera,
        }

    def volumes(self, with_network: bool, side: int = DESKTOP_SIDE) -> Mapping[str, np.ndarray]:
        """All evidence so far, on a grid of `side` cells each way at the present pose.

        The network's volumes need images, which new views lack; so with them the grid stays where the snippet put it.
        """
        snippet, network = self.snippet, self._network if with_network else None
        if network:
            evidence = Evidence.from_arrays(network)
        else:
            frames = snippet.world_from_sensor, snippet_camera(snippet), snippet.points, snippet.point_lengths
            evidence = gather_evidence(*frames, side, anchor=self._proposal[0] if self.taken else None)
        for pose, points in self.taken:
            evidence.add_view(pose, self.camera, points)
        return (network or {}) | evidence.arrays()

    def take(self, candidate: int) -> None:
        pose = self.candidates.world_from_camera[candidate]
        seen = self.reconstruction.add_view(pose, self.camera).astype(np.float32)
        kept = seen[np.sort(self.stream("thin").permutation(len(seen))[: self._points_per_view])]
        added = {
            "points": kept,
            "obs_count": np.ones(len(kept)),
            "inv_dist_std": np.zeros(len(kept)),
            "trajectory": pose[None],
        }
        known = self._known
        self._known = known | {
            name: np.concatenate([known[name], rows.astype(known[name].dtype)]) for name, rows in added.items()
        }
        self._known |= {"world_from_reference": pose, "views_so_far": np.array(known["views_so_far"] + 1, np.int32)}
        self.points = np.concatenate([self.points, seen])
        self.taken.append((pose, kept))
        for stale in ("_proposal", "scores"):
            vars(self).pop(stale, None)
