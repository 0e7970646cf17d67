"""The frame in which a model sees boxes: the reference's resized image, mirrored in a flipped training view."""

from dataclasses import replace

import numpy as np

from sgg.data.scenes import Scenes

SHORT_SIDE, LONG_SIDE = 600, 1000


def resized(sizes: np.ndarray, short_side: int = SHORT_SIDE) -> np.ndarray:
    """The input size for each (width, height): a shorter side of 600 unless the longer would pass 1000, or to scale."""
    sizes, limit = sizes.astype(np.float64), short_side * LONG_SIDE / SHORT_SIDE
    short, long = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
    side = np.where(long / short * short_side > limit, np.round(limit * short / long), short_side).clip(1)
    return np.where(sizes == short, side, np.floor(side * long / short))


def in_frame(scenes: Scenes, flipped: np.ndarray | bool = False) -> Scenes:
    """`flipped` has one entry for each image, or one for all."""
    sizes = resized(scenes.sizes)
    boxes = (scenes.boxes * np.tile(sizes / scenes.sizes, 2)[scenes.box_images]).astype(np.float32)
    turned = np.broadcast_to(flipped, len(scenes))[scenes.box_images]
    boxes[turned] = mirrored(boxes[turned], sizes[scenes.box_images[turned], :1])
    return replace(scenes, sizes=sizes.astype(np.float32), boxes=boxes)


def mirrored(boxes: np.ndarray, widths: np.ndarray | float) -> np.ndarray:
    turned = boxes.copy()
    turned[:, [0, 2]] = widths - 1 - boxes[:, [2, 0]]
    return turned
