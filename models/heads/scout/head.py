"""The network: from a view's ray image to what each of its parts would gain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch, Head
from pipeline.models.heads.blocks.coral import LogGainLayer
from pipeline.models.heads.scout.lens import SIDE, lens_of
from pipeline.models.heads.scout.rays import CHANNELS, TARGET_CHANNELS, ray_images
from pipeline.models.heads.scout.settings import ScoutSettings
from pipeline.models.heads.settings import TARGET_ARRAYS
from pipeline.models.mapping.samples import known_of

_COARSEST = SIDE // 4
_FIRST_GUESS = -6.0
"""The log of what a usual part gains at first, so that a view's sum is near the labels' scale."""


class Residual(nn.Module):
    """Starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread, self.mix = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
        nn.init.zeros_(self.mix.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(self.spread(x.relu()).relu_())


class Scout(Head):
    """A U-Net of three levels, the coarsest of which sees the whole view."""

    def __init__(self, settings: ScoutSettings, num_classes: int) -> None:
        super().__init__(1, num_classes)
        self.settings, self.coral = settings, LogGainLayer(num_classes)
        fine, middle, coarse = (settings.width * times for times in (1, 2, 4))
        inputs = len(CHANNELS) + len(TARGET_CHANNELS) * bool(settings.target) + 2
        self.stem = nn.Sequential(
            nn.Conv2d(inputs, middle, 1), nn.ReLU(True), nn.Conv2d(middle, fine, 1), Residual(fine)
        )
        self.to_middle = nn.Sequential(nn.ReLU(), nn.Conv2d(fine, middle, 2, 2), Residual(middle))
        self.to_coarse = nn.Sequential(nn.ReLU(), nn.Conv2d(middle, coarse, 2, 2), nn.ReLU(True))
        self.overview = nn.Sequential(
            nn.Linear(_COARSEST**2 * coarse, coarse), nn.ReLU(True), nn.Linear(coarse, _COARSEST**2 * middle)
        )
        self.from_coarse = nn.Conv2d(coarse, middle, 1)
        self.from_middle = nn.Sequential(Residual(middle), nn.ReLU(), nn.Conv2d(middle, fine, 1))
        self.out = nn.Sequential(nn.ReLU(), nn.Conv2d(fine, middle, 1), nn.ReLU(True), nn.Conv2d(middle, 1, 1))

    def prepare(self, sample: Inputs) -> Arrays:
        lens = lens_of(camera_from_array(sample["camera"]), self.settings.rays)
        target = tuple(sample[name] for name in TARGET_ARRAYS) if self.settings.target else None
        views = sample["world_from_reference"], sample["world_from_camera"]
        return {"images": ray_images(known_of(sample), *views, lens, target), "lens": lens.sizes}

    def augment(self, batch: Batch) -> Batch:
        """Half of the snippets, mirrored."""
        chosen = torch.rand(len(batch["lens"]), 1, 1, 1, device=batch["lens"].device) < 0.5
        images = torch.where(chosen[..., None], batch["images"].flip(3), batch["images"])
        return batch | {"images": images, "lens": torch.where(chosen, batch["lens"].flip(2), batch["lens"])}

    def embed(self, batch: Batch) -> Tensor:
        """(B, N, 1): the log of each view's gain."""
        images, lens = batch["images"], batch["lens"][:, None]
        x = torch.cat([images / 128, (lens.clamp(min=-4) / 2).expand(*images.shape[:-1], -1)], -1)
        fine = self.stem(x.flatten(0, 1).permute(0, 3, 1, 2))
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        whole = self.overview(coarse.permute(0, 2, 3, 1).flatten(1)).unflatten(1, (_COARSEST, _COARSEST, -1))
        middle = middle + F.interpolate(self.from_coarse(coarse) + whole.permute(0, 3, 1, 2), scale_factor=2.0)
        fine = fine + F.interpolate(self.from_middle(middle), scale_factor=2.0)
        densities = 2 * self.out(fine).float().reshape(images.shape[:-1]) + _FIRST_GUESS
        return (densities + lens[..., 0]).flatten(2).logsumexp(-1, keepdim=True)
