"""How version_1.tar.xz was made. It runs only in a checkout of commit a03d983, whose names it imports:

PYTHONPATH=. python write_version_1.py /tmp/released && tar -cJf version_1.tar.xz -C /tmp/released .
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from tests.caches import pipeline
from tests.shards import make_snippet, members_of, room_mesh, write_scene, write_tar

from cache.meshes import encode_ply
from cache.records import Mesh
from pipeline import Scorer, open_cache

CONFIG = "workers = 1\n[label]\ncamera.scale = 0.1\ncandidates.count = 10\n[binner]\nclasses = 5\n"
HEADS = {
    "sightline": "plan_width = 4\nline_width = 4\nhidden = 8",
    "vin-v1": "field_dim = 8\nhidden = 8",
    "vin-v2": "field_dim = 8\nhidden = 8",
    "sphereformer": "width = 32\nhidden = 8",
}


def run(*arguments, config="study.toml"):
    return pipeline(*arguments, "--config", config)


Path(sys.argv[1]).mkdir()
os.chdir(sys.argv[1])
Path("study.toml").write_text(CONFIG)
for scene in range(6):
    write_scene("data", str(scene), points=60)
    Path(f"data/{scene}/scene_ply_{scene}.ply").write_bytes(encode_ply(room_mesh(scene + 1)))
run("label", "--shards", "data", "--cache", "cache")
run("cache-evl", "--shards", "data", "--cache", "cache", "--evidence-only")
run("fit-binner", "--cache", "cache")
run("export", "--cache", "cache", "--out", "export")

cache, expected = open_cache("cache"), {"scores": {}, "evaluations": {}}
for head, options in HEADS.items():
    Path(f"{head}.toml").write_text(f'{CONFIG}[head]\nname = "{head}"\n{options}\n')
    run("train-from-cache", "--cache", "cache", "--out", f"runs/{head}", "--epochs", 2, config=f"{head}.toml")
    scorer = Scorer.load(f"runs/{head}")
    expected["scores"][head] = {key: scorer.score(sample).tolist() for key, sample in cache.items()}
    expected["evaluations"][head] = json.loads(run("evaluate", "--cache", "cache", "--run", f"runs/{head}", "--json"))
Path("expected.json").write_text(json.dumps(expected))
arrays = {f"{key}/{name}": array for key, sample in cache.items() for name, array in sample.items()}
np.savez_compressed("arrays.npz", **arrays)
run("plan", "--shards", "data", "--policy", "oracle,coverage,runs/sightline", "--steps", 2, "--out", "plan")

# Caches that later versions must treat with care.
run("label", "--shards", "data/0", "--cache", "with-target", "--target-object", "table")

run("label", "--shards", "data/[12]", "--cache", "with-states")
states = "--policy", "random", "--steps", 1, "--store-states"
run("plan", "--shards", "data/[12]", *states, "with-states", "--out", "states-plan")
run("export", "--cache", "with-states", "--out", "export-with-states")

run("label", "--shards", "data/1", "--cache", "stale-states")
run("plan", "--shards", "data/1", *states, "stale-states", "--out", "states-plan", "--overwrite")
run("label", "--shards", "data/1", "--cache", "stale-states", "--completeness", "faces", "--overwrite")

write_scene("on-a-plane", "0", points=60)
room, plane = room_mesh(), np.array([[-100, -100, -0.1], [100, -100, -0.1], [100, 100, -0.1], [-100, 100, -0.1]])
faces = np.r_[room.faces, len(room.vertices) + np.array([[0, 1, 2], [0, 2, 3]])]
Path("on-a-plane/0/scene_ply_0.ply").write_bytes(encode_ply(Mesh(np.r_[room.vertices, plane], faces)))
run("label", "--shards", "on-a-plane", "--cache", "with-plane")

other_walk = members_of(make_snippet("9", 0, points=60))
write_tar("other-walk/shards-0000.tar", {name.replace("_9_", "_0_"): data for name, data in other_walk.items()})
run("label", "--shards", "data/0", "--cache", "mixed")
run("cache-evl", "--shards", "other-walk", "--cache", "mixed", "--evidence-only")
