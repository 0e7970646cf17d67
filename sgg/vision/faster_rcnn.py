"""The reference's ResNeXt-FPN Faster R-CNN, on torchvision's operators.

torchvision's own anchors, box coder and heads lack the reference's + 1 in widths, so only its network parts are used.
"""

import math
import re
from collections import OrderedDict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d, nms
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from sgg.errors import InputError
from sgg.io.reference_weights import fill, read_checkpoint, renamed
from sgg.ops.geometry import sides
from sgg.vision.extractor import Extractor, FeatureMaps, ImageStack
from sgg.vision.roi_pooling import Pooler, box_mlp

BGR_MEAN = (102.9801, 115.9465, 122.7717)
STRIDES = (4, 8, 16, 32, 64)
LARGEST_GROWTH = math.log(1000 / 16)
ANCHORS_PER_LEVEL, PROPOSALS, PROPOSAL_NMS = 6000, 1000, 0.7
DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
LOWEST_SCORE, CLASS_NMS, DETECTIONS_PER_CLASS = 0.01, 0.3, 300

RENAMES = {
    r"^backbone\.body\.(stem\.)?": "body.",
    **{rf"^backbone\.fpn\.fpn_inner{n + 1}": f"pyramid.inner_blocks.{n}.0" for n in range(4)},
    **{rf"^backbone\.fpn\.fpn_layer{n + 1}": f"pyramid.layer_blocks.{n}.0" for n in range(4)},
    r"^rpn\.anchor_generator\.cell_anchors": "anchors",
    r"^rpn\.head\.conv": "proposal_hidden",
    r"^rpn\.head\.cls_logits": "objectness",
    r"^rpn\.head\.bbox_pred": "proposal_deltas",
    r"^roi_heads\.box\.feature_extractor\.fc6": "mlp.1",
    r"^roi_heads\.box\.feature_extractor\.fc7": "mlp.3",
    r"^roi_heads\.box\.predictor\.cls_score": "classify",
    r"^roi_heads\.box\.predictor\.bbox_pred": "class_deltas",
}


class Detections(NamedTuple):
    """One image's detections, in the order of their proposals and in the model's frame."""

    proposals: Tensor  # [n, 4]
    boxes: Tensor  # [n, 4] those of the detected classes
    class_boxes: Tensor  # [n, C + 1, 4]
    logits: Tensor  # [n, C + 1]


class FasterRCNN(Extractor):
    mean: Tensor

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = renamed(read_checkpoint(path), RENAMES)
        try:
            model = cls(tensors)
        except KeyError as error:
            raise InputError(f"{path} is not the reference's Faster R-CNN: it lacks the weights for {error}.") from None
        if len(tensors.get("mlp.1.weight", ())) == 2 * model.width:
            raise InputError(f"{path} was trained with ATTRIBUTE_ON, which halves its box features. Use one without.")
        fill(model, tensors, path)
        _fold_norms(model.body)
        return model

    def __init__(self, like: dict[str, Tensor]) -> None:
        """Sized after the tensors that it is to be filled with."""
        super().__init__()
        blocks = [len({n.split(".")[2] for n in like if re.match(rf"body\.layer{k}\.", n)}) for k in (1, 2, 3, 4)]
        inner, per_group = like["body.layer1.0.conv2.weight"].shape[:2]
        channels, anchors = len(like["proposal_hidden.weight"]), len(like["objectness.weight"])
        self.num_classes, self.width = like["classify.weight"].shape
        self.channels = [channels] * 4
        self.register_buffer("mean", torch.tensor(BGR_MEAN), persistent=False)

        norm = partial(FrozenBatchNorm2d, eps=0)
        self.body = ResNet(Bottleneck, blocks, groups=inner // per_group, width_per_group=per_group, norm_layer=norm)
        del self.body.fc
        self.pyramid = FeaturePyramidNetwork([256, 512, 1024, 2048], channels, LastLevelMaxPool())
        self.anchors = nn.ParameterList(torch.zeros(anchors, 4) for _ in STRIDES)
        self.proposal_hidden = nn.Conv2d(channels, channels, 3, padding=1)
        self.objectness, self.proposal_deltas = nn.Conv2d(channels, anchors, 1), nn.Conv2d(channels, 4 * anchors, 1)
        self.mlp = box_mlp(channels, self.width)
        self.classify = nn.Linear(self.width, self.num_classes)
        self.class_deltas = nn.Linear(self.width, 4 * self.num_classes)

    def normalised(self, pixels: Tensor) -> Tensor:
        return pixels.flip(-1) - self.mean

    def maps(self, inputs: Tensor, stack: ImageStack) -> FeatureMaps:
        body, stages = self.body, OrderedDict()
        features = body.maxpool(body.conv1(inputs).relu_())
        for name in ("layer1", "layer2", "layer3", "layer4"):
            features = stages[name] = getattr(body, name)(features)
        levels = list(self.pyramid(stages).values())
        return FeatureMaps(levels, [(stride, stride) for stride in STRIDES], stack, aligned=False)

    def box_features(self, maps: FeatureMaps, boxes: Tensor) -> Tensor:
        return self.mlp(Pooler([maps], len(self.channels)).by_size(boxes, boxes.new_zeros(len(boxes)).long()))

    def propose(self, maps: FeatureMaps) -> tuple[Tensor, Tensor]:
        """Boxes in the model's frame and their scores, best first."""
        found = []
        for level, stride, shapes in zip(maps.levels, STRIDES, self.anchors, strict=True):
            hidden = self.proposal_hidden(level.float()).relu()
            scores = self.objectness(hidden)[0].permute(1, 2, 0).sigmoid()
            deltas = self.proposal_deltas(hidden)[0].permute(1, 2, 0).reshape(-1, 4)
            best, index = scores.flatten().topk(min(ANCHORS_PER_LEVEL, scores.numel()))
            row, column, shape = torch.unravel_index(index, scores.shape)
            anchors = shapes[shape] + stride * torch.stack([column, row, column, row], dim=1)
            boxes = _decode(anchors, deltas[index], maps.size)
            kept = suppress(boxes, best, PROPOSAL_NMS)[:PROPOSALS]
            found.append((boxes[kept], best[kept]))
        boxes, scores = map(torch.cat, zip(*found, strict=True))
        best, index = scores.topk(min(PROPOSALS, len(scores)))
        return boxes[index] / maps.zoom, best

    def detect(self, maps: FeatureMaps, proposals: Tensor, most: int) -> Detections:
        """Each proposal that survives some class's NMS keeps its best such class, and the best of those are kept."""
        features = self.box_features(maps, proposals)
        logits = self.classify(features)
        deltas = self.class_deltas(features).unflatten(1, (-1, 4)) / features.new_tensor(DELTA_WEIGHTS)
        class_boxes = _decode((proposals * maps.zoom)[:, None], deltas, maps.size)
        scores, surviving = logits.softmax(dim=1), torch.zeros_like(logits)
        for label in (scores[:, 1:] > LOWEST_SCORE).any(dim=0).nonzero()[:, 0].add(1).tolist():
            rows = (scores[:, label] > LOWEST_SCORE).nonzero()[:, 0]
            rows = rows[suppress(class_boxes[rows, label], scores[rows, label], CLASS_NMS)]
            rows = rows.sort().values[:DETECTIONS_PER_CLASS]
            surviving[rows, label] = scores[rows, label]
        best, labels = surviving.max(dim=1)
        kept = ((best > 0) & (best >= best.topk(min(most, len(best))).values[-1])).nonzero()[:, 0]
        class_boxes = class_boxes[kept] / maps.zoom
        return Detections(proposals[kept], class_boxes[range(len(kept)), labels[kept]], class_boxes, logits[kept])


def _fold_norms(body: nn.Module) -> None:
    """Put each frozen BatchNorm into the convolution before it."""
    for parent in list(body.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                setattr(parent, name, nn.Identity())


def suppress(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """NMS on pixel-inclusive boxes. It gives the rows that stay, best first."""
    return nms(boxes + boxes.new_tensor([0, 0, 1, 1]), scores, threshold)


def _decode(boxes: Tensor, deltas: Tensor, size: tuple[int, int]) -> Tensor:
    extent = sides(boxes)
    centre = boxes[..., :2] + extent / 2 + deltas[..., :2] * extent
    half = extent * deltas[..., 2:].clamp(max=LARGEST_GROWTH).exp() / 2
    corners = torch.cat([centre - half, centre + half - 1], dim=-1)
    return torch.minimum(corners.clamp(min=0), corners.new_tensor(size * 2) - 1)
