"""Putting the ground truth's boxes in place of a file's, in PredCls and SGCls."""

import numpy as np

from sgg.metrics.ranking import Prediction
from sgg.ops.boxes import clip

BOX_SLACK = 2  # pixels by which a given box may be off, after a resize and back


def distances(given: np.ndarray, true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """[n, t] the distance from each given box to each true one, by the corner that is furthest off."""
    return np.abs(clip(given, size)[:, None] - true).max(axis=2)


def on_true_boxes(
    prediction: Prediction, distance: np.ndarray, boxes: np.ndarray, labels: np.ndarray, mode: str
) -> Prediction:
    """The file may reorder the true boxes, skip some, or give each triplet its own copies of them."""
    match = _match(distance, prediction.labels[:, None] != labels, labels_count=mode == "predcls")
    if mode == "predcls":
        prediction = prediction._replace(labels=labels[match], scores=np.ones_like(prediction.scores))
    prediction = prediction._replace(boxes=boxes[match])
    return prediction if len(set(match.tolist())) == len(match) else _merged(prediction, match)


def _match(distance: np.ndarray, mislabelled: np.ndarray, *, labels_count: bool) -> np.ndarray:
    """[n] each given box's true one. Among those that are close, the same label goes first, then the nearest."""
    cost = np.where(distance <= BOX_SLACK, 2 * mislabelled + distance / (2 * BOX_SLACK), np.inf)
    in_order = (cost + 1 - np.eye(*cost.shape)).argmin(axis=1)  # a file that keeps the order is taken at its word
    if len(set(in_order.tolist())) == len(in_order):
        return in_order
    if len(cost) <= cost.shape[1]:  # true boxes can be identical, and then each may be given once
        from scipy.optimize import linear_sum_assignment

        wanted = cost if labels_count else distance
        misfit = wanted > wanted.min(axis=1, keepdims=True)
        if not misfit[assigned := linear_sum_assignment(misfit)].any():
            return assigned[1]
    return cost.argmin(axis=1)


def _merged(prediction: Prediction, match: np.ndarray) -> Prediction:
    """One box for each true box and one row for each pair, as the graph constraint asks.

    A box takes the label and score of its best copy, and each predicate the best score that any copy gave it.
    """
    by_score = np.argsort(-prediction.scores, kind="stable")
    true, first = np.unique(match[by_score], return_index=True)
    kept, place = by_score[first], np.searchsorted(true, match)
    best = prediction.scores[kept][place]
    shares = np.divide(prediction.scores, best, out=np.ones_like(best), where=best > 0)
    pairs, rows = np.unique(place[prediction.pairs], axis=0, return_inverse=True)
    probabilities = np.zeros((len(pairs), prediction.probabilities.shape[1]), np.float32)
    np.maximum.at(probabilities, rows, prediction.probabilities * shares[prediction.pairs].prod(axis=1, keepdims=True))
    boxes, labels, scores = (column[kept] for column in (prediction.boxes, prediction.labels, prediction.scores))
    return Prediction(prediction.image, boxes, labels, scores, pairs, probabilities)
