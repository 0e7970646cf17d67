"""Finding the usual slips in a file of predictions, each of which would only show as a very low score."""

import numpy as np

from sgg.data.checks.box_slips import CORNERS, MOST_IMAGES, ImageBoxes, box_slip
from sgg.data.scenes import Scenes
from sgg.metrics.matching import IOU_THRESHOLD
from sgg.metrics.ranking import Prediction
from sgg.ops.boxes import iou

FEWEST_CASES = 5  # that have to speak for another reading
BOX_FORM = f"A box is {CORNERS}, in pixels of the original image."


class Slips:
    """Compares a file's first images with the ground truth, both as they are written and as a slip would have it."""

    def __init__(self, truth: Scenes, mode: str) -> None:
        self._truth, self._mode = truth, mode
        self._images: list[ImageBoxes] = []
        self._labels = [np.zeros((0, 2), int)]  # true and given, for each true box that is found
        self._predicates = [
            np.zeros((0, 4), int)
        ]  # true, as given, with background last, and whether the last column leads

    @property
    def has_enough(self) -> bool:
        return len(self._images) >= MOST_IMAGES

    def add(self, prediction: Prediction) -> None:
        truth, rows = self._truth, self._truth.box_rows(prediction.image)
        self._images.append(ImageBoxes(prediction.boxes, truth.boxes[rows], truth.sizes[prediction.image]))
        if not len(prediction.pairs):
            return
        found = iou(truth.boxes[rows][:, None], prediction.boxes) >= IOU_THRESHOLD
        surest = (found * (1 + prediction.scores)).argmax(axis=1)
        self._labels.append(np.column_stack([truth.labels[rows], prediction.labels[surest]])[found.any(axis=1)])

        subject, object_, predicate = truth.relations[truth.relation_rows(prediction.image)].T
        met = found[subject][:, prediction.pairs[:, 0]] & found[object_][:, prediction.pairs[:, 1]]
        chances = prediction.probabilities[
            (met * (1 + prediction.scores[prediction.pairs].prod(axis=1))).argmax(axis=1)
        ]
        readings = chances[:, 1:].argmax(axis=1) + 1, chances[:, :-1].argmax(axis=1) + 1
        last_leads = np.full(
            len(chances), (prediction.probabilities.argmax(axis=1) == chances.shape[1] - 1).mean() > 0.5
        )
        self._predicates.append(np.column_stack([predicate, *readings, last_leads])[met.any(axis=1)])

    def found(self) -> str | None:
        """A sentence about the first slip that the images show."""
        if self._mode == "sgdet" and (slip := box_slip(self._images, CORNERS)):
            return f"{slip}. {BOX_FORM}"
        true, given = np.concatenate(self._labels).T
        if self._mode != "predcls" and _is_far_better(true, given + 1, given) and _knows_classes(true, given + 1):
            return "the labels seem to count from 0. They count from 1, and 0 is background."
        true, given, shifted, last_leads = np.concatenate(self._predicates).T
        if _is_far_better(true, shifted, given) and (_knows_classes(true, shifted) or last_leads.mean() > 0.5):
            return "predicate_probs seems to have background last. It goes first, and predicate 1 second."
        return None


def _is_far_better(true: np.ndarray, other: np.ndarray, given: np.ndarray) -> bool:
    return bool((other == true).sum() >= 2 * (given == true).sum() + max(FEWEST_CASES, len(true) / 10))


def _knows_classes(true: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether it is more than one answer for all, which may be the most frequent class by luck."""
    counts = np.bincount(true)
    return bool((np.bincount(true, predicted == true)[counts > 0] / counts[counts > 0]).sum() > 1.5)
