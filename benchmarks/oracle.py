"""The oracle's growth, exactness and speed on a GPU, and what `pipeline label` adds to it.

    python -m benchmarks.oracle [growth] [exactness] [coverage] [label] [large] [cuda]

The workload is a simulated flat of about 150,000 faces, 50,000 noisy points and 60 views of 120 x 120 pixels.
growth: one thread, each size on its own times ten; memory is the peak that NumPy allocates in a call.
exactness: the house of the reference data, against itself subdivided, a million samples by area, and itself 10 km off.
coverage: every outside building, against 2,500 samples a m²; and the time of the pieces that coverage alone needs.
label: the whole command as a new process on shards of ASE's sizes, against `Oracle.score` on the same samples.
large: the whole command on a mesh of at least 6.6 million faces.
cuda: wall time of `Oracle.score`, copies included, on four flats, and the largest difference from the CPU.
"""

import os
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pipeline import Oracle, Pinhole, open_cache
from pipeline.cache.meshes.loading import load_mesh
from pipeline.models.candidates.sampling import propose_views
from pipeline.models.candidates.settings import CandidateSettings
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.ground import survey
from pipeline.models.simulator.interiors.flats import random_flat
from pipeline.models.simulator.walks import random_walk
from tests.conftest import SHARED_DATA
from tests.support.plain import oracle as plain

CAMERA = Pinhole(120, 120, 51.6, 51.6, 59.5, 59.5)


def scan_and_views(vertices, faces, seed, points=50_000, views=60):
    rng, index = np.random.default_rng(seed), MeshIndex(vertices, faces)
    walk, camera = random_walk(rng, survey(index, 0.0), index, 20), CAMERA.scaled(2)
    depths = index.render(walk, camera)[0]
    seen = np.einsum("nij,nhwj->nhwi", walk[:, :3, :3], camera.rays() * depths[..., None]) + walk[:, None, None, :3, 3]
    cloud = rng.choice(seen[depths > 0], points, replace=False) + rng.normal(0, 0.02, (points, 3))
    return cloud, propose_views(CandidateSettings(count=views), walk[-1], rng, index=index).world_from_camera


def flat(seed):
    scene = random_flat(np.random.default_rng(seed), 0.1)
    return scene.vertices, scene.faces


def best_of(repeats, function, *arguments):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def growth():
    mesh = flat(1)
    oracle, usual = Oracle(*mesh, device="cpu", threads=1), None
    cases = {
        "usual": (*scan_and_views(*mesh, 1), CAMERA),
        "10x points": (*scan_and_views(*mesh, 1, points=500_000), CAMERA),
        "10x views": (*scan_and_views(*mesh, 1, views=600), CAMERA),
        "10x pixels": (*scan_and_views(*mesh, 1), CAMERA.scaled(10**0.5)),
    }
    for name, case in cases.items():
        seconds = best_of(3, oracle.score, *case)
        tracemalloc.start()
        oracle.score(*case)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        usual = usual or (seconds, megabytes)
        print(f"{name}: {seconds:.3f} s ({seconds / usual[0]:.1f}x), {megabytes:.0f} MB ({megabytes / usual[1]:.1f}x)")


def exactness():
    house = load_mesh(str(SHARED_DATA / "house" / "small_house.ply"))
    vertices, faces = house.vertices.astype(np.float64), house.faces
    oracle, finer = Oracle(vertices, faces, device="cpu"), Oracle(*plain.subdivided(vertices, faces), device="cpu")
    samples, gaps = plain.by_area(vertices[oracle.index.faces], 1_000_000)[0], []
    for seed in range(3):
        points, poses = scan_and_views(vertices, faces, seed)
        scores, before = oracle.score(points, poses, CAMERA), KDTree(points, 32, False, balanced_tree=False)
        before = before.query(samples, workers=-1)[0]
        dense = []
        for view in range(2):
            seen = KDTree(oracle.begin(points).add_view(poses[view], CAMERA), 32, False, balanced_tree=False)
            after = scores.accuracy_after[view] + np.mean(np.minimum(seen.query(samples, workers=-1)[0], before) ** 2)
            dense.append(1 - after / (scores.accuracy_before + np.mean(before**2)))
        far_vertices, _, *far_case = plain.moved((vertices, faces, points, poses), np.eye(3), [8000, -6000, 0])
        far = Oracle(far_vertices, faces, device="cpu").score(*far_case, CAMERA).rri
        others = finer.score(points, poses, CAMERA).rri, dense, far
        gaps.append([np.abs(scores.rri[: len(other)] - other).max() for other in others])
    subdivided, sampled, moved = np.max(gaps, axis=0)
    print(f"largest change of RRI: subdivided {subdivided:.1e}, dense sampling {sampled:.1e}, 10 km away {moved:.1e}")


def coverage():
    for path in [*sorted((SHARED_DATA / "buildings").glob("*.ply")), SHARED_DATA / "house" / "small_house.ply"]:
        mesh = load_mesh(str(path))
        oracle = Oracle(mesh.vertices, mesh.faces, device="cpu", threads=1, quiet=True)
        points, poses = walk_and_views(path)
        gains = oracle.score(points, poses, CAMERA).coverage_gain
        error = np.abs(gains[:12] - dense_gains(oracle, points, poses[:12])).max() / gains.max()
        engine, both = oracle._whole, best_of(7, oracle.score, points, poses, CAMERA)
        layers = engine.measure.layers
        engine.measure = replace(engine.measure, layers=layers[:1])
        extra = f"{both / best_of(7, oracle.score, points, poses, CAMERA) - 1:.0%}" if len(layers) > 1 else "none"
        print(f"{path.stem}: {layers[0].area:.0f} m², error {error:.1%} of the largest gain, own pieces {extra}")


def walk_and_views(mesh):
    """The points and candidates of one simulated snippet."""
    with tempfile.TemporaryDirectory() as folder:
        command("synth", "--mesh", mesh, "--out", f"{folder}/data", "--scenes", 1, "--snippets", 1, "--seed", 3)
        command("label", "--shards", f"{folder}/data", "--cache", f"{folder}/cache")
        (sample,) = open_cache(f"{folder}/cache").values()
        return sample["points"], sample["world_from_camera"]


def dense_gains(oracle, points, poses):
    index, area, near = oracle.index, oracle._whole.measure.layers[0].area, oracle.coverage_distance
    count = int(min(2500 * area, 5e6))
    samples = plain.by_area((index.vertices + index.origin)[index.faces], count)[0]
    uncovered = samples[KDTree(points).query(samples, distance_upper_bound=near)[0] > near]
    seen = (KDTree(oracle.see(pose, CAMERA)[1]) for pose in poses)
    return [(tree.query(uncovered, distance_upper_bound=near)[0] < near).sum() * area / count for tree in seen]


def command(*arguments):
    """Seconds and peak gigabytes of a command in a process of its own."""
    start = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    line = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, line, os.environ, file_actions=quiet), 0)
    assert status == 0, line
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def synthesise(folder, scenes, snippets, edge, seed):
    sizes = "--scenes", scenes, "--snippets", snippets, "--edge-length", edge, "--points-per-frame", 12_000
    command("synth", "--out", folder / "data", "--seed", seed, *sizes)
    os.sync()  # Or writing the shards back would take its time from the first command that is measured.
    return "label", "--shards", folder / "data", "--device", "cpu", "--cache"


def label():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = synthesise(folder, 8, 48, 0.1, 11)
        default = command(*line, folder / "default")[0]
        one = command(*line, folder / "one", "--workers", 1)[0]
        cache, alone, faces = open_cache(str(folder / "one")), 0.0, {}
        for key, sample in cache.items():
            if (url := cache.sources(key)["mesh"]) not in faces:
                mesh = load_mesh(url)
                oracle, faces[url] = Oracle(mesh.vertices, mesh.faces, device="cpu", threads=1), len(mesh.faces)
                oracle.score(sample["points"], sample["world_from_camera"][:1], CAMERA)
            case = sample["points"], sample["world_from_camera"], camera_from_array(sample["camera"])
            alone += best_of(1, oracle.score, *case)
    each = 1000 / len(cache)
    print(f"{len(cache)} snippets, {np.mean([*faces.values()]):,.0f} faces a mesh; oracle alone {alone * each:.0f} ms")
    print(f"label on one core {one * each:.0f} ms a snippet ({one / alone:.2f}x the oracle)")
    print(f"label on every core {default * each:.0f} ms a snippet ({one / default:.2f}x as fast)")


def large():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = synthesise(folder, 1, 8, 0.014, 12)
        faces = len(load_mesh(str(next(folder.rglob("*.ply")))).faces)
        for form in ("surface", "faces"):
            seconds, gigabytes = command(*line, folder / form, "--completeness", form)
            print(f"{faces:,} faces, {form}: 8 snippets in {seconds:.1f} s and {gigabytes:.2f} GB, indexing included")


def cuda():
    for form in ("surface", "faces"):
        rows = []
        for seed in range(4):
            mesh = flat(seed)
            case = *scan_and_views(*mesh, seed), CAMERA
            oracles = [Oracle(*mesh, form, device) for device in ("cuda", "cpu")]
            gap = np.abs(np.subtract(*(oracle.score(*case).rri for oracle in oracles))).max()
            rows.append([len(mesh[1]), *(1000 * best_of(5, oracle.score, *case) for oracle in oracles), gap])
        (faces, on_gpu, on_cpu, _), gap = np.mean(rows, axis=0), np.max(rows, axis=0)[3]
        print(
            f"{form}, {faces:,.0f} faces: GPU {on_gpu:.1f} ms, every CPU core {on_cpu:.1f} ms, RRI differs by {gap:.1e}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, exactness, coverage, label, large, cuda)}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or list(parts)[:-1]:
        parts[name]()
