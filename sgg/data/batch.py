"""A batch of images as a model gets it: B images with N objects in all, at most L in one image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sgg import ragged
from sgg.data.scenes import Scenes

SHORT_SIDE, LONG_SIDE = 600, 1000


@dataclass(frozen=True)
class Batch:
    """It holds no relations, so no model can see which pairs are related."""

    counts: np.ndarray  # [B] objects in each image, at least 1; on the host, so that shapes never wait for a GPU
    boxes: Tensor  # [N, 4] in the resized image
    sizes: Tensor  # [N, 2] width and height of the resized image
    labels: Tensor  # [N]
    places: Tensor  # [N] where each object sits in a flattened [B, L] grid
    present: Tensor  # [B, L] which places of that grid hold an object

    @classmethod
    def of(
        cls, boxes: np.ndarray, sizes: np.ndarray, labels: np.ndarray, counts: np.ndarray, to: torch.device
    ) -> Batch:
        """From boxes that are already resized, and one size for each image."""
        present = np.arange(counts.max()) < counts[:, None]
        arrays = boxes, sizes[ragged.owners(counts)].astype(np.float32), labels, np.flatnonzero(present), present
        return cls(counts, *(torch.from_numpy(array).to(to, non_blocking=True) for array in arrays))

    @classmethod
    def of_scenes(cls, scenes: Scenes, to: torch.device) -> Batch:
        sizes = resized(scenes.sizes)
        boxes = scenes.boxes * np.tile(sizes / scenes.sizes, 2)[scenes.box_images]
        return cls.of(boxes.astype(np.float32), sizes, scenes.labels, scenes.box_counts, to)

    def pad(self, rows: Tensor) -> Tensor:
        """[N, ...] to [B, L, ...], with zeros in the empty places."""
        grid = rows.new_zeros(self.present.numel(), *rows.shape[1:])
        return grid.index_copy_(0, self.places, rows).unflatten(0, self.present.shape)

    def unpad(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self.places)


def resized(sizes: np.ndarray) -> np.ndarray:
    """The reference's input size for each (width, height): a shorter side of 600, unless the longer would pass 1000."""
    sizes = sizes.astype(np.float64)
    short, long = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
    side = np.where(long / short * SHORT_SIDE > LONG_SIDE, np.round(LONG_SIDE * short / long), SHORT_SIDE).clip(1)
    return np.where(sizes == short, side, np.floor(side * long / short))
