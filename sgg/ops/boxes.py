"""Box arithmetic. A box is (x1, y1, x2, y2), pixel-inclusive: its width is x2 - x1 + 1. Leading axes broadcast."""

import numpy as np


def extent(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2] + 1


def area(boxes: np.ndarray) -> np.ndarray:
    return _product(extent(boxes))


def meet(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The box that two boxes share; inside out if they are apart."""
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], axis=-1)


def enclose(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a[..., :2], b[..., :2]), np.maximum(a[..., 2:], b[..., 2:])], axis=-1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _product(np.maximum(extent(meet(a, b)), 0))


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = intersection(a, b)
    return np.divide(shared, area(a) + area(b) - shared, out=np.zeros_like(shared), where=shared > 0)


def has_area(boxes: np.ndarray) -> np.ndarray:
    """Whether x2 > x1 and y2 > y1: the reference's test, which has no + 1."""
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def clip(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Clip to images of (width, height)."""
    return np.clip(boxes, 0, np.tile(sizes - 1, 2)).astype(np.float32)


def _product(sides: np.ndarray) -> np.ndarray:
    return sides[..., 0] * sides[..., 1]
