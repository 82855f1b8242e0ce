"""Tiny valid shards and the room that they show, built in milliseconds."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh, ObjectBox, Snippet, turned_lens
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.tar import write_members
from pipeline.cache.sources.atek.writer import snippet_members
from pipeline.cache.sources.base import mesh_name
from pipeline.models.compute.streams import random_stream
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import invert, look, rigid, transform
from pipeline.models.simulator.aria import DEVICE_FROM_RGB, RGB_LENS

ROOM = np.array([[-1.0, -7.0, 0.0], [5.0, -2.0, 2.8]])
TABLE = np.array([[3.4, -3.4, 0.0], [4.6, -2.6, 0.75]])
CABINET = np.array([[3.9, -6.8, 0.0], [4.5, -5.6, 1.8]])


def room_mesh(cells=4):
    """A closed room with a table and a cabinet; each side of each box is `cells` x `cells` quads."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, cells + 1)] * 2, indexing="ij"), axis=-1).reshape(-1, 2)
    a = np.arange(len(grid)).reshape(cells + 1, -1)[:-1, :-1].ravel()
    quads = np.r_[np.c_[a, a + cells + 1, a + cells + 2], np.c_[a, a + cells + 2, a + 1]]
    sides = [
        low + (high - low) * np.insert(grid, axis, end, axis=1)
        for low, high in (ROOM, TABLE, CABINET)
        for axis in range(3)
        for end in (0, 1)
    ]
    faces = np.concatenate([quads + number * len(grid) for number in range(len(sides))])
    return Mesh(np.concatenate(sides).astype(np.float32), faces.astype(np.int32))


def upright_lens(lens):
    return camera_from_array(turned_lens(lens.to_array(), clockwise=True))


def make_snippet(scene="1", number=0, *, frames=4, points=150, side=240):
    """Snippet `number` of a walk that depends on the scene's name. Neighbours share half their frames."""
    rng = random_stream(0, scene)
    start, yaw = rng.uniform([0.5, -5.0, 1.4], [2.0, -4.0, 1.7]), rng.uniform(-np.pi, np.pi)
    frame_ids = number * max(frames // 2, 1) + np.arange(frames)
    positions = start + 0.5 * np.c_[np.sin(0.2 * frame_ids), np.cos(0.13 * frame_ids), 0 * frame_ids]
    cameras = look(positions, yaw + 0.15 * frame_ids, -0.3)

    mesh = room_mesh(1)
    corners = mesh.vertices[mesh.faces[rng.integers(len(mesh.faces), size=20 * points)]]
    surface = np.einsum("pk,pkd->pd", rng.dirichlet([1, 1, 1], len(corners)), corners)
    surface = (surface + rng.normal(0, 0.003, surface.shape)).astype(np.float32)
    inv_dist_std = np.sort(rng.uniform(1e-4, 1e-2, len(surface))).astype(np.float32)
    seen = [
        np.flatnonzero(local[:, 2] > 0.6 * np.linalg.norm(local, axis=1))[:points]
        for local in transform(invert(cameras), surface)
    ]

    lens = RGB_LENS.scaled(side / RGB_LENS.width)
    return Snippet(
        key=layout.snippet_key(scene, number),
        scene=scene,
        frame_ids=frame_ids,
        camera=upright_lens(lens).to_array(),
        world_from_camera=cameras,
        on_their_side=True,
        points=surface[np.concatenate(seen)],
        point_lengths=np.array([len(rows) for rows in seen]),
        inv_dist_std=inv_dist_std[np.concatenate(seen)],
        bounds=ROOM,
        jpegs=tuple(_jpeg(scene, int(frame), side) for frame in frame_ids),
        boxes=tuple(
            ObjectBox(instance, name, rigid(np.eye(3), box.mean(axis=0)), box[1] - box[0])
            for instance, name, box in ((11, "table", TABLE), (12, "cabinet", CABINET))
        ),
    )


def members_of(*snippets):
    """Every member's bytes by name, to be changed and given to `write_tar`."""
    return {
        name: content for snippet in snippets for name, content in snippet_members(snippet, DEVICE_FROM_RGB).items()
    }


def write_tar(path, members):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        write_members(stream, members.items())
    return path


def write_scene(root, scene="1", *, shards=1, snippets=2, mesh=True, **snippet_options):
    """`root/scene/shards-NNNN.tar` with `snippets` in each, and the mesh beside them. Returns the shards' paths."""
    folder, paths = Path(root) / scene, []
    for shard in range(shards):
        made = [make_snippet(scene, shard * snippets + number, **snippet_options) for number in range(snippets)]
        paths.append(write_tar(folder / layout.shard_name(shard), members_of(*made)))
    if mesh:
        (folder / mesh_name(scene)).write_bytes(encode_ply(room_mesh()))
    return paths


@cache
def _jpeg(scene, frame, side):
    tiles = random_stream(0, scene, frame).integers(256, size=(6, 6, 3), dtype=np.uint8)
    stream = io.BytesIO()
    Image.fromarray(tiles).resize((side, side), Image.Resampling.NEAREST).save(stream, "JPEG")
    return stream.getvalue()
