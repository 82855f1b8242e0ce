"""A user's mesh made ready for walks: cleaned, indexed, surveyed and dressed, once for all of them."""

from dataclasses import dataclass

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.records import Mesh
from pipeline.models.compute.streams import random_stream
from pipeline.models.geometry.checks import without_unused
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.simulator.dressing import dress_mesh
from pipeline.models.simulator.ground import Ground
from pipeline.models.simulator.scenes import Scene
from pipeline.models.simulator.storeys import survey_building
from pipeline.stages.observe.reading import MAX_REACH, naming
from pipeline.stages.synth.buildings import Building
from pipeline.stages.wording import left_out_note


@dataclass(frozen=True)
class Site:
    """The `notes` say in words what the scenes' copies of the mesh have changed, and what else a user should know."""

    scene: Scene
    index: MeshIndex
    grounds: list[Ground]
    notes: list[str]


_last: dict[tuple[Building, int], Site | str] = {}


def site_of(building: Building, seed: int, threads: int | None = None) -> Site:
    """Only the last one is kept, or else why it failed, so that its other walks fail at once."""
    key = building, seed
    if key not in _last:
        _last.clear()
        try:
            with naming(building.file.url):
                _last[key] = _prepare(building, seed, threads)
        except DataError as error:
            _last[key] = str(error)
    site = _last[key]
    if isinstance(site, str):
        raise DataError(site)
    site.index.threads = threads
    return site


def _prepare(building: Building, seed: int, threads: int | None) -> Site:
    url, reading, notes = building.file.url, building.reading, []
    mesh = load_mesh(url, up=reading.mesh_up, scale=reading.mesh_scale)
    if not reading.keep_stray and (kept := separate_stray(mesh.vertices, mesh.faces)):
        mesh = Mesh(kept.vertices, kept.faces)
        notes.append(left_out_note(url, kept.description))
    vertices, faces = without_unused(mesh.vertices, mesh.faces)  # They would count in the building's size.
    if np.abs(vertices).max() > MAX_REACH / 2:
        shift = -np.append(np.median(vertices[:, :2], axis=0), vertices[:, 2].min()).round().astype(np.float64)
        vertices = vertices + shift
        metres = ", ".join(str(int(step)) for step in shift)
        notes.append(
            f"{url} lies too far out for a shard's float32 points, so the scenes have it moved by ({metres}) m."
        )
    index = MeshIndex(vertices, faces, threads)
    grounds, is_indoors = survey_building(index)
    if not is_indoors:
        notes.append(f"{url} has no room to walk with walls round it at eye height, so the walks are in the open.")
    scene = dress_mesh(random_stream(seed, "synth", "parts"), vertices, index, [ground.floor for ground in grounds])
    return Site(scene, index, grounds, notes)
