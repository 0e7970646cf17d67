"""Relation NMS, as EICR's code has it: pairs that are near-copies of each other may not take the same predicate."""

from dataclasses import replace

import numpy as np

from sgg.metrics.ranking import Predictions
from sgg.ops import ragged
from sgg.ops.boxes import iou

TWIN_IOU = 0.5


def suppressed(predictions: Predictions) -> Predictions:
    """In order of probability each pair takes its best predicate, which then scores 0 for its later duplicates.

    A pair that beats all its open duplicates cannot be affected by any of them, so all such pairs choose at once.
    """
    if not len(predictions.pairs):
        return predictions
    scores = predictions.probabilities.copy()
    first, second = _duplicates(predictions)
    while len(first):
        rows, ends = np.unique([first, second], return_inverse=True)
        ours, theirs = ends.reshape(2, -1)
        choice = scores[rows, 1:].argmax(axis=1) + 1
        turn = np.argsort(np.lexsort((*predictions.pairs[rows].T[::-1], -scores[rows, choice])))
        waits = np.bincount(ours[turn[theirs] < turn[ours]], minlength=len(rows)) > 0
        scores[second[~waits[ours]], choice[ours[~waits[ours]]]] = 0
        first, second = first[waits[ours] & waits[theirs]], second[waits[ours] & waits[theirs]]
    return replace(predictions, probabilities=scores)


def _duplicates(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `pairs`, in both orders, whose subjects are twins and whose objects are: same label, and overlapping."""
    pairs, count = predictions.pairs, len(predictions.boxes)
    others = ragged.ordered_pairs(predictions.box_counts)
    others = others[predictions.labels[others[:, 0]] == predictions.labels[others[:, 1]]]
    others = others[iou(*predictions.boxes[others.T]) >= TWIN_IOU]
    box, twin = np.divmod(np.sort(np.append(others @ (count, 1), np.arange(count) * (count + 1))), count)
    offsets = np.searchsorted(box, np.arange(count + 1))

    subjects, spans = ragged.select(offsets, pairs[:, 0])
    rows = ragged.owners(np.diff(spans))
    objects, spans = ragged.select(offsets, pairs[rows, 1])
    rows, wanted = np.repeat(rows, np.diff(spans)), np.repeat(twin[subjects], np.diff(spans)) * count + twin[objects]
    codes = pairs @ (count, 1)
    order = np.argsort(codes)
    found = order[np.searchsorted(codes[order], wanted).clip(max=len(order) - 1)]
    kept = (codes[found] == wanted) & (found != rows)
    return rows[kept], found[kept]
