"""Simulates one scene and writes it as ATEK shards with the mesh beside them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from cache import atek_layout as layout
from cache import files
from cache.atek_snippet import MAX_REACH
from cache.atek_writer import Extras, snippet_members, write_members
from cache.errors import DataError
from cache.meshes import encode_ply, load_mesh
from cache.records import Calibration, Mesh, ObjectBox, Snippet
from models.errors import InputError
from models.oracle.index import MeshIndex
from models.oracle.stray import separate_stray
from models.simulator.flats import random_flat
from models.simulator.recording import CAMERAS, Recording, record
from models.simulator.scenes import Scene, dress_mesh, floor_heights, random_palette
from models.simulator.walks import Ground, random_walk, survey, survey_indoors
from models.streams import random_stream
from stages.synth_folder import finish_scene, scene_id, shard_ranges
from stages.synth_settings import SynthSettings
from stages.wording import left_out_note


def synth_scene(out: str, settings: SynthSettings, number: int, threads: int | None = None) -> str:
    """Write scene `number` under `out` and return its id. The bytes depend only on the settings and the number."""
    name = scene_id(settings, number)
    scene, recording = simulate(settings, number, threads)
    folder = files.join(out, name)
    files.write_bytes(
        files.join(folder, layout.mesh_name(name)), encode_ply(Mesh(scene.vertices, scene.faces)), replace=False
    )
    snippets = _snippets(name, scene, recording)
    for shard, numbers in enumerate(shard_ranges(settings)):
        with files.writing(files.join(folder, layout.shard_name(shard)), replace=False) as stream:
            write_members(stream, (member for _ in numbers for member in snippet_members(*next(snippets)).items()))
    finish_scene(out, settings, number)
    return name


def simulate(settings: SynthSettings, number: int, threads: int | None = None) -> tuple[Scene, Recording]:
    def stream(purpose: str) -> np.random.Generator:
        return random_stream(settings.seed, "synth", purpose, number)

    if settings.mesh:
        scene, index, ground = users_scene(settings, threads)
        scene = replace(scene, materials=random_palette(stream("paint")))
    else:
        scene = random_flat(stream("flat"), settings.edge_length)
        index = MeshIndex(scene.vertices, scene.faces, threads)
        ground = survey(index, scene.floor)
    frames = (settings.snippets - 1) * layout.SNIPPET_STRIDE + layout.SNIPPET_FRAMES
    walk = random_walk(stream("walk"), ground, index, frames)
    return scene, record(stream("points"), scene, index, walk, settings.points_per_frame)


def users_scene(settings: SynthSettings, threads: int | None = None) -> tuple[Scene, MeshIndex, Ground]:
    """The user's mesh, split into parts and surveyed once for all the walks that this process takes through it."""
    scene, index, ground, _ = _users_scene(settings, files.stat(str(settings.mesh)))
    index.threads = threads
    return scene, index, ground


def check_mesh(settings: SynthSettings) -> list[str]:
    """Refuse a mesh that cannot be walked. Returns what the scenes' copies of it have changed, in words."""
    return _users_scene(settings, files.stat(str(settings.mesh)))[-1]


@lru_cache(maxsize=1)
def _users_scene(settings: SynthSettings, _stamp: object) -> tuple[Scene, MeshIndex, Ground, list[str]]:
    url, notes = str(settings.mesh), []
    mesh = load_mesh(url, up=settings.mesh_up, scale=settings.mesh_scale)
    if not settings.keep_stray and (building := separate_stray(mesh.vertices, mesh.faces)):
        mesh = Mesh(building.vertices, building.faces)
        notes.append(left_out_note(url, building.description))
    vertices, faces = _used(mesh)
    if np.abs(vertices).max() > MAX_REACH / 2:
        shift = -np.append(np.median(vertices[:, :2], axis=0), vertices[:, 2].min()).round().astype(np.float64)
        vertices = vertices + shift
        metres = ", ".join(str(int(step)) for step in shift)
        notes.append(
            f"{url} lies too far out for a shard's float32 points, so the scenes have it moved by ({metres}) m."
        )
    try:
        floors, index = floor_heights(vertices, faces), MeshIndex(vertices, faces, 1)
        if (ground := survey_indoors(index, floors)) is None:
            ground = survey(index, floors[0])
            notes.append(f"{url} has no room to walk with walls round it at eye height, so the walks are in the open.")
    except InputError as error:
        raise DataError(f"{url}: {error}") from None
    return (
        dress_mesh(random_stream(settings.seed, "synth", "parts"), vertices, faces, ground.floor),
        index,
        ground,
        notes,
    )


def _used(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Without the vertices that no face has, which would count in the building's size."""
    used, corners = np.unique(mesh.faces, return_inverse=True)
    return mesh.vertices[used], corners.reshape(-1, 3).astype(np.int32)


def _snippets(name: str, scene: Scene, recording: Recording) -> Iterator[tuple[Snippet, Extras]]:
    rgb, *slam = (
        Calibration(layout.FISHEYE624, lens.width, lens.height, np.array(lens.params), lens.valid_radius, mount)
        for lens, mount in CAMERAS
    )
    boxes = [ObjectBox(number, o.category, o.world_from_object, o.size) for number, o in enumerate(scene.objects, 1)]
    bounds = np.quantile(recording.points, [0.001, 0.999], axis=0) if len(recording.points) else None
    # ATEK gives a frame that saw nothing one row of NaN, which here is the last.
    points = np.concatenate([recording.points, np.full((1, 3), np.nan, np.float32)])
    inv_dist_std = np.append(recording.inv_dist_std, np.float32("nan"))
    observed = [rows if len(rows) else np.array([-1]) for rows in recording.observed]
    for number, first in enumerate(range(0, len(observed) - layout.SNIPPET_FRAMES + 1, layout.SNIPPET_STRIDE)):
        frames = slice(first, first + layout.SNIPPET_FRAMES)
        rows, seen = np.concatenate(observed[frames]), recording.objects_seen[frames]
        shown = np.flatnonzero(seen.any(axis=0))
        rgb_jpegs, *slam_jpegs = (tuple(stream[frames]) for stream in recording.jpegs)
        snippet = Snippet(
            key=layout.snippet_key(name, number),
            scene=name,
            frame_ids=np.arange(frames.start, frames.stop),
            rgb=rgb,
            world_from_device=recording.world_from_device[frames],
            points=points.take(rows, axis=0),
            point_lengths=np.array([len(some) for some in observed[frames]]),
            inv_dist_std=inv_dist_std[rows],
            bounds=bounds,
            jpegs=rgb_jpegs,
            boxes=tuple(boxes[index] for index in shown),
        )
        cameras = dict(zip((layout.SLAM_LEFT, layout.SLAM_RIGHT), zip(slam, slam_jpegs, strict=True), strict=True))
        yield snippet, Extras(cameras, seen[:, shown])
