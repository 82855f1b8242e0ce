"""Simulates one scene and writes it as ATEK shards with the mesh beside them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pipeline.cache import files
from pipeline.cache.meshes.loading import load_mesh
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, Mesh, ObjectBox, Snippet, turned_lens
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.writer import Stream, snippet_members, write_members
from pipeline.cache.sources.base import mesh_name
from pipeline.models.compute.streams import random_stream
from pipeline.models.geometry.checks import without_unused
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.simulator.flats import random_flat
from pipeline.models.simulator.recording import CAMERAS, Recording, record
from pipeline.models.simulator.scenes import Scene, dress_mesh, floor_heights, random_palette
from pipeline.models.simulator.walks import Ground, random_walk, survey, survey_indoors
from pipeline.stages.observe.reading import MAX_REACH, naming
from pipeline.stages.synth.folder import finish_scene, scene_id, shard_ranges
from pipeline.stages.synth.settings import SynthSettings
from pipeline.stages.wording import left_out_note


def synth_scene(out: str, settings: SynthSettings, number: int, threads: int | None = None) -> str:
    """Write scene `number` under `out` and return its id. The bytes depend only on the settings and the number."""
    name = scene_id(settings, number)
    scene, recording = simulate(settings, number, threads)
    folder = files.join(out, name)
    files.write_bytes(files.join(folder, mesh_name(name)), encode_ply(Mesh(scene.vertices, scene.faces)), replace=False)
    snippets = _snippets(name, scene, recording)
    for shard, numbers in enumerate(shard_ranges(settings)):
        with files.writing(files.join(folder, layout.shard_name(shard)), replace=False) as stream:
            write_members(stream, (member for _ in numbers for member in next(snippets).items()))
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
    vertices, faces = without_unused(mesh.vertices, mesh.faces)  # They would count in the building's size.
    if np.abs(vertices).max() > MAX_REACH / 2:
        shift = -np.append(np.median(vertices[:, :2], axis=0), vertices[:, 2].min()).round().astype(np.float64)
        vertices = vertices + shift
        metres = ", ".join(str(int(step)) for step in shift)
        notes.append(
            f"{url} lies too far out for a shard's float32 points, so the scenes have it moved by ({metres}) m."
        )
    with naming(url):
        floors, index = floor_heights(vertices, faces), MeshIndex(vertices, faces, 1)
        if (ground := survey_indoors(index, floors)) is None:
            ground = survey(index, floors[0])
            notes.append(f"{url} has no room to walk with walls round it at eye height, so the walks are in the open.")
    scene = dress_mesh(random_stream(settings.seed, "synth", "parts"), vertices, faces, ground.floor)
    return scene, index, ground, notes


def _snippets(name: str, scene: Scene, recording: Recording) -> Iterator[dict[str, bytes]]:
    """Each one's tar members."""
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
        rgb, left, right = (
            Stream(lens.to_array(), mount, jpegs[frames])
            for (lens, mount), jpegs in zip(CAMERAS, recording.jpegs, strict=True)
        )
        snippet = Snippet(
            key=layout.snippet_key(name, number),
            scene=name,
            frame_ids=np.arange(frames.start, frames.stop),
            camera=turned_lens(rgb.sensor, clockwise=True),
            world_from_camera=recording.world_from_device[frames] @ rgb.device_from_sensor @ SENSOR_FROM_UPRIGHT,
            points=points.take(rows, axis=0),
            point_lengths=np.array([len(some) for some in observed[frames]]),
            inv_dist_std=inv_dist_std[rows],
            bounds=bounds,
            jpegs=tuple(rgb.jpegs),
            on_their_side=True,
            boxes=tuple(boxes[index] for index in shown),
        )
        slam = {layout.SLAM_LEFT: left, layout.SLAM_RIGHT: right}
        yield snippet_members(snippet, rgb.device_from_sensor, slam, seen[:, shown])
