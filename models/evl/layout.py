"""The names and shapes of the official checkpoints' entries."""

from collections.abc import Mapping

from pipeline.models.errors import InputError
from pipeline.models.volumes.grid import DESKTOP_SIDE, PATCH, SERVER_SIDE

Shapes = dict[str, tuple[int, ...]]

VIT, DPT = "backbone2d.image_tokenizer.model.model.", "backbone3d.head."
VIT_WIDTH, VIT_DEPTH, DPT_WIDTH, HEAD_WIDTH = 768, 12, 256, 256
NECK_WIDTHS = (64, 96, 128, 160)
HEAD_OUTPUTS = {"occ": 1, "cent": 1, "bbox": 7, "clas": 29}
MAX_CHECKPOINT_BYTES = 4 << 30  # the official files have 0.45 GB
GRID_SIDES = {32: DESKTOP_SIDE, 64: SERVER_SIDE}  # by the channels of the 2D features


def parameter_shapes(channels: int) -> Shapes:
    """Every entry of the model whose 2D features have `channels` channels."""
    shapes = _under(VIT, _vit()) | _under(DPT, _dpt(channels)) | _under("neck.", _neck(channels + 2))
    for name, outputs in HEAD_OUTPUTS.items():
        head = _layer("conv1", HEAD_WIDTH, NECK_WIDTHS[0], 3, 3, 3) | _batch_norm("bn1", HEAD_WIDTH)
        shapes |= _under(f"{name}_head.", head | _layer("conv2", outputs, HEAD_WIDTH, 1, 1, 1))
    return shapes


def grid_side(shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The grid side of the model that has exactly these entries; any other is refused, with all that differs."""
    final = shapes.get(DPT + "conv_final.weight", ())
    channels = final[0] if final and final[0] in GRID_SIDES else min(GRID_SIDES)
    expected = parameter_shapes(channels)
    problems = {
        "missing": [name for name in expected if name not in shapes],
        "unexpected": [name for name in shapes if name not in expected],
        "of the wrong shape": [
            f"{name} is {list(shape)}, not {list(expected[name])}"
            for name, shape in shapes.items()
            if expected.get(name, shape) != shape
        ],
    }
    found = [f"{len(names)} {kind} (first: {names[0]})" for kind, names in problems.items() if names]
    if found:
        raise InputError(f"not EVL's desktop or server model. Entries: {'; '.join(found)}")
    return GRID_SIDES[channels]


def _vit() -> Shapes:
    width = VIT_WIDTH
    block = _layer("norm1", width) | _layer("attn.qkv", 3 * width, width) | _layer("attn.proj", width, width)
    block |= _layer("norm2", width) | _layer("mlp.fc1", 4 * width, width) | _layer("mlp.fc2", width, 4 * width)
    block |= {"ls1.gamma": (width,), "ls2.gamma": (width,)}
    shapes: Shapes = {
        "cls_token": (1, 1, width),
        "pos_embed": (1, 1 + 37 * 37, width),
        "register_tokens": (1, 4, width),
        "mask_token": (1, width),
    }
    for index in range(VIT_DEPTH):
        shapes |= _under(f"blocks.{index}.", block)
    return shapes | _layer("patch_embed.proj", width, 3, PATCH, PATCH) | _layer("norm", width)


def _dpt(channels: int) -> Shapes:
    shapes, wide = _layer("conv_final", channels, DPT_WIDTH, 1, 1), ["conv_up1"]
    for level in range(4):
        shapes |= _layer(f"conv_{level}", DPT_WIDTH, VIT_WIDTH, 1, 1)
        units = (1, 2) if level < 3 else (2,)
        wide += [f"resample_conv{level}", *(f"ref_{level}.resConfUnit{u}.conv.{c}" for u in units for c in (0, 2))]
    for name in wide:
        shapes |= _layer(name, DPT_WIDTH, DPT_WIDTH, 3, 3)
    return shapes


def _neck(inputs: int) -> Shapes:
    shapes: Shapes = {}
    for level, width in enumerate(NECK_WIDTHS, start=1):
        for index, narrow in enumerate((inputs, width)):
            wide = 2 * narrow
            bottle = _layer("cnn1", wide, narrow, 1, 1, 1) | _layer("cnn2", wide, wide, 3, 3, 3)
            bottle |= _layer("cnn3", width, wide, 1, 1, 1) | _batch_norm("norm", width)
            shapes |= _under(f"block{level}.inv_bottles.{index}.", bottle)
        if level > 1:
            merge = _layer("cnn_up", inputs, width, 3, 3, 3) | _layer("cnn_lat", width, inputs, 1, 1, 1)
            shapes |= _under(f"fpn{level - 1}.", merge | _batch_norm("norm", inputs))
        inputs = width
    return shapes


def _layer(name: str, outputs: int, *inputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def _batch_norm(name: str, width: int) -> Shapes:
    statistics: Shapes = {"running_mean": (width,), "running_var": (width,), "num_batches_tracked": ()}
    return _layer(name, width) | _under(f"{name}.", statistics)


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {prefix + name: shape for name, shape in shapes.items()}
