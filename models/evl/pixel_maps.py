"""Fixed linear maps between the pixels of square channels-last images, applied as sparse matrices."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

PixelMap = Callable[[int], sparse.csr_array]
"""From an image's side to the matrix that takes its rows of channels to the output's."""

TILE, PATCH_SIDE = 4, 6  # Winograd's F(4 x 4, 3 x 3) makes a tile of outputs from a patch of inputs


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial at five points and at infinity. These points round less than the usual integers."""
    return np.vstack([np.vander([0, 0.625, -0.625, 1.5, -1.5], count, increasing=True), np.eye(count)[-1]])


KERNEL_TRANSFORM = _powers(3)


def apply(pixel_map: PixelMap, side: int, images: Tensor) -> Tensor:
    """Images (B, ..., C) to (B, rows, C). `embedding_bag` is a fast sparse product on both CPU and GPU."""
    count, channels = len(images), images.shape[-1]
    columns, starts, weights = _on_device(pixel_map, side, count, images.device, images.dtype)
    rows = embedding_bag(columns, images.reshape(-1, channels), starts, mode="sum", per_sample_weights=weights)
    return rows.view(count, -1, channels)


def to_winograd(side: int) -> sparse.csr_array:
    """Pixels, zero-padded, to (tile, 36) transformed patches."""
    tiles = -(-side // TILE)
    line = np.zeros((tiles, PATCH_SIDE, TILE * tiles + 2))
    for tile in range(tiles):
        line[tile, :, TILE * tile : TILE * tile + PATCH_SIDE] = np.linalg.inv(_powers(PATCH_SIDE)).T.round(12)
    return _tile_major(line[..., 1 : side + 1].reshape(-1, side))


def from_winograd(side: int) -> sparse.csr_array:
    """(tile, 36) products to pixels."""
    return _tile_major(np.kron(np.eye(-(-side // TILE)), _powers(TILE))[:, :side]).T.tocsr()


def upsample_taps_across(side: int) -> sparse.csr_array:
    """(y, x, kernel column, kernel row) to (y, kernel row, 2x): doubles along x and sums a 3 x 3 kernel's columns."""
    by_kernel_row = sparse.kron(_shifted_doubling(side), sparse.eye_array(3), "csr")
    order = np.arange(6 * side).reshape(2 * side, 3).T.ravel()
    return sparse.kron(sparse.eye_array(side), by_kernel_row[order], "csr")


def upsample_taps_down(side: int) -> sparse.csr_array:
    """(y, kernel row, 2x) to (2y, 2x): doubles along y and sums the kernel's rows."""
    return sparse.kron(_shifted_doubling(side), sparse.eye_array(2 * side), "csr")


def _shifted_doubling(side: int) -> sparse.csr_array:
    """(2 side, side x 3): linear interpolation with aligned corners, zero-padded, as each of three taps sees it."""
    doubling = np.maximum(1 - abs(np.linspace(0, side - 1, 2 * side)[:, None] - np.arange(side)), 0)
    padded = np.pad(doubling, ((1, 1), (0, 0)))
    return sparse.csr_array(np.stack([padded[tap : tap + 2 * side] for tap in range(3)], axis=-1).reshape(2 * side, -1))


def _tile_major(line: np.ndarray) -> sparse.csr_array:
    """The 2D form of a map whose rows are (tile, 6), with its rows as (tile y, tile x, 6, 6)."""
    tiles = len(line) // PATCH_SIDE
    order = np.arange(len(line) ** 2).reshape(tiles, PATCH_SIDE, tiles, PATCH_SIDE).transpose(0, 2, 1, 3).ravel()
    return sparse.kron(sparse.csr_array(line), sparse.csr_array(line), "csr")[order]


@lru_cache(maxsize=64)
def _on_device(
    pixel_map: PixelMap, side: int, count: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The matrix, repeated along the diagonal for `count` images."""
    matrix = pixel_map(side)
    matrix.eliminate_zeros()
    image = torch.arange(count, dtype=torch.int32, device=device)[:, None]
    columns = torch.tensor(matrix.indices, dtype=torch.int32, device=device) + image * int(matrix.shape[1])
    starts = torch.tensor(matrix.indptr[:-1], dtype=torch.int32, device=device) + image * int(matrix.nnz)
    return columns.flatten(), starts.flatten(), torch.tensor(matrix.data, dtype=dtype, device=device).repeat(count)
