"""The sparse U-Net and the segmentation network. Parameters carry the official names."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pipeline.models.errors import InputError
from pipeline.models.sphereformer.attention import SphereFormerBlock
from pipeline.models.sphereformer.sparse import (
    Rules,
    SparseConv,
    SparseModule,
    SparseSequential,
    SparseTensor,
    coarsen,
    neighbours,
    pool_mean,
)
from pipeline.models.sphereformer.windows import Size, WindowGrid, Windows

Builder = Callable[..., nn.Module]
Layer = str | Builder | None
Options = Mapping[str, Any] | None

NORMS: dict[str, Builder] = {"batch_norm": partial(nn.BatchNorm1d, eps=1e-4, momentum=0.1), "layer_norm": nn.LayerNorm}
ACTS: dict[str, Builder] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class Level(NamedTuple):
    """What one level needs that has no weights. `windows` is empty without attention; the deepest has no `down`."""

    rules: Rules
    windows: Sequence[Windows]
    down: Rules | None


def _norm_act(norm: Layer, norm_kwargs: Options, act: Layer, act_kwargs: Options, width: int) -> list[nn.Module]:
    def builder(layer: Layer, known: dict[str, Builder]) -> Builder:
        if isinstance(layer, str) and layer not in known:
            raise InputError(f"unknown layer {layer!r}; give one of {', '.join(known)}, a class, or None")
        return known[layer] if isinstance(layer, str) else layer or nn.Identity

    return [builder(norm, NORMS)(width, **norm_kwargs or {}), builder(act, ACTS)(**act_kwargs or {})]


class ResidualBlock(SparseModule):
    def __init__(self, width_in: int, width: int, norm_act: Callable[[int], list[nn.Module]]) -> None:
        super().__init__()
        self.i_branch = SparseSequential(nn.Identity() if width_in == width else SparseConv(width_in, width, 1))
        self.conv_branch = SparseSequential(
            *norm_act(width_in), SparseConv(width_in, width, 3), *norm_act(width), SparseConv(width, width, 3)
        )

    def forward(self, x: Tensor, rules: Rules) -> Tensor:
        return self.i_branch(x, rules) + self.conv_branch(x, rules)


class SphereFormerUBlock(nn.Module):
    """One level of the U-Net, holding all deeper ones. Levels are numbered from `indice_key_id`, and those in
    `sphere_layers` have attention. `drop_path` holds one rate for each level, or one for all."""

    def __init__(
        self,
        planes: Sequence[int],
        block_reps: int,
        window_size: Size,
        window_size_sphere: Size,
        quant_size: Size,
        quant_size_sphere: Size,
        head_dim: int = 16,
        window_size_scale: Sequence[float] = (2.0, 2.0),
        drop_path: Sequence[float] = (0.0,),
        radial_split_exponent: float = 0.0125,
        indice_key_id: int = 1,
        sphere_layers: Sequence[int] = (1, 2, 3, 4, 5),
        norm: Layer = "batch_norm",
        norm_kwargs: Options = None,
        act: Layer = "relu",
        act_kwargs: Options = None,
    ) -> None:
        super().__init__()
        if min(planes, default=0) < 1 or block_reps < 1 or head_dim < 1:
            raise InputError(
                f"widths {tuple(planes)}, block_reps {block_reps} and head_dim {head_dim} must be positive"
            )
        if len(drop_path) != 1 and len(drop_path) < len(planes):
            raise InputError(f"drop_path needs one rate, or one for each of {len(planes)} levels, not {len(drop_path)}")
        width, norm_act = planes[0], partial(_norm_act, norm, norm_kwargs, act, act_kwargs)

        def blocks(width_in: int) -> SparseSequential:
            named = {f"block{n}": ResidualBlock(width if n else width_in, width, norm_act) for n in range(block_reps)}
            return SparseSequential(OrderedDict[str, nn.Module](named))

        self.blocks = blocks(width)
        self.transformer_block: SphereFormerBlock | None = None
        self.u: SphereFormerUBlock | None = None
        if indice_key_id in sphere_layers:
            sizes = window_size, window_size_sphere, quant_size, quant_size_sphere
            self.transformer_block = SphereFormerBlock(
                width, width // head_dim, *sizes, radial_split_exponent, drop_path=drop_path[0]
            )
        if len(planes) == 1:
            return
        cubic = WindowGrid.checked(window_size, quant_size).scaled(window_size_scale[0])
        radial = WindowGrid.checked(window_size_sphere, quant_size_sphere, radial_split_exponent)
        radial = radial.scaled(window_size_scale[1])
        self.conv = SparseSequential(*norm_act(width), SparseConv(width, planes[1], 2))
        self.u = SphereFormerUBlock(
            planes[1:],
            block_reps,
            *(cubic.window, radial.window, cubic.quant, radial.quant),
            head_dim,
            window_size_scale,
            drop_path[1:] if len(drop_path) > 1 else drop_path,
            radial_split_exponent,
            indice_key_id + 1,
            sphere_layers,
            *(norm, norm_kwargs, act, act_kwargs),
        )
        self.deconv = SparseSequential(*norm_act(planes[1]), SparseConv(planes[1], width, 2))
        self.blocks_tail = blocks(2 * width)

    def forward(self, x: SparseTensor, pos: Tensor, batch: Tensor) -> SparseTensor:
        """New features on the same voxels. `pos` (N, 3) is in metres from the sensor, and `batch` is (N,)."""
        if not torch.equal(batch.long(), x.indices[:, 0].long()):
            raise InputError("batch must equal the first column of the voxel indices")
        return x.replace_feature(self.run(x.features, self.plan(x.indices, x.spatial_shape, pos)))

    def plan(
        self, indices: Tensor, spatial_shape: Sequence[int], pos: Tensor, origin: Size | None = None
    ) -> list[Level]:
        """The rule books and windows of this level and all deeper ones; `origin` as in `WindowGrid.partition`."""
        if ((indices[:, 1:] < 0) | (indices[:, 1:] >= indices.new_tensor(list(spatial_shape)))).any():
            raise InputError(f"voxel coordinates must be 0 or more and inside the shape {tuple(spatial_shape)}")
        rules = Rules.submanifold(neighbours(indices))
        windows = self.transformer_block.attn.plan(pos, indices[:, 0], origin) if self.transformer_block else []
        if self.u is None:
            return [Level(rules, windows, None)]
        parents, down = coarsen(indices, spatial_shape)
        deeper = self.u.plan(parents, [side // 2 for side in spatial_shape], pool_mean(pos, down), origin)
        return [Level(rules, windows, down), *deeper]

    def run(self, x: Tensor, plan: Sequence[Level]) -> Tensor:
        """`forward` on features (N, C), with the `plan` made beforehand."""
        rules, windows, down = plan[0]
        x = self.blocks(x, rules)
        if self.transformer_block:
            x = self.transformer_block.run(x, windows)
        if self.u is None or down is None:
            return x
        deeper = self.deconv(self.u.run(self.conv(x, down), plan[1:]), down.inverse())
        return self.blocks_tail(torch.cat([x, deeper], dim=1), rules)


class SphereFormerSegmentation(nn.Module):
    """Logits for each point. The defaults are the official SemanticKITTI network's; with no classes, the features."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        base_channels: int = 32,
        layers: Sequence[int] = (32, 64, 128, 256, 256),
        block_reps: int = 2,
        head_dim: int = 16,
        window_size: Size = (0.3, 0.3, 0.3),
        window_size_sphere: Size = (2, 2, 80),
        quant_size: Size = (0.0125, 0.0125, 0.0125),
        quant_size_sphere: Size = (2 / 24, 2 / 24, 80 / 24),
        window_size_scale: Sequence[float] = (2.0, 1.5),
        sphere_layers: Sequence[int] = (1, 2, 3, 4, 5),
        radial_split_exponent: float = 0.0125,
        drop_path: float = 0.0,
        min_spatial_shape: int = 128,
        norm: Layer = "batch_norm",
        norm_kwargs: Options = None,
        act: Layer = "relu",
        act_kwargs: Options = None,
    ) -> None:
        super().__init__()
        if list(layers[:1]) != [base_channels]:
            raise InputError(f"base_channels ({base_channels}) must equal the first of layers {tuple(layers)}")
        self.in_channels, self.num_classes, self.base_channels = in_channels, num_classes, base_channels
        self.layers, self.block_reps, self.head_dim = tuple(layers), block_reps, head_dim
        self.window_size, self.window_size_sphere = window_size, window_size_sphere
        self.quant_size, self.quant_size_sphere = quant_size, quant_size_sphere
        self.window_size_scale, self.sphere_layers = window_size_scale, sphere_layers
        self.radial_split_exponent, self.drop_path = radial_split_exponent, drop_path
        self.min_spatial_shape = min_spatial_shape
        self.norm, self.norm_kwargs, self.act, self.act_kwargs = norm, norm_kwargs, act, act_kwargs
        self.input_conv = self.configure_input_conv()
        self.unet = self.configure_unet()
        self.output_layer = self.configure_output_layer()
        self.linear = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()

    @property
    def num_features(self) -> int:
        """The width of the features that enter the classifier."""
        return self.base_channels

    def configure_input_conv(self) -> nn.Module:
        """The stem, called with the features and the first level's rules."""
        return SparseSequential(SparseConv(self.in_channels, self.base_channels, 3))

    def configure_unet(self) -> SphereFormerUBlock:
        """The U-Net. Its stochastic depth rises linearly, and as in the official one stops short of `drop_path`."""
        return SphereFormerUBlock(
            self.layers,
            self.block_reps,
            *(self.window_size, self.window_size_sphere, self.quant_size, self.quant_size_sphere),
            self.head_dim,
            self.window_size_scale,
            [self.drop_path * level / (len(self.layers) + 1) for level in range(len(self.layers))],
            self.radial_split_exponent,
            1,
            self.sphere_layers,
            *(self.norm, self.norm_kwargs, self.act, self.act_kwargs),
        )

    def configure_output_layer(self) -> nn.Module:
        """The norm and activation before the classifier, called with the features."""
        return nn.Sequential(*_norm_act(self.norm, self.norm_kwargs, self.act, self.act_kwargs, self.base_channels))

    def forward(self, x: Tensor, pos: Tensor, pos_grid: Tensor, batch: Tensor) -> Tensor:
        """Packed points to logits (N, classes).

        `x` is (N, in_channels), `pos` (N, 3) is in metres from the sensor, `pos_grid` (N, 3) holds non-negative voxel
        coordinates that are distinct within a sample, and `batch` (N,) numbers the samples.
        """
        shapes = [tuple(part.shape) for part in (x, pos, pos_grid, batch)]
        if shapes != [(len(x), self.in_channels), (len(x), 3), (len(x), 3), (len(x),)]:
            raise InputError(f"x, pos, pos_grid and batch are (N, {self.in_channels}), (N, 3), (N, 3), (N,): {shapes}")
        if pos_grid.is_floating_point():
            raise InputError(f"pos_grid holds whole voxel coordinates, not {pos_grid.dtype}")
        largest = pos_grid.amax(0).tolist() if len(x) else [0, 0, 0]
        shape = [max(side + 1, self.min_spatial_shape) for side in largest]
        plan = self.unet.plan(torch.column_stack([batch.long(), pos_grid.long()]), shape, pos)
        return self.linear(self.output_layer(self.unet.run(self.input_conv(x, plan[0].rules), plan)))
