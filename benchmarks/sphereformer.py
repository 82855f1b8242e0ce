"""The segmentation network's speed, and attention's memory when every point shares one window.

Speed: the default network (32 million parameters) on a simulated lidar sweep over flat ground inside a ring wall, in
5 cm voxels; the median of three passes after one to warm up, rule books and windows included.

Memory: one attention layer, forward and backward, on ever more points in one window. Each size runs in a fresh process
and reports how far the peak rose (resident memory on a CPU, torch's allocations on a GPU), beside what one float32 for
each pair and head would take. The view-scoring head's speed is measured with the other heads'.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from pipeline.models.geometry.poses import direction
from pipeline.models.sphereformer.attention import WindowedRelPosAttention
from pipeline.models.sphereformer.unet import SphereFormerSegmentation


def seconds(work, device):
    start = time.perf_counter()
    work()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def sweep(rays, device):
    rng = np.random.default_rng(0)
    along = direction(rng.uniform(0, 2 * np.pi, rays), rng.choice(np.radians(np.linspace(-25, 2, 64)), rays))
    pos = along * np.minimum(1.7 / np.maximum(-along[:, 2:], 1e-6), 30)
    grid, first = np.unique((pos - pos.min(0)) // 0.05, axis=0, return_index=True)
    pos = torch.tensor(pos[first], dtype=torch.float32, device=device)
    grid = torch.tensor(grid, device=device).long()
    return torch.nn.functional.pad(pos, (0, 1)), pos, grid, grid.new_zeros(len(grid))


def crowded(points, device):
    def peak():
        if device == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def step(count):
        x, pos = torch.randn(count, 32, device=device), torch.rand(count, 3, device=device) + 10
        layer(x, pos, torch.zeros(count, dtype=torch.long, device=device)).sum().backward()

    layer = WindowedRelPosAttention(32, 2, (2.4,) * 3, (48, 48, 24), (0.1,) * 3, (2, 2, 1)).to(device)
    step(8)
    before = peak()
    return seconds(lambda: step(points), device), peak() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rays", type=int, default=10_000)
    parser.add_argument("--crowds", type=int, nargs="+", default=[2000, 4000, 8000, 16_000])
    args = parser.parse_args()
    for points in args.crowds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            took, rise = pool.submit(crowded, points, args.device).result()
        print(f"{points:,} points in one window: {took:.2f} s, +{rise / 1e6:.0f} MB (pairs: {8e-6 * points**2:.0f} MB)")
    model, cloud = SphereFormerSegmentation(4, 19).to(args.device), sweep(args.rays, args.device)
    passes = {"forward": torch.no_grad()(lambda: model(*cloud)), "and backward": lambda: model(*cloud).sum().backward()}
    for name, work in passes.items():
        took = statistics.median([seconds(work, args.device) for _ in range(4)][1:])
        print(f"{len(cloud[0]):,} voxels, {name}: {took:.3f} s")


if __name__ == "__main__":
    main()
