"""ROIAlign on a 7x7 grid with two samples a side, for a whole batch of images of any sizes at once.

A bin is a weighted sum of 16 cells, which is what an embedding bag computes. Unlike torchvision's operator, that reads
maps with their channels last, and takes images of different sizes in one call.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from sgg.ops import ragged
from sgg.ops.geometry import sides
from sgg.vision.extractor import FeatureMaps

POOLED, SAMPLES = 7, 2


class Pooler:
    """Pools boxes from feature maps.

    Its methods take boxes [n, 4] in the model's frame and their images [n], and give [n, channels, 7, 7].
    """

    def __init__(self, stacks: Sequence[FeatureMaps], levels: int) -> None:
        """Pool from the first few levels of a batch's maps."""
        device, self.aligned = stacks[0].levels[0].device, stacks[0].aligned
        back = np.argsort([place for maps in stacks for place in maps.stack.places])

        def by_image(rows: Sequence[object]) -> np.ndarray:
            return np.repeat(np.array(rows), [len(maps.stack.places) for maps in stacks], axis=0)

        shapes = by_image([[level.shape[:1:-1] for level in maps.levels[:levels]] for maps in stacks])
        firsts = np.stack([ragged.offsets_of(sizes)[:-1] for sizes in shapes.prod(axis=2).T], axis=1)
        strides = by_image([maps.strides[:levels] for maps in stacks]).astype(np.float32)
        zooms = np.concatenate([maps.stack.zooms for maps in stacks])
        (
            self._shapes,
            self._firsts,
            self._strides,
            self._zooms,
        ) = (  # [B, levels, 2], [B, levels], [B, levels, 2], [B, 4]
            torch.from_numpy(table[back]).to(device, non_blocking=True) for table in (shapes, firsts, strides, zooms)
        )
        self._cells = []  # for each level [cells, channels]: image by image, and row by row
        for level in range(levels):
            parts = [maps.levels[level].permute(0, 2, 3, 1).flatten(0, 2) for maps in stacks]
            self._cells.append(torch.cat(parts) if len(parts) > 1 else parts[0])

    def on_all_levels(self, boxes: Tensor, images: Tensor) -> Tensor:
        """Pool each box from every level, and join those along the channels."""
        return torch.cat([self._pool(level, boxes, images) for level in range(len(self._cells))], dim=3).movedim(3, 1)

    def by_size(self, boxes: Tensor, images: Tensor) -> Tensor:
        """Each on the level of a pyramid that suits it. Pooling on all costs little, and needs no host."""
        chosen, pooled = self.level_of(boxes, images)[:, None, None, None], self._pool(0, boxes, images)
        for level in range(1, len(self._cells)):
            torch.where(chosen == level, self._pool(level, boxes, images), pooled, out=pooled)
        return pooled.movedim(3, 1)

    def level_of(self, boxes: Tensor, images: Tensor) -> Tensor:
        """The pyramid level, from 0 to 3, that suits each box's size."""
        side = sides(boxes * self._zooms[images]).prod(dim=1).sqrt()
        return (4 + (side / 224 + 1e-6).log2()).floor().clamp(2, 5).long() - 2

    def _pool(self, level: int, boxes: Tensor, images: Tensor) -> Tensor:
        corners = (boxes * self._zooms[images]).view(-1, 2, 2) / self._strides[images, level][:, None]
        start, end = (corners - 0.5 * self.aligned)[..., None].unbind(1)  # [n, across and down, 1]
        span = end - start if self.aligned else (end - start).clamp(min=1)
        points = start + span * (torch.arange(POOLED * SAMPLES, device=boxes.device) + 0.5) / (POOLED * SAMPLES)
        shape = self._shapes[images, level][..., None]
        inside = (points >= -1) & (points <= shape)
        points = torch.minimum(points.clamp(min=0), shape - 1)
        low = points.long()
        cells = torch.stack([low, torch.minimum(low + 1, shape - 1)], dim=3).view(-1, 2, POOLED, 2 * SAMPLES)
        weights = (torch.stack([low + 1 - points, points - low], dim=3) * inside[..., None] / SAMPLES).view_as(cells)

        rows = self._firsts[images, level][:, None, None] + cells[:, 1] * shape[:, :1]
        bags = rows[:, :, None, :, None] + cells[:, 0, None, :, None]
        weights = weights[:, 1, :, None, :, None] * weights[:, 0, None, :, None]
        table, size = self._cells[level], (2 * SAMPLES) ** 2
        pooled = embedding_bag(
            bags.view(-1, size), table, mode="sum", per_sample_weights=weights.view(-1, size).to(table.dtype)
        )
        return pooled.view(len(boxes), POOLED, POOLED, table.shape[1]).float()


def box_mlp(channels: int, width: int) -> nn.Sequential:
    """The reference's fc6 and fc7."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(channels * POOLED**2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    )
