"""A batch of images as a model gets it: B images with N objects in all, at most L in one image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgg.ops import ragged


@dataclass(frozen=True)
class Batch:
    """A model's input.

    It holds no relations, so no model can see which pairs are related. What a mode withholds is None.
    """

    counts: np.ndarray  # [B] objects in each image, at least 1; on the host, so that shapes never wait for a GPU
    boxes: Tensor  # [N, 4] in the frame of `sgg.data.transforms`
    sizes: Tensor  # [N, 2] width and height of that frame
    places: Tensor  # [N] where each object sits in a flattened [B, L] grid
    present: Tensor  # [B, L] which places of that grid hold an object

    labels: Tensor | None = None  # [N] in PredCls
    logits: Tensor | None = None  # [N, C + 1] the detector's, in the other modes
    targets: Tensor | None = None  # [N] the labels to learn, when those modes train; 0 for a stray detection
    class_boxes: Tensor | None = None  # [N, C + 1, 4] each object's box for each class, when SGDet is evaluated
    appearance: Tensor | None = None  # [N, width] with cached features
    stacks: Sequence[Any] = ()  # with live features, the images as `ImageStack`s
    maps: Any = None  # and, once the frozen network has seen them, a `Pooler`

    @classmethod
    def of(cls, counts: np.ndarray, boxes: np.ndarray, sizes: np.ndarray, **known: np.ndarray) -> Batch:
        """On the host, from one size for each image and any of the optional tensors."""
        present = np.arange(counts.max()) < counts[:, None]
        arrays = boxes, sizes[ragged.owners(counts)].astype(np.float32), np.flatnonzero(present), present
        optional: dict[str, Any] = {name: torch.from_numpy(array) for name, array in known.items()}
        boxes_, sizes_, places, present_ = map(torch.from_numpy, arrays)
        return cls(counts, boxes_, sizes_, places, present_, **optional)

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        changed: dict[str, Any] = {name: change(each) for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, **changed, stacks=[stack._replace(pixels=change(stack.pixels)) for stack in self.stacks])

    def pad(self, rows: Tensor) -> Tensor:
        """[N, ...] to [B, L, ...], with zeros in the empty places."""
        grid = rows.new_zeros(self.present.numel(), *rows.shape[1:])
        return grid.index_copy_(0, self.places, rows).unflatten(0, self.present.shape)

    def unpad(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self.places)

    @property
    def images(self) -> Tensor:
        """[N] the image of each object."""
        return self.places // self.present.shape[1]
