"""The clock, and the yardstick."""

import time
from collections.abc import Callable

import torch
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone


def cpu_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The least, since a shared host only ever adds time. It counts all of this process's threads."""
    times = []
    for _ in range(1 + repeats):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return min(times)


@torch.no_grad()
def yardstick() -> float:
    """Y: one forward pass of torchvision's ResNeXt-101-32x8d with FPN on a 608x800 image."""
    network, image = (
        resnet_fpn_backbone(backbone_name="resnext101_32x8d", weights=None).eval(),
        torch.rand(1, 3, 608, 800),
    )
    return cpu_seconds(lambda: network(image))
