"""A 3x3 convolution on pooled 7x7 grids, in 94 products for each pair of channels in place of 441.

With one row and column of zeros, the padded convolution is a circular one on 8x8, so each of its frequencies is
filtered alone. Four frequencies are real. The other 60 come in conjugate pairs, and a pair takes three real products,
since cos(a + b + c) is 4/3 of the sum of cos(a + p) cos(b + p) cos(c + p) over three phases p.
"""

from functools import cache
from itertools import product
from math import pi

import torch
from torch import Tensor, nn

from sgg.vision.roi_pooling import POOLED

PERIOD = POOLED + 1


class PooledConvolution(nn.Conv2d):
    """A GPU keeps its own kernels, and in half precision the transforms would lose too much."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, grids: Tensor) -> Tensor:
        if grids.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
            return super().forward(grids)
        of_cells, of_taps, to_cells = _transforms()
        waves = of_cells @ grids.flatten(2).mT  # [n, 94, inputs]
        filters = (of_taps @ self.weight.flatten(0, 1).flatten(1).T).unflatten(1, self.weight.shape[:2])
        filtered = torch.bmm(waves.transpose(0, 1), filters.mT)  # [94, n, outputs]
        cells = torch.baddbmm(self.get_parameter("bias"), to_cells.expand(len(grids), -1, -1), filtered.transpose(0, 1))
        return cells.mT.unflatten(2, (POOLED, POOLED))


@cache
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """[94, 49] from a grid, [94, 9] from a filter, and [49, 94] back to a grid."""
    terms: list[tuple[float, ...]] = []
    for wave in product(range(PERIOD), repeat=2):
        if wave == (conjugate := tuple(-each % PERIOD for each in wave)):
            terms.append((*wave, 0, 1))
        elif wave < conjugate:
            terms += [(*wave, 2 * pi * third / 3, 2 * 4 / 3) for third in range(3)]
    waves, phases, weights = torch.tensor(terms, dtype=torch.float64).split([2, 1, 1], dim=1)

    def at(places: range) -> Tensor:
        points = torch.tensor(list(product(places, repeat=2)), dtype=torch.float64)
        return (2 * pi / PERIOD * waves @ points.T + phases).cos().float()

    return at(range(POOLED)), at(range(1, -2, -1)), (at(range(0, -POOLED, -1)) * weights.float() / PERIOD**2).T
