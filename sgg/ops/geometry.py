"""Box geometry on tensors. Boxes are pixel-inclusive, and `boxes` has the same for NumPy."""

import torch
from torch import Tensor

SMALLEST = 0.01  # pixels; a detected box can shrink to nothing


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2] + 1


def overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The area that two boxes share, and their IoU. Leading axes broadcast."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2]) + 1).clamp(min=0).prod(-1)
    return shared, shared / (sides(a).prod(-1) + sides(b).prod(-1) - shared).clamp(min=SMALLEST)
