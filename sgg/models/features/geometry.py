"""Box geometry, and the feature source `none`, which has nothing else. Boxes are pixel-inclusive."""

import torch
from torch import Tensor, nn

from sgg.data.batch import Batch
from sgg.models.features.base import VALUES_AT_ONCE, Features
from sgg.ops.geometry import SMALLEST, overlap, sides

BOX_GEOMETRY = 9
PAIR_GEOMETRY = 23


def box_geometry(batch: Batch) -> Tensor:
    """[N, 9] size, centre, corners and area, as fractions of the image."""
    size, corners = sides(batch.boxes) / batch.sizes, batch.boxes / batch.sizes.repeat(1, 2)
    return torch.cat([size, corners[:, :2] + size / 2, corners, size.prod(1, keepdim=True)], dim=1)


def pair_geometry(batch: Batch, pairs: Tensor) -> Tensor:
    """[M, 23] how a subject lies to its object. Every entry is of the order of 1."""
    subject, object_ = batch.boxes[pairs[:, 0]], batch.boxes[pairs[:, 1]]
    image = batch.sizes[pairs[:, 0]]
    subject_size, object_size = sides(subject).clamp(min=SMALLEST), sides(object_).clamp(min=SMALLEST)
    shift = subject[:, :2] + subject_size / 2 - object_[:, :2] - object_size / 2
    shared, iou = overlap(subject, object_)
    parts = [
        (2 * shift / subject_size).asinh() / 2,
        (2 * shift / object_size).asinh() / 2,
        4 * shift / image,
        (4 * (subject - object_) / torch.minimum(subject_size, object_size).repeat(1, 2)).asinh() / 3,
        (subject_size / object_size).log(),
        (subject_size / image).log() / 2 + 1,
        (object_size / image).log() / 2 + 1,
        (2 * shift.abs() / (subject_size + object_size) + 0.1).log(),  # above 0 where they are apart on an axis
        4 * shift.norm(dim=1, keepdim=True) / image.norm(dim=1, keepdim=True),
        2 * torch.stack([iou, shared / subject_size.prod(1), shared / object_size.prod(1), shared.sign() / 2], dim=1),
    ]
    return torch.cat(parts, dim=1)


class GeometryFeatures(Features):
    """For annotations without images: objects have no appearance, and a pair is known by its layout."""

    object_width = 0

    def __init__(self, pair_width: int, hidden: int = 64) -> None:
        super().__init__()
        self.pair_width, self.pairs_at_once = pair_width, VALUES_AT_ONCE // pair_width + 1
        self.layout = nn.Sequential(
            nn.Linear(PAIR_GEOMETRY, hidden), nn.ReLU(), nn.Linear(hidden, pair_width), nn.ReLU(inplace=True)
        )

    def objects(self, batch: Batch) -> Tensor:
        return batch.boxes[:, :0]

    def pairs(self, batch: Batch, prepared: Tensor, pairs: Tensor) -> Tensor:
        return self.layout(pair_geometry(batch, pairs))
