"""PyTorch3D's share of oracle_race: needs only PyTorch3D, so that it can run in an environment of its own.

Its two distance kernels try every pair, so a sample of the points gives the cost of a pair. Rendering is left out,
and so is measuring the snippet's own points again for each view, both in PyTorch3D's favour.
"""

import sys
import time

import numpy as np
import pytorch3d
import torch
from pytorch3d.loss.point_mesh_distance import face_point_distance, point_face_distance

SAMPLE = 500

torch.set_num_threads(1)
case, first = np.load(sys.argv[1]), torch.zeros(1, dtype=torch.int64)
triangles, points = torch.tensor(case["triangles"]).float(), torch.tensor(case["points"][:SAMPLE]).float()
start = time.process_time()
point_face_distance(points, first, triangles, first, SAMPLE)
middle = time.process_time()
face_point_distance(points, first, triangles, first, len(triangles))
end = time.process_time()
seconds = ((end - start) * len(case["points"]) + (end - middle) * case["views"] * case["pixels"]) / SAMPLE
print(f"PyTorch3D {pytorch3d.__version__}: about {seconds:,.0f} CPU s a snippet, scaled up from {SAMPLE} points")
