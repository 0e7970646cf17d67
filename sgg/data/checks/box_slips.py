"""Boxes that were written in another convention than the one asked for, and which convention that seems to be."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sgg.data.transforms import resized
from sgg.ops.boxes import iou

MOST_IMAGES = 200  # that are looked at
CLOSE_IOU = 0.7  # boxes seldom come this close by chance
FEWEST_BOXES = 3  # that have to speak for another reading
SIZE_STEP, FEWEST_IN_GROUP = 1.25, 20  # images within that factor are also judged apart, if so many boxes speak
FAR_OUTSIDE = 0.1  # of the image's side


class ImageBoxes(NamedTuple):
    """One image's boxes, as given and as annotated."""

    given: np.ndarray  # [n, 4] as the file has them
    true: np.ndarray  # [t, 4]
    size: np.ndarray  # [2] width, height


Reading = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from a file's boxes and the image's size to corners

CORNERS, SIZES = "x1, y1, x2, y2", "x, y, width, height"
ORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    CORNERS: lambda boxes: boxes,
    SIZES: lambda boxes: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
    "centre x, centre y, width, height": lambda b: np.hstack([b[:, :2] - b[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2]),
    "y1, x1, y2, x2": lambda boxes: boxes[:, [1, 0, 3, 2]],
}


def box_slip(images: Sequence[ImageBoxes], order: str, fewest: int = FEWEST_BOXES) -> str | None:
    """What is wrong with predicted or detected boxes that should be in this order and in pixels, if the file shows it.

    It does if another reading finds far more of the true boxes. A poor detector is poor in every reading.
    """
    images = [image for image in images if len(image.given)]
    images = images[:: len(images) // MOST_IMAGES + 1]
    if not images:
        return None
    if slip := _better_reading(images, order, fewest, 1 / 20):
        return slip
    # A wrong frame may fit the most common size of image, and show only in the others.
    by_size = defaultdict(list)
    for image in images:
        by_size[int(np.log(image.size.max()) / np.log(SIZE_STEP))].append(image)
    for alike in by_size.values():
        if len(alike) < len(images) and (slip := _better_reading(alike, order, FEWEST_IN_GROUP, 1 / 5)):
            return f"in images of about {alike[0].size.max():g} pixels, {slip}"
    if max(image.given.max() for image in images) <= 2:
        return "the boxes seem to be fractions of the image"
    boxes = np.concatenate([ORDERS[order](image.given) for image in images])
    if is_common((boxes[:, 2:] < boxes[:, :2] - 1).any(axis=1)):
        return f"many boxes end before they start, as if they were {SIZES}"
    return far_outside(boxes, np.concatenate([np.tile(image.size, (len(image.given), 1)) for image in images]))


def _better_reading(images: Sequence[ImageBoxes], order: str, fewest: int, share: float) -> str | None:
    """A reading that finds twice as many true boxes, and beyond that `fewest` and that share of them all."""
    total = sum(len(image.true) for image in images)
    as_given = _found(images, lambda boxes, size: ORDERS[order](boxes))
    others = {} if as_given > total / 2 else _other_readings(images, order)
    counts = {name: _found(images, reading) for name, reading in others.items()}
    if counts and counts[best := max(counts, key=counts.__getitem__)] >= 2 * as_given + max(fewest, share * total):
        return f"the boxes seem to be {best}: read so, they find {counts[best]} true boxes, and as given {as_given}"
    return None


def far_outside(boxes: np.ndarray, sizes: np.ndarray) -> str | None:
    """A complaint if many of these corners [n, 4] lie far outside their images' sizes."""
    outside = (boxes[:, 2:] > (1 + FAR_OUTSIDE) * sizes).any(axis=1)
    if is_common(outside):
        return f"{outside.mean():.0%} of the boxes reach far past their image, as if drawn on a larger copy of it"
    return None


def is_common(flawed: np.ndarray, share: float = 0.2) -> bool:
    """Whether that share is flawed, and enough not to be a few bad boxes: ten, or half of a very small file."""
    return bool(flawed.sum() >= max(FEWEST_BOXES, min(10, len(flawed) / 2), share * len(flawed)))


def _other_readings(images: Sequence[ImageBoxes], order: str) -> dict[str, Reading]:
    """Other ways to read the boxes, by name. The more usual ones come first, and win a tie."""

    def reading(name: str, zoom: Callable[[np.ndarray], np.ndarray]) -> Reading:
        return lambda boxes, size: ORDERS[name](boxes) * np.tile(zoom(size), 2)

    readings = {name: reading(name, np.ones_like) for name in ORDERS if name != order}
    for name in (order, *readings):
        readings["fractions of the image" + ("" if name == order else f", as {name}")] = reading(
            name, lambda size: size
        )
    readings["in the reference's resized frame, whose shorter side is 600"] = reading(
        order, lambda size: size / resized(size[None])[0]
    )
    # Both kinds of box reach about equally far into their images, which gives any other scale.
    ends = [(ORDERS[order](image.given)[:, 2:], image.true[:, 2:], image.size) for image in images]
    frames: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "on images that were scaled": np.ones_like,
        "on images that were resized to one width and height": lambda size: size,
        "on images that were resized to one shorter side": lambda size: np.full(2, size.min()),
        "on images that were resized to one longer side": lambda size: np.full(2, size.max()),
    }
    for name, frame in frames.items():
        given = np.concatenate([given * frame(size) / size for given, _, size in ends])
        true = np.concatenate([true / size for _, true, size in ends])
        factor = np.quantile(true, 0.97, axis=0) / np.quantile(given, 0.97, axis=0).clip(1e-9)
        readings[name] = reading(order, lambda size, frame=frame, factor=factor: factor * frame(size))  # type: ignore[misc]
    return readings


def _found(images: Sequence[ImageBoxes], reading: Reading) -> int:
    overlaps = (iou(image.true[:, None], reading(image.given, image.size).astype(np.float32)) for image in images)
    return sum(int((overlap.max(axis=1) >= CLOSE_IOU).sum()) for overlap in overlaps)
