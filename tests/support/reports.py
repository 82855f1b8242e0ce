"""Caches for reports, and what their pages hold."""

import base64
import json
import re
import zlib

import numpy as np

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh, UnitResult
from pipeline.cache.store.writer import write_samples
from tests.support.caches import pipeline
from tests.support.samples import make_sample
from tests.support.shards import ROOM, room_mesh

MARKUP = "<img src=x onerror=document.title=1><!--<script> $data é"


def write_cache(folder, scenes=6, each=2, **contents):
    """Every snippet stands in a room of its own scene, whose mesh is in `folder/meshes`."""
    result, room = UnitResult(), room_mesh()
    (folder / "meshes").mkdir(parents=True)
    for scene in range(scenes):
        sample = make_sample(scene, **contents)
        shift = sample["world_from_reference"][:3, 3] * [1, 1, 0] - ROOM.mean(0) * [1, 1, 0]
        mesh = Mesh(room.vertices + shift, room.faces)
        (folder / "meshes" / f"scene_ply_{scene}.ply").write_bytes(encode_ply(mesh))
        for n in range(each):
            own = {"points": mesh.vertices[n::2].astype(np.float32), "rri": np.roll(sample["rri"], n)}
            own |= {name: sample[name][: len(own["points"])] for name in ("obs_count", "inv_dist_std")}
            result.add(f"{scene}_{n} {MARKUP}", str(scene), sample | own)
    write_samples(folder / "cache", result)
    return folder / "cache"


def report(cache, *options):
    pipeline("report", "--cache", cache, "--out", page := cache.parent / "report.html", *options)
    return page


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def unpack(packed):
    values = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), packed["type"]).reshape(packed["shape"])
    return np.where(values == packed["missing"], np.nan, values * packed["scale"])
