"""All that is known without the mesh. `label`, `predict` and `plan` observe, and propose views, through it."""

from copy import deepcopy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pipeline.cache.records import Sample, Snippet
from pipeline.models.candidates.pruning import Obstacles, box_of, snippet_box
from pipeline.models.candidates.sampling import Candidates, propose_views
from pipeline.models.candidates.settings import CandidateSettings
from pipeline.models.candidates.sight import FloorInSight, KnownSpace
from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.compute.streams import random_stream
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, camera_from_array
from pipeline.models.geometry.clouds import Cloud, merge_points
from pipeline.models.mapping.leads import Leads
from pipeline.models.mapping.samples import Known
from pipeline.models.mapping.voxels import VoxelMap
from pipeline.models.volumes.evidence import Evidence
from pipeline.models.volumes.grid import DESKTOP_SIDE
from pipeline.stages.observe.evidence import snippet_evidence
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.settings import CameraSettings, LabelSettings
from pipeline.stages.observe.target import Target, find_target

MOST_POINTS = 100_000
"""Once views have added more to a sample, all its points are thinned alike, so that late steps cost no more."""
_EVIDENCE_VIEWS = 20
_CLEAR_MARGIN = 0.08


class View(NamedTuple):
    """One that was taken: its pose (4, 4), those of its points (Q, 3) that the sample got, and whether it had depth."""

    world_from_camera: np.ndarray
    points: np.ndarray
    had_depth: bool


class State:
    """A snippet, its history, and the views that were `taken` since. A copy goes on by itself.

    `sample` has its arrays as a cache holds them; steps replace them and never change one. `network` is what EVL's
    network made of the snippet.
    """

    def __init__(self, start: Start, settings: LabelSettings, network: Sample | None = None) -> None:
        snippet, trajectory = start.snippet, start.snippet.world_from_camera
        cloud = start.cloud or merge_points(snippet.points, snippet.inv_dist_std)
        if not len(cloud.points) and start.views_so_far:
            raise InputError("it has no semidense points")
        if not -len(trajectory) <= settings.reference_frame < len(trajectory):
            raise InputError(f"reference_frame is {settings.reference_frame}, but it has {len(trajectory)} frames")
        lens = camera_from_array(snippet.camera).scaled(settings.camera.scale)
        self.camera = lens if settings.camera.model == "fisheye" else lens.pinhole()
        self.snippet, self.settings, self.network = snippet, settings, network
        self.taken: tuple[View, ...] = ()
        self.latest_depth, self.leads = snippet.depth, Leads()
        self._box = box_of(cloud.points if len(cloud.points) else trajectory[:, :3, 3])
        self._most_points, self._share_kept = max(len(cloud.points), MOST_POINTS), 1.0
        self._voxels: VoxelMap | None = None
        self._others = start.cloud.points if start.cloud else None
        self._unmapped: tuple[tuple[View, np.ndarray], ...] = ()
        self.sample: Sample = vars(cloud) | {
            "trajectory": trajectory,
            "world_from_reference": trajectory[settings.reference_frame],
            "camera": self.camera.to_array(),
            "views_so_far": np.array(start.views_so_far, np.int32),
        }
        if snippet.capture_from_world is not None:
            self.sample["capture_from_world"] = snippet.capture_from_world

    @classmethod
    def blank(cls, camera: Camera, world_from_camera: np.ndarray) -> Self:
        """Of a camera that stands at this pose (4, 4), and has seen nothing."""
        frames = np.zeros(1, np.int64), camera.to_array(), world_from_camera[None]
        points = np.empty((0, 3), np.float32), np.zeros(1, np.int64), np.empty(0, np.float32)
        as_it_is = LabelSettings(camera=CameraSettings(model="fisheye", scale=1))
        return cls(Start(Snippet("", "", *frames, *points, capture_from_world=np.eye(4)), views_so_far=0), as_it_is)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _voxels=deepcopy(self._voxels), leads=deepcopy(self.leads))
        return twin

    @property
    def points(self) -> np.ndarray:
        return self.sample["points"]

    @property
    def world_from_reference(self) -> np.ndarray:
        """(4, 4): where the camera is now."""
        return self.sample["world_from_reference"]

    @cached_property
    def target(self) -> Target:
        position = self.snippet.world_from_camera[self.settings.reference_frame, :3, 3]
        return find_target(self.snippet, self.settings.target, position)

    def inputs(self, with_map: bool = False) -> Sample:
        """The `sample` with its target's box, and perhaps its map: only depth maps show more than the points tell."""
        region, has_depth = self.target.region, self.taken or self.snippet.depth is not None
        target = {"world_from_target": region.world_from_box, "target_size": region.size} if region else {}
        return self.sample | target | (Known.of(self.voxels).arrays() if with_map and has_depth else {})

    def stream(self, *purpose: str) -> np.random.Generator:
        """The same for all states that have taken as many views since the same snippet."""
        step = [len(self.taken)] if self.taken else []
        return random_stream(self.settings.seed, self.snippet.scene, self.snippet.key, *step, *purpose)

    @property
    def box(self) -> np.ndarray | None:
        """(2, 3): where candidates may stand."""
        return self.snippet.bounds if self.snippet.is_captured else snippet_box(self._box, self.snippet.bounds)

    @property
    def voxels(self) -> VoxelMap:
        """The map of all that was seen. It is brought up to date only when it is asked for."""
        if self._voxels is None:
            self._voxels = self._first_map()
        for view, measured in self._unmapped:
            if view.had_depth:
                self._voxels.add_view(view.world_from_camera, self.camera, measured)
            else:
                self._voxels.add_points(measured, view.world_from_camera[:3, 3])
        self._unmapped = ()
        self._voxels.stand_at(self.world_from_reference)
        return self._voxels

    def _first_map(self) -> VoxelMap:
        snippet, voxels = self.snippet, VoxelMap(self.snippet.world_from_camera[-1])
        if snippet.depth is not None:
            voxels.add_view(snippet.world_from_camera[-1], self.camera, snippet.depth)
            return voxels
        firsts = group_equal_rows(np.asarray(snippet.points, np.float32))[0]
        frames = np.searchsorted(np.cumsum(snippet.point_lengths), firsts, side="right")
        voxels.add_points(snippet.points[firsts], snippet.world_from_camera[frames, :3, 3])
        if self._others is not None:
            voxels.add_points(self._others)
        return voxels

    @cached_property
    def _floor_in_sight(self) -> FloorInSight:
        frames = np.split(self.snippet.points, np.cumsum(self.snippet.point_lengths)[:-1])
        sparse = [view for view in self.taken if not view.had_depth]
        eyes = [*self.snippet.world_from_camera[:, :3, 3], *(view.world_from_camera[:3, 3] for view in sparse)]
        return FloorInSight(np.array(eyes), frames + [view.points for view in sparse])

    def is_free(self, places: np.ndarray, or_walked: bool = True) -> np.ndarray:
        """(N,) for `places` (N, 3): where depth rays passed, where cameras without depth saw past, or walked."""
        free = self.voxels.is_clear(places, _CLEAR_MARGIN)
        if or_walked:
            free |= np.abs(places - self.world_from_reference[:3, 3]).max(axis=1) < 2 * _CLEAR_MARGIN
        began_with_points = self.snippet.depth is None and len(self.snippet.points)
        if began_with_points or not all(view.had_depth for view in self.taken):
            margin = self.settings.candidates.min_mesh_distance
            free[~free] = self._floor_in_sight.holds(places[~free], margin, or_walked)
        return free

    def known_space(self) -> KnownSpace:
        return KnownSpace(self.voxels.distance, self.is_free)

    def propose(
        self,
        obstacles: Obstacles,
        box: np.ndarray | None,
        law: CandidateSettings | None = None,
        heights: np.ndarray | None = None,
    ) -> Candidates:
        """Views around the reference, by the settings' law or another. With `heights` (2,), between those."""
        law, rng, target = law or self.settings.candidates, self.stream(), self.target.point
        return propose_views(
            law, self.world_from_reference, rng, index=obstacles, box=box, target=target, heights=heights
        )

    def volumes(self, with_network: bool, side: int = DESKTOP_SIDE) -> Sample:
        """The evidence of the snippet and the nearest views, on a grid of `side` cells each way at the present pose.

        The network's volumes need images, which new views lack; so with them the grid stays where the snippet put it.
        """
        network = self.network if with_network else None
        if network:
            evidence = Evidence.from_arrays(network)
        else:
            evidence = snippet_evidence(self.snippet, side, self.world_from_reference if self.taken else None)
        gaps = [np.linalg.norm(view.world_from_camera[:3, 3] - evidence.world_from_voxel[:3, 3]) for view in self.taken]
        for number in np.sort(np.argsort(gaps, kind="stable")[:_EVIDENCE_VIEWS]):
            evidence.add_view(self.taken[number].world_from_camera, self.camera, self.taken[number].points)
        return (network or {}) | evidence.arrays()

    def add_view(
        self, world_from_camera: np.ndarray, depth: np.ndarray | None, seen: np.ndarray, most_kept: int
    ) -> None:
        """Move to a pose and take the world points `seen` (Q, 3), with or without depth; `sample` keeps some."""
        rng = self.stream("thin")
        kept = seen[np.sort(rng.permutation(len(seen))[:most_kept])].astype(np.float32)
        thinned = kept if self._share_kept == 1 else kept[rng.random(len(kept)) < self._share_kept]
        added = Cloud(thinned, np.ones(len(thinned), np.int32), np.zeros(len(thinned), np.float32))
        cloud = {name: np.concatenate([self.sample[name], rows]) for name, rows in vars(added).items()}
        if len(cloud["points"]) > self._most_points + most_kept:
            cloud, self._share_kept = {name: rows[::2].copy() for name, rows in cloud.items()}, self._share_kept / 2
        self.sample = (
            self.sample
            | cloud
            | {
                "trajectory": np.concatenate([self.sample["trajectory"], world_from_camera[None]]),
                "views_so_far": np.array(self.sample["views_so_far"] + 1, np.int32),
                "world_from_reference": world_from_camera,
            }
        )
        view, self.latest_depth = View(world_from_camera, kept, had_depth=depth is not None), depth
        self.taken, self._unmapped = (*self.taken, view), (*self._unmapped, (view, seen if depth is None else depth))
        if depth is None:
            vars(self).pop("_floor_in_sight", None)
        if len(seen):
            self._box = box_of(np.concatenate([self._box, box_of(seen)]))

    def keep_latest(self, count: int) -> None:
        """Map the views, and forget the poses of all but so many. So a state may go on for ever."""
        _ = self.voxels
        self.taken, self.sample = self.taken[-count:], self.sample | {"trajectory": self.sample["trajectory"][-count:]}

    def turn_to(self, world_from_reference: np.ndarray) -> None:
        self.sample = self.sample | {"world_from_reference": world_from_reference}
