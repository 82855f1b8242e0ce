"""A view scorer on SphereFormer: a U-block encodes the snippet once, then one block looks at it from each candidate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import levelled
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch, Head, pad_and_stack
from pipeline.models.heads.blocks.layers import mlp, trunk
from pipeline.models.heads.blocks.pose_encoders import R6dEncoder, relative_poses
from pipeline.models.heads.sphereformer.settings import SphereFormerSettings
from pipeline.models.heads.sphereformer.tokens import (
    POINT_FEATURES,
    SECTORS,
    cull,
    grid_side,
    scene_from_world,
    voxelise,
)
from pipeline.models.sphereformer import SphereFormerBlock, SphereFormerUBlock
from pipeline.models.sphereformer.sparse import Rules, pool_mean
from pipeline.models.sphereformer.unet import Level
from pipeline.models.sphereformer.windows import Windows

ORIGIN = (0.0, 0.0, 0.0)
BRANCHES = ("cubic", "radial")
SECTOR_WIDTH = 8
# Rule books count from 1 and keep 0 for none. Each entry names an array with one row for each thing that it counts.
RULE_BOOKS = {"fine_neighbours": "voxels", "children": "voxels", "coarse_neighbours": "children", "parents": "children"}
ROW_NUMBERS = {"view_token": "children"} | {
    f"{level}_{branch}_order": f"{level}_{branch}_order" for level in ("coarse", "view") for branch in BRANCHES
}


class SphereFormerHead(Head):
    def __init__(self, settings: SphereFormerSettings, num_classes: int) -> None:
        super().__init__(settings.hidden, num_classes)
        self.settings, width, voxel = settings, settings.width, settings.voxel_size

        def windows(cells: int, degrees: float) -> dict[str, Any]:
            radial = (degrees, degrees, 4 * settings.reach)
            return {
                "window_size": (cells * voxel,) * 3,
                "quant_size": (voxel,) * 3,
                "window_size_sphere": radial,
                "quant_size_sphere": [size / cells for size in radial],
                "radial_split_exponent": voxel,
            }

        # Fine voxels are four times as many as coarse ones, so they get half the width and no attention.
        fine = width // 2
        self.stem = nn.Linear(POINT_FEATURES + len(settings.volumes or ()), fine)
        self.encoder = SphereFormerUBlock(
            (fine, width), settings.block_reps, **windows(4, 12.0), sphere_layers=(2,), norm="layer_norm"
        )
        self.token, self.place = nn.Sequential(nn.LayerNorm(fine), nn.Linear(fine, width)), mlp(4, width // 2, width)
        self.viewer = SphereFormerBlock(width, width // 16, **windows(6, 18.0), mlp_ratio=2.0)
        self.summary = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, SECTOR_WIDTH))
        self.pose = R6dEncoder()
        self.trunk = trunk(SECTORS**2 * (SECTOR_WIDTH + 1) + self.pose.width, settings.hidden, 2, settings.dropout)

    def prepare(self, sample: Inputs) -> Arrays:
        coordinates, centres, features = voxelise(sample, self.settings)
        indices, pos = torch.from_numpy(np.pad(coordinates, ((0, 0), (1, 0)))), torch.from_numpy(centres)
        fine, coarse = self.encoder.plan(indices, (grid_side(self.settings),) * 3, pos, ORIGIN)
        assert fine.down is not None
        view, token, local, sector = cull(
            pool_mean(pos, fine.down).numpy(),
            scene_from_world(sample) @ sample["world_from_camera"],
            camera_from_array(sample["camera"]),
            self.settings.max_view_tokens,
        )
        sighted = self.viewer.attn.plan(torch.from_numpy(local).float(), torch.from_numpy(view), ORIGIN)
        ranges = np.linalg.norm(local, axis=1, keepdims=True) + 0.1
        books = dict(
            zip(RULE_BOOKS, (fine.rules.reads, fine.down.reads, coarse.rules.reads, fine.down.feeds), strict=True)
        )
        prepared = {name: book.numpy().astype(np.int16) for name, book in books.items()}
        for level, plan in {"coarse": coarse.windows, "view": sighted}.items():
            for branch, windows in zip(BRANCHES, plan, strict=True):
                for part, dtype in zip(Windows._fields, (np.int32, np.int32, np.float16), strict=True):
                    prepared[f"{level}_{branch}_{part}"] = getattr(windows, part).numpy().astype(dtype)
        return prepared | {
            "voxels": features.astype(np.float16),
            "view_token": token.astype(np.int16),
            "view_place": np.column_stack([2 * local / ranges, np.log(ranges)]).astype(np.float16),
            "view_sector": (view * SECTORS**2 + sector).astype(np.int32),
            "pose": relative_poses(levelled(sample["world_from_reference"]), sample["world_from_camera"]),
        }

    def collate(self, prepared: Sequence[Arrays]) -> Batch:
        """Snippets one after the other, with their row numbers moved along."""
        batch = pad_and_stack([{"pose": item["pose"]} for item in prepared])
        for name in prepared[0].keys() - batch.keys():
            parts = [item[name] for item in prepared]
            if rows := (RULE_BOOKS | ROW_NUMBERS).get(name):
                starts = np.cumsum([0, *(len(item[rows]) for item in prepared[:-1])], dtype=np.int32)
                parts = [
                    part + start * (part > 0 if name in RULE_BOOKS else 1)
                    for part, start in zip(parts, starts, strict=True)
                ]
            elif name == "view_sector":
                parts = [part + n * batch["pose"].shape[1] * SECTORS**2 for n, part in enumerate(parts)]
            batch[name] = torch.from_numpy(np.concatenate(parts))
        return batch

    def embed(self, batch: Batch) -> Tensor:
        down = Rules(batch["children"], batch["parents"])
        plan = [
            Level(Rules.submanifold(batch["fine_neighbours"]), (), down),
            Level(Rules.submanifold(batch["coarse_neighbours"]), _windows(batch, "coarse"), None),
        ]
        tokens = self.token(pool_mean(self.encoder.run(self.stem(batch["voxels"].float()), plan), down))
        sightings = tokens.index_select(0, batch["view_token"]) + self.place(batch["view_place"].float())
        sightings = self.summary(self.viewer.run(sightings, _windows(batch, "view"))).float()

        snippets, views = batch["pose"].shape[:2]
        sums = sightings.new_zeros(snippets * views * SECTORS**2, SECTOR_WIDTH + 1)
        sums = sums.index_add(0, batch["view_sector"].long(), nn.functional.pad(sightings, (0, 1), value=1.0))
        count = sums[:, -1:].detach()
        image = torch.cat([sums[:, :-1] / count.clamp(min=1), count.log1p() / 2], dim=1).view(snippets, views, -1)
        return self.trunk(torch.cat([image, self.pose(batch["pose"])], dim=-1))


def _windows(batch: Batch, level: str) -> list[Windows]:
    return [
        Windows(batch[f"{name}_order"], batch[f"{name}_sizes"], batch[f"{name}_cells"].float())
        for name in (f"{level}_{branch}" for branch in BRANCHES)
    ]
