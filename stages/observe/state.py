"""All that is known without the mesh. `label`, `predict` and `plan` observe, and propose views, through it."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.cache.records import Sample
from pipeline.models.candidates.pruning import Obstacles, snippet_box
from pipeline.models.candidates.sampling import Candidates, propose_views
from pipeline.models.candidates.sight import FloorInSight, KnownPoints
from pipeline.models.compute.streams import random_stream
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.clouds import merge_points
from pipeline.models.volumes.evidence import Evidence
from pipeline.models.volumes.grid import DESKTOP_SIDE
from pipeline.stages.observe.evidence import snippet_evidence
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.target import Target, find_target


class State:
    """A snippet, its history, and the views that were taken since. A state never changes; steps give new ones.

    `sample` has its arrays as a cache holds them. `points` (P, 3) are all points so far, of which `sample` may have
    fewer. `taken` has each view's pose and kept points. `network` is what EVL's network made of the snippet.
    """

    def __init__(self, start: Start, settings: LabelSettings, network: Sample | None = None) -> None:
        snippet, trajectory = start.snippet, start.snippet.world_from_camera
        cloud = start.cloud or merge_points(snippet.points, snippet.inv_dist_std)
        if not len(cloud.points):
            raise InputError("it has no semidense points")
        if not -len(trajectory) <= settings.reference_frame < len(trajectory):
            raise InputError(f"reference_frame is {settings.reference_frame}, but it has {len(trajectory)} frames")
        lens = camera_from_array(snippet.camera).scaled(settings.camera.scale)
        self.camera = lens if settings.camera.model == "fisheye" else lens.pinhole()
        self.snippet, self.settings, self.network, self.points = snippet, settings, network, cloud.points
        self.taken: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
        self.sample: Sample = vars(cloud) | {
            "trajectory": trajectory,
            "world_from_reference": trajectory[settings.reference_frame],
            "camera": self.camera.to_array(),
            "views_so_far": np.array(start.views_so_far, np.int32),
        }
        if snippet.capture_from_world is not None:
            self.sample["capture_from_world"] = snippet.capture_from_world

    @property
    def world_from_reference(self) -> np.ndarray:
        """(4, 4): where the camera is now."""
        return self.sample["world_from_reference"]

    @cached_property
    def target(self) -> Target:
        position = self.snippet.world_from_camera[self.settings.reference_frame, :3, 3]
        return find_target(self.snippet, self.settings.target, position)

    def stream(self, *purpose: str) -> np.random.Generator:
        """The same for all states that have taken as many views since the same snippet."""
        step = [len(self.taken)] if self.taken else []
        return random_stream(self.settings.seed, self.snippet.scene, self.snippet.key, *step, *purpose)

    def propose(self, obstacles: Obstacles | None = None, all_round: bool = False) -> Candidates:
        """Views around the reference that keep clear of `obstacles`, or else of all that may be a wall.

        With `all_round` they stand on every side, and between the heights at which the camera was mostly held.
        """
        snippet, law, reference = self.snippet, self.settings.candidates, self.world_from_reference
        heights = None
        if all_round:
            law = law.model_copy(update={"mixture": tuple(part.all_round() for part in law.components)})
            heights = np.quantile(snippet.world_from_camera[:, 2, 3], [0.1, 0.9])
        if obstacles is None:
            frames = np.split(snippet.points, np.cumsum(snippet.point_lengths)[:-1])
            floor = FloorInSight(snippet.world_from_camera[:, :3, 3], frames)
            reach = max(part.max_radius for part in law.components) + law.min_mesh_distance + law.path_clearance
            within_reach = (np.abs(self.points[:, :2] - reference[:2, 3]) <= reach).all(axis=1)
            obstacles = KnownPoints(self.points[within_reach], floor, law.min_mesh_distance)
        box = snippet.bounds if snippet.is_captured else snippet_box(self.points, snippet.bounds)
        rng, target = self.stream(), self.target.point
        return propose_views(law, reference, rng, index=obstacles, box=box, target=target, heights=heights)

    def volumes(self, with_network: bool, side: int = DESKTOP_SIDE) -> Sample:
        """All evidence so far, on a grid of `side` cells each way at the present pose.

        The network's volumes need images, which new views lack; so with them the grid stays where the snippet put it.
        """
        network = self.network if with_network else None
        if network:
            evidence = Evidence.from_arrays(network)
        else:
            evidence = snippet_evidence(self.snippet, side, self.world_from_reference if self.taken else None)
        for pose, points in self.taken:
            evidence.add_view(pose, self.camera, points)
        return (network or {}) | evidence.arrays()

    def add_view(self, world_from_camera: np.ndarray, seen: np.ndarray, most_kept: int) -> Self:
        """The state after moving to a pose (4, 4) and seeing the world points (M, 3), of which `sample` keeps some."""
        seen = seen.astype(np.float32)
        kept = seen[np.sort(self.stream("thin").permutation(len(seen))[:most_kept])]
        added: Sample = {
            "points": kept,
            "obs_count": np.ones(len(kept), np.int32),
            "inv_dist_std": np.zeros(len(kept), np.float32),
            "trajectory": world_from_camera[None],
        }
        after = self.moved_to(world_from_camera)
        after.sample |= {name: np.concatenate([self.sample[name], rows]) for name, rows in added.items()}
        after.sample["views_so_far"] = np.array(self.sample["views_so_far"] + 1, np.int32)
        after.points = np.concatenate([self.points, seen])
        after.taken = (*self.taken, (world_from_camera, kept))
        return after

    def moved_to(self, world_from_reference: np.ndarray) -> Self:
        moved = copy(self)
        moved.sample = self.sample | {"world_from_reference": world_from_reference}
        return moved
