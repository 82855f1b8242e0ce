"""Simulates one scene and writes it as ATEK shards with the mesh beside them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipeline.cache import files
from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, Mesh, ObjectBox, Snippet, turned_lens
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.tar import write_members
from pipeline.cache.sources.atek.writer import Stream, snippet_members
from pipeline.cache.sources.base import mesh_name
from pipeline.models.compute.streams import random_stream
from pipeline.models.errors import InputError
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.dressing import random_palette
from pipeline.models.simulator.ground import Ground, survey
from pipeline.models.simulator.interiors.buildings import random_building
from pipeline.models.simulator.interiors.flats import random_flat
from pipeline.models.simulator.recording import CAMERAS, Recording, record, record_depth
from pipeline.models.simulator.scenes import Scene
from pipeline.models.simulator.storeys import ground_of_walk
from pipeline.models.simulator.walks import random_walk
from pipeline.stages.synth.buildings import Building, note_building
from pipeline.stages.synth.folder import Walk, claim_folder, finish_scene, shard_ranges
from pipeline.stages.synth.settings import SynthSettings
from pipeline.stages.synth.site import site_of


def synth_scene(out: str, settings: SynthSettings, walk: Walk, threads: int | None = None) -> list[str]:
    """Write one scene under `out`, and return the notes on its mesh. The bytes depend only on settings and `walk`."""
    name, building = walk.scene_id(settings), walk.building
    scene, recording = simulate(settings, walk, threads)
    claim_folder(out, settings)  # Only now, since a mesh that cannot be walked must claim nothing.
    if building:
        note_building(out, building)
    folder = files.join(out, name)
    files.write_bytes(files.join(folder, mesh_name(name)), encode_ply(Mesh(scene.vertices, scene.faces)), replace=False)
    snippets = _snippets(name, building, scene, recording)
    for shard, numbers in enumerate(shard_ranges(settings)):
        with files.writing(files.join(folder, layout.shard_name(shard)), replace=False) as stream:
            write_members(stream, (member for _ in numbers for member in next(snippets).items()))
    finish_scene(out, settings, walk)
    return site_of(building, settings.seed, threads).notes if building else []


def simulate(settings: SynthSettings, walk: Walk, threads: int | None = None) -> tuple[Scene, Recording]:
    def stream(purpose: str) -> np.random.Generator:
        place = [walk.building.id] if walk.building else []
        return random_stream(settings.seed, "synth", *place, purpose, walk.number)

    if walk.building:
        site = site_of(walk.building, settings.seed, threads)
        scene, index = replace(site.scene, materials=random_palette(stream("paint"))), site.index
        ground = ground_of_walk(site.grounds, walk.number)
    else:
        scene, index, ground = _simulated_place(stream(settings.style.removesuffix("s")), settings, threads)
    frames = (settings.snippets - 1) * layout.SNIPPET_STRIDE + layout.SNIPPET_FRAMES
    poses = random_walk(stream("walk"), ground, index, frames)
    recorder = record_depth if settings.sensor == "depth" else record
    return scene, recorder(stream("points"), scene, index, poses, settings.points_per_frame)


def _simulated_place(
    rng: np.random.Generator, settings: SynthSettings, threads: int | None
) -> tuple[Scene, MeshIndex, Ground]:
    """A tiny room may be too full to walk in; then another is drawn."""
    while True:
        scene = (random_flat if settings.style == "flats" else random_building)(rng, settings.edge_length)
        index = MeshIndex(scene.vertices, scene.faces, threads)
        with suppress(InputError):
            return scene, index, survey(index, scene.floor)


def _snippets(name: str, building: Building | None, scene: Scene, recording: Recording) -> Iterator[dict[str, bytes]]:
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
            building=building.name if building else "",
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
        yield snippet_members(snippet, rgb.device_from_sensor, slam if rgb.jpegs else {}, seen[:, shown])
