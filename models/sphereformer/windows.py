"""Which points attend to each other, and which rows of the position tables each pair reads. No weights here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pipeline.models.errors import InputError

Size = Sequence[float] | Tensor
"""One length for each of three axes."""

MAX_CELLS = 4096


def cart2sphere(pos: Tensor) -> Tensor:
    """(..., 3) x, y, z to azimuth in [0, 360] degrees (+x is 180), angle from +z in degrees, and radius."""
    x, y, z = pos.unbind(-1)
    flat = torch.hypot(x, y)
    return torch.stack([torch.atan2(y, x).rad2deg() + 180, torch.atan2(flat, z).rad2deg(), torch.hypot(flat, z)], -1)


def radial_bin(difference: Tensor, first_bin: float) -> Tensor:
    """The signed bin of a difference of radii: m, or -m - 1 if negative. Bins start at 0, 1, 2, 4, 6, 10, 14, ..."""
    # Plus 2, those edges are 2, 3, 4, 6, 8, 12, 16, ...: where a float's exponent or first mantissa bit changes.
    magnitude = ((difference.abs() / first_bin + 2).float().view(torch.int32) >> 22) - 256
    return torch.where(difference < 0, ~magnitude, magnitude)


def exponential_split(
    pos: Tensor,
    index_query: Tensor,
    index_key: Tensor,
    relative_position_index: Tensor,
    radial_split_exponent: float = 0.0125,
    offset: int = 24,
) -> Tensor:
    """Overwrite column 2 of `relative_position_index` (pairs, 3) with each pair's radial row, and return it.

    `pos` (N, 3) is spherical. `radial_split_exponent` is the width of the finest bin, in the unit of the radius.
    """
    bins = radial_bin(pos[index_query, 2] - pos[index_key, 2], radial_split_exponent)
    relative_position_index[:, 2] = (bins + offset).clamp(0, 2 * offset - 1)
    return relative_position_index


class Windows(NamedTuple):
    """Every pair of a branch, in memory that grows with the points and not with the pairs.

    `order` (N,) lists the points window after window and `sizes` (W,) cuts that list. `cells` (N, 3) is each point's
    place inside its window; on the radial axis it is the radius itself.
    """

    order: Tensor
    sizes: Tensor
    cells: Tensor


@dataclass(frozen=True)
class WindowGrid:
    """One branch's window and quantisation sizes. With `first_bin`, axis 2 is a radius and is split exponentially."""

    window: tuple[float, ...]
    quant: tuple[float, ...]
    first_bin: float | None = None

    @classmethod
    def checked(cls, window: Size, quant: Size, first_bin: float | None = None) -> Self:
        grid = cls(tuple(map(float, window)), tuple(map(float, quant)), first_bin)
        sizes = f"window size {grid.window} and quantisation size {grid.quant}"
        if not len(window) == len(quant) == 3 or not all(0 < size < math.inf for size in grid.window + grid.quant):
            raise InputError(f"{sizes} must each be three positive numbers")
        if not 1 <= grid.length <= MAX_CELLS or grid.length != grid._cells_along(1):
            raise InputError(f"{sizes} must give the same number of cells, from 1 to {MAX_CELLS}, on axes 0 and 1")
        if first_bin is None and max(w / s for w, s in zip(grid.window, grid.quant, strict=True)) > grid.length + 1e-3:
            raise InputError(f"{sizes} overrun the tables: no side may be longer than {grid.length} whole cells")
        if first_bin is not None and not first_bin > 0:
            raise InputError(f"radial_split_exponent is a bin's width and must be positive, not {first_bin}")
        return grid

    @property
    def length(self) -> int:
        """Cells along a window's side."""
        return self._cells_along(0)

    @property
    def rows(self) -> int:
        """Rows of a position table."""
        return 2 * self.length - (self.first_bin is None)

    def scaled(self, factor: float) -> Self:
        """The next level's grid. A radial axis stays as it is."""
        factors = (factor, factor, factor if self.first_bin is None else 1.0)
        window, quant = (tuple(map(math.prod, zip(sizes, factors, strict=True))) for sizes in (self.window, self.quant))
        return replace(self, window=window, quant=quant)

    def partition(self, pos: Tensor, batch: Tensor, origin: Size | None = None) -> Windows:
        """Group Cartesian `pos` (N, 3) by `batch` (N,) and window.

        Windows start at `origin`, in this grid's coordinates. By default that is the smallest coordinate of all rows,
        as in the official network, which makes a sample depend on its batch mates.
        """
        pos = pos.detach().to(torch.promote_types(pos.dtype, torch.float32))
        if pos.shape != (len(batch), 3) or not pos.isfinite().all():
            raise InputError(f"pos must hold one finite x, y, z for each of the {len(batch)} entries of batch")
        if not len(pos):
            return Windows(batch.long(), batch.long(), pos.float())
        coords = pos if self.first_bin is None else cart2sphere(pos)
        shifted = coords - (coords.amin(0) if origin is None else torch.as_tensor(origin).to(coords))
        window = coords.new_tensor(self.window)
        cells = (shifted % window / coords.new_tensor(self.quant)).floor()
        if self.first_bin is not None:
            cells[:, 2] = coords[:, 2]
        keys, order = pack(torch.column_stack([batch.long(), (shifted / window).floor().long()]))[0].sort(stable=True)
        return Windows(order, keys.unique_consecutive(return_counts=True)[1], cells.float())

    def table_rows(self, query_cells: Tensor, key_cells: Tensor) -> Tensor:
        """Cells (..., Q, 3) and (..., K, 3) to the table row (..., Q, 3, K) of each pair on each axis."""
        steps = query_cells[..., None] - key_cells.mT.contiguous()[..., None, :, :]
        if self.first_bin is not None:
            steps[..., 2, :] = radial_bin(steps[..., 2, :], self.first_bin) + 1
        return steps.add_(self.length - 1).clamp_(0, self.rows - 1).long()

    def _cells_along(self, axis: int) -> int:
        return int((self.window[axis] + 1e-4) / self.quant[axis])


def pack(coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """Integer rows (N, A) to keys (N,) that sort as the rows do, and each axis's stride.

    Every axis has a spare place, so a step of one stride never lands on a row that is not the true neighbour.
    """
    if not len(coordinates):
        return coordinates[:, 0], coordinates.new_ones(coordinates.shape[1])
    low, high = coordinates.aminmax(dim=0)
    spans = [b - a + 2 for a, b in zip(low.tolist(), high.tolist(), strict=True)]
    if math.prod(spans) >= 2**62:
        raise InputError(
            f"the points span {' x '.join(map(str, spans[1:]))} cells, too many to index; look for outliers"
        )
    strides = coordinates.new_tensor([math.prod(spans[axis + 1 :]) for axis in range(len(spans))])
    return ((coordinates - low) * strides).sum(1), strides
