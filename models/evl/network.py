"""EVL's inference: frames to features, features to the grid, the grid to volumes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.evl.dpt import Dpt
from pipeline.models.evl.layers import Weights, full_precision, resize
from pipeline.models.evl.layout import DPT, HEAD_OUTPUTS, VIT
from pipeline.models.evl.neck import Head, Neck
from pipeline.models.evl.vit import Vit
from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.geometry.poses import invert
from pipeline.models.volumes.evidence import Evidence
from pipeline.models.volumes.grid import feature_camera
from pipeline.models.volumes.sight import project_voxels

# Pixels at a time through the ViT and the DPT head: what fits a CPU's cache, and what fills a GPU.
_BATCH_PIXELS = {"cpu": (5 * 240**2, 240**2), "cuda": (50 * 240**2, 10 * 240**2)}


@dataclass(frozen=True)
class Lifting:
    """What the grid needs of a snippet besides its features: frame after frame, the voxels seen and where."""

    voxels: Tensor
    places: Tensor
    lengths: list[int]
    counts: Tensor
    masks: Tensor


class Network:
    """Takes over `entries`, a checkpoint's weights, and computes only the named volumes.

    `fields` are among occ_pr, cent_pr, bbox_pr, clas_pr, neck_feat and voxel_feat. On a GPU no method waits for it.
    """

    def __init__(
        self, entries: dict[str, Tensor], fields: Collection[str], device: torch.device, dtype: torch.dtype
    ) -> None:
        weights = Weights(entries, device, dtype)
        self.fields, self.device, self.dtype = fields, device, dtype
        self.vit, self.dpt, self.neck = Vit(weights.under(VIT)), Dpt(weights.under(DPT)), Neck(weights.under("neck."))
        self.heads = {f"{name}_pr": Head(weights, name) for name in HEAD_OUTPUTS if f"{name}_pr" in fields}
        entries.clear()

    def upload(self, array: np.ndarray) -> Tensor:
        """An input, ready for a copy to the device that does not block. Safe in any thread."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def lifting(self, evidence: Evidence, world_from_sensor: np.ndarray, camera: Fisheye624) -> Lifting:
        """The part of the lifting that needs no features. Safe in any thread."""
        lens, side = feature_camera(camera), len(evidence.counts)
        seen = project_voxels(invert(evidence.world_from_voxel) @ world_from_sensor, lens, side)
        voxels, pixels = (np.concatenate(part) for part in zip(*seen, strict=True))
        return Lifting(
            voxels=self.upload(voxels),
            # Without a half-pixel offset here, the features are read half a pixel off, just as in EVL's training.
            places=self.upload(pixels * np.float32(2 / lens.width) - 1),
            lengths=[len(voxels) for voxels, _ in seen],
            counts=self.upload(np.maximum(np.bincount(voxels, minlength=side**3), 1).astype(np.float32)),
            masks=self.upload(np.stack([evidence.occ_input, evidence.free_input], axis=-1)),
        )

    def encode(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Stored uint8 images (S, S, 3) to features (8n, 8n, C), at half the size that EVL samples."""
        features: list[Tensor] = []
        with full_precision():
            for side, alike in groupby(images, len):
                vit_batch, dpt_batch = (max(pixels // side**2, 1) for pixels in _BATCH_PIXELS[self.device.type])
                while frames := list(islice(alike, vit_batch)):
                    taps = self.vit(torch.stack([self._upload(image) for image in frames]))
                    for batch in zip(*(tap.split(dpt_batch) for tap in taps), strict=True):
                        features.extend(self.dpt(list(batch)))
        return features

    def volumes(self, features: Sequence[Tensor], lifting: Lifting) -> dict[str, Tensor]:
        """The fields of one snippet in float32, on the device: (N, N, N), or (C, N, N, N) if they have channels."""
        with full_precision():
            volumes = {"voxel_feat": self._lift(features, lifting)}
            volumes["neck_feat"] = self.neck(volumes["voxel_feat"].to(self.dtype))
            volumes |= {name: head(volumes["neck_feat"]) for name, head in self.heads.items()}
            return {name: volumes[name].movedim(-1, 0).squeeze(0).float().contiguous() for name in self.fields}

    def _lift(self, features: Sequence[Tensor], lifting: Lifting) -> Tensor:
        masks, counts = self._upload(lifting.masks), self._upload(lifting.counts)
        frame_voxels = self._upload(lifting.voxels).split(lifting.lengths)
        frame_places = self._upload(lifting.places).split(lifting.lengths)
        total = features[0].new_zeros(len(counts), features[0].shape[-1])
        for frame, voxels, places in zip(features, frame_voxels, frame_places, strict=True):
            if len(voxels):
                full = resize(frame[None], 2 * len(frame)).movedim(-1, 1)
                samples = F.grid_sample(full, places[None, None], padding_mode="border", align_corners=False)
                total.index_add_(0, voxels, samples[0, :, 0].T.contiguous())
        return torch.cat([total.div_(counts[:, None]).unflatten(0, masks.shape[:3]), masks.float()], dim=-1)

    def _upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)
