"""What is shown of each snippet. Every part has a bound on its size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import Mesh
from pipeline.cache.schema import SCHEMA
from pipeline.cache.sources.registry import find_mesh
from pipeline.cache.store.reader import Cache
from pipeline.models.geometry.cameras import Camera, camera_from_array
from pipeline.models.geometry.poses import rigid
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.models.mesh.alignment import require_alignment, surest
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.stray import separate_stray
from pipeline.report.geometry import FloorPlan, cutaway, floor_plan, point_depths
from pipeline.stages.observe.reading import naming
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.surfaces import mesh_in_world

MAX_POINTS, MAX_VIEWS, DEPTH_SIDE, VOLUME_SIDE = 6000, 120, 120, 48
VOLUMES = [name for name, array in SCHEMA.items() if array.is_volume]


@dataclass(frozen=True)
class SnippetView:
    """Positions are in the world's axes, measured from the reference camera.

    The N views shown are the snippet's candidates `numbers`. `values` has their labels by metric, and their `scores`.
    `depth` (N, H, W) is of the mesh, or if `depth_of_points` of the points so far. `volumes` are [z, y, x].
    """

    key: str
    numbers: np.ndarray
    values: dict[str, np.ndarray]
    poses: np.ndarray
    camera: Camera
    trajectory: np.ndarray
    points: np.ndarray
    depth: np.ndarray
    depth_of_points: bool
    mesh: Mesh | None
    floor: FloorPlan | None
    volumes: dict[str, np.ndarray]

    def close_up(self, margin: float) -> np.ndarray:
        """(2, 2): the corners of a square about the candidates and the reference camera."""
        positions = np.r_[self.poses[:, :2, 3], [[0, 0]]]
        half = np.ptp(positions, axis=0).max() / 2 + margin
        return (positions.min(0) + positions.max(0)) / 2 + np.array([[-half], [half]])


def spread(count: int, limit: int) -> np.ndarray:
    """At most `limit` of `count` indices, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(np.intp)


def view_snippets(
    cache: Cache,
    keys: Sequence[str],
    scores: Mapping[str, np.ndarray],
    notes: list[str],
    meshes: str | None = None,
    metric: Metric = "rri",
) -> Iterator[SnippetView]:
    """The snippets, scene by scene, with their best and worst views by the `metric` among those shown.

    A mesh that cannot be had is left out, and `notes` gets the reason.
    """
    for scene, group in groupby(sorted(keys, key=lambda key: (cache.scene(key), key)), cache.scene):
        samples = {key: cache[key] for key in group}
        surface = None
        try:
            surface = _mesh_of(cache, next(iter(samples)), meshes)
        except DataError as error:
            notes.append(f"Scene {scene} is shown without its mesh: {error}")
        for key, sample in samples.items():
            values: dict[str, np.ndarray] = {name: sample[x.array] for name, x in GAINS.items() if x.array in sample}
            if metric not in values:
                raise DataError(f"{cache.url}: snippet {key} has no {GAINS[metric].array}; run label again to add it")
            yield view_sample(key, sample, values | ({"scores": scores[key]} if key in scores else {}), metric, surface)


def _mesh_of(cache: Cache, key: str, meshes: str | None) -> tuple[Mesh, MeshIndex]:
    """The file may have been replaced since it was labelled, so it must still fit the snippet's points."""
    settings, scene = LabelSettings.from_described(cache.settings("label") or {}), cache.scene(key)
    # A rollout's state names no mesh, but its scene's labelled snippets do.
    sources = (cache.sources(other) for other in chain([key], cache) if cache.scene(other) == scene)
    url = next((x["mesh"] for x in sources if "mesh" in x), None)
    if meshes:
        same_name = url and files.join(meshes, files.base_name(url))
        url = (
            same_name
            if same_name and files.exists(same_name)
            else find_mesh(scene, cache.sources(key)["shard"], meshes)
        )
    if not url:
        raise DataError("the cache does not say where it is; name its folder with --meshes")
    mesh = mesh_in_world(url, settings, cache[key].get("capture_from_world"))
    points = surest(cache[key]["points"], cache[key]["inv_dist_std"])
    with naming(url):
        index = MeshIndex(mesh.vertices, mesh.faces)
        if settings.check_alignment:
            require_alignment(index.distance, points)
        if not settings.keep_stray and (building := separate_stray(mesh.vertices, mesh.faces)):
            mesh, index = Mesh(building.vertices, building.faces), MeshIndex(building.vertices, building.faces)
    return mesh, index


def view_sample(
    key: str,
    sample: Mapping[str, np.ndarray],
    values: Mapping[str, np.ndarray],
    main: str,
    surface: tuple[Mesh, MeshIndex] | None = None,
    most_points: int | None = None,
) -> SnippetView:
    """Of the candidates for which `values[main]` is finite."""
    origin, numbers = sample["world_from_reference"][:3, 3], np.flatnonzero(np.isfinite(values[main]))
    notable = [np.nanargmin(values[main]), *map(np.nanargmax, values.values())]
    numbers = np.union1d(numbers[spread(len(numbers), MAX_VIEWS)], notable)
    poses, camera = sample["world_from_camera"][numbers], camera_from_array(sample["camera"])
    side = max(camera.width, camera.height)
    step = -(-side // DEPTH_SIDE)
    if "depth" in sample:
        depth = sample["depth"][numbers, ::step, ::step]
    elif surface:
        depth = surface[1].render(poses, camera.scaled(1 / step))[0]
    else:
        depth = point_depths(sample["points"], poses, camera.scaled(min(DEPTH_SIDE / 3 / side, 1)))
    volumes = {name: sample[name] for name in VOLUMES if name in sample}
    return SnippetView(
        key=key,
        numbers=numbers,
        values={name: own[numbers] for name, own in values.items()},
        poses=rigid(np.eye(3), -origin) @ poses,
        camera=camera,
        trajectory=sample["trajectory"][spread(len(sample["trajectory"]), 200), :3, 3] - origin,
        points=sample["points"][spread(len(sample["points"]), most_points or MAX_POINTS)] - origin,
        depth=depth,
        depth_of_points="depth" not in sample and not surface,
        mesh=cutaway(surface[0], origin) if surface else None,
        floor=floor_plan(*surface, origin) if surface else None,
        volumes={name: _pooled(volume) for name, volume in volumes.items()},
    )


def _pooled(volume: np.ndarray) -> np.ndarray:
    """The server model's finer grid, reduced by its maxima."""
    step = max(len(volume) // VOLUME_SIDE, 1)
    return volume.reshape((len(volume) // step, step) * 3).max((1, 3, 5)).astype(np.float32)
