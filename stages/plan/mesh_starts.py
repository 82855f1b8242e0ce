"""Starts for `plan --mesh` and `ViewEnv`: one depth view from a place where a person could stand."""

from functools import cached_property

import numpy as np

from pipeline.cache.meshes.names import building_of_mesh
from pipeline.cache.records import Snippet, snippet_digest
from pipeline.models.compute.streams import random_stream
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import look, rigid
from pipeline.models.oracle.oracle import Oracle
from pipeline.models.simulator.ground import Ground
from pipeline.models.simulator.storeys import ground_of_walk, survey_building
from pipeline.stages.observe.reading import naming
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.surfaces import oracle_for

CAMERA = Pinhole(240, 240, 102.0, 102.0, 119.5, 119.5)
"""99 degrees across. `camera.scale` makes it the candidates', as it does a snippet's."""
_EYE_HEIGHT, _STEEPEST, _FAR_OUT = 1.5, np.radians(20), 1000.0
_TRIES = 20
_SIZES = [(240, 240), (240, 240), (192, 192), (256, 192), (320, 240), (192, 256), (320, 180)]


def scene_of_start(building: str, number: int) -> str:
    return f"{building}_{number:03d}"


def _random_camera(rng: np.random.Generator, degrees: tuple[float, float]) -> Pinhole:
    width, height = _SIZES[rng.integers(len(_SIZES))]
    focal = max(width, height) / 2 / np.tan(np.radians(rng.uniform(*degrees)) / 2)
    return Pinhole(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


class MeshStarts:
    """A mesh far from its world's origin is moved there, as a capture is."""

    def __init__(self, url: str, settings: LabelSettings, device: str = "auto", threads: int | None = None) -> None:
        self.url, self.building, self._settings = url, building_of_mesh(url), settings
        self.oracle: Oracle = oracle_for(url, settings, device, threads)
        self.mesh_from_world = np.eye(4)
        if np.abs(origin := self.oracle.index.origin).max() > _FAR_OUT:
            self.mesh_from_world = rigid(np.eye(3), origin.round())
            self.oracle = oracle_for(url, settings, device, threads, self.mesh_from_world)

    @cached_property
    def _grounds(self) -> list[Ground]:
        with naming(self.url):
            return survey_building(self.oracle.index)[0]

    def snippet(self, number: int, lenses: tuple[float, float] | None = None) -> Snippet:
        """Each is a scene of its own. Successive ones take the storeys in turn.

        With `lenses`, its camera is drawn too, with a field of view between those degrees.
        """
        rng, ground = random_stream(self._settings.seed, "start", number), ground_of_walk(self._grounds, number)
        camera = (
            _random_camera(random_stream(self._settings.seed, "lens", self.building, number), lenses)
            if lenses
            else CAMERA
        )
        for _ in range(_TRIES):
            place = [*ground.places[rng.choice(ground.goals)], ground.floor + _EYE_HEIGHT]
            pose = look(place, rng.uniform(-np.pi, np.pi), rng.uniform(-_STEEPEST, _STEEPEST))
            depth, seen = self.oracle.see(pose, camera.scaled(self._settings.camera.scale))
            if 4 * len(seen) > depth.size:  # Not out of an open side.
                break
        name, points, lengths = scene_of_start(self.building, number), seen.astype(np.float32), np.array([len(seen)])
        return Snippet(
            key=name,
            scene=name,
            building=self.building,
            frame_ids=np.zeros(1, np.int64),
            camera=camera.to_array(),
            world_from_camera=pose[None],
            points=points,
            point_lengths=lengths,
            inv_dist_std=np.zeros(len(points), np.float32),
            bounds=self.oracle.index.bounds,
            digest=snippet_digest(pose, points, lengths),
            capture_from_world=self.mesh_from_world,
            depth=depth,
        )
