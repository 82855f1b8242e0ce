"""Simulates one scene and writes it as ATEK shards with the mesh beside them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from cache import atek_layout as layout
from cache import files
from cache.atek_writer import Extras, snippet_members, write_members
from cache.errors import DataError
from cache.meshes import encode_ply, load_mesh
from cache.records import Calibration, Mesh, ObjectBox, Snippet
from models.errors import InputError
from models.oracle.index import MeshIndex
from models.simulator.flats import random_flat
from models.simulator.recording import CAMERAS, Recording, record
from models.simulator.scenes import Scene, dress_mesh, random_palette
from models.simulator.walks import Ground, random_walk, survey
from models.streams import random_stream
from stages.synth_folder import finish_scene, scene_id, shard_ranges
from stages.synth_settings import SynthSettings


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
        scene, index, ground = _surveyed(random_flat(stream("flat"), settings.edge_length), threads)
    frames = (settings.snippets - 1) * layout.SNIPPET_STRIDE + layout.SNIPPET_FRAMES
    walk = random_walk(stream("walk"), ground, index, frames)
    return scene, record(stream("points"), scene, index, walk, settings.points_per_frame)


def users_scene(settings: SynthSettings, threads: int | None = None) -> tuple[Scene, MeshIndex, Ground]:
    """The user's mesh, split into parts and surveyed once for all the walks that this process takes through it."""
    assert settings.mesh
    scene, index, ground = _users_scene(settings, files.stat(settings.mesh))
    index.threads = threads
    return scene, index, ground


@lru_cache(maxsize=1)
def _users_scene(settings: SynthSettings, _stamp: object) -> tuple[Scene, MeshIndex, Ground]:
    mesh = load_mesh(str(settings.mesh), up=settings.mesh_up, scale=settings.mesh_scale)
    try:
        return _surveyed(dress_mesh(random_stream(settings.seed, "synth", "parts"), mesh.vertices, mesh.faces), 1)
    except InputError as error:
        raise DataError(f"{settings.mesh}: {error}") from None


def _surveyed(scene: Scene, threads: int | None) -> tuple[Scene, MeshIndex, Ground]:
    index = MeshIndex(scene.vertices, scene.faces, threads)
    return scene, index, survey(index, scene.floor)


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
