"""The feature source `live`: the reference's box MLP and union extractor, trained on frozen feature maps."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from sgg.data.batch import Batch
from sgg.models.features.base import Features
from sgg.models.features.convolution import PooledConvolution
from sgg.vision.roi_pooling import box_mlp

MASK_SIDE = 27
MASK_NORM_MOMENTUM = 0.01


class LiveFeatures(Features):
    """On maps with these `level_channels`, which are reduced to `channels`.

    In a feature `pyramid`, an object is pooled on the level that suits its size. Otherwise it is pooled as a union is.
    """

    def __init__(self, level_channels: list[int], channels: int, width: int, *, pyramid: bool) -> None:
        super().__init__()
        self.object_width = self.pair_width = width
        self.pairs_at_once = 1024
        self.reduce_box = None if pyramid else _reduction(sum(level_channels), channels)
        self.reduce_union = _reduction(sum(level_channels), channels)
        self.masks = nn.Sequential(
            nn.Conv2d(2, channels // 2, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels // 2, momentum=MASK_NORM_MOMENTUM),
            nn.MaxPool2d(3, stride=2, padding=1),
            PooledConvolution(channels // 2, channels),
            nn.ReLU(),
            nn.BatchNorm2d(channels, momentum=MASK_NORM_MOMENTUM),
        )
        self.box_mlp, self.union_mlp = box_mlp(channels, width), box_mlp(channels, width)

    def objects(self, batch: Batch) -> Tensor:
        if self.reduce_box is None:
            return self.box_mlp(batch.maps.by_size(batch.boxes, batch.images))
        pooled = batch.maps.on_all_levels(batch.boxes, batch.images)
        # This MLP starts untrained. Left free, its output soon grows until it drowns the labels and positions.
        return layer_norm(self.box_mlp(self.reduce_box(pooled)), [self.object_width])

    def pairs(self, batch: Batch, prepared: Tensor, pairs: Tensor) -> Tensor:
        # (i, j) and (j, i) have the same union, so it is pooled and reduced once.
        codes, rows = (pairs.amin(dim=1) * len(batch.boxes) + pairs.amax(dim=1)).unique(return_inverse=True)
        first, second = codes // len(batch.boxes), codes % len(batch.boxes)
        ends = torch.stack([batch.boxes[first], batch.boxes[second]])
        unions = torch.cat([ends[..., :2].amin(dim=0), ends[..., 2:].amax(dim=0)], dim=1)
        pooled = batch.maps.on_all_levels(unions, batch.images[first])
        unions = self.reduce_union(pooled).movedim(1, 3).index_select(0, rows).movedim(3, 1)  # channels stay last
        return self.union_mlp(
            unions + self.masks(box_masks(batch)[pairs].contiguous(memory_format=torch.channels_last))
        )


def box_masks(batch: Batch) -> Tensor:
    """[N, 27, 27] where each box lies in its whole image."""
    boxes = batch.boxes * (MASK_SIDE / batch.sizes.double()).float().repeat(1, 2)
    cells = torch.arange(MASK_SIDE, device=boxes.device)
    across, down = ((cells >= boxes[:, :2, None].floor()) & (cells <= boxes[:, 2:, None].ceil())).unbind(1)
    return (down[:, :, None] & across[:, None]).float()


def _reduction(inputs: int, outputs: int) -> nn.Sequential:
    convolution = PooledConvolution(inputs, outputs)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    nn.init.zeros_(convolution.get_parameter("bias"))
    return nn.Sequential(convolution, nn.ReLU())
