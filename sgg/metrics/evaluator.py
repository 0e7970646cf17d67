"""The evaluator: it takes predictions a batch at a time and keeps only the rank at which each relation is hit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sgg.data.scenes import Scenes
from sgg.metrics.matching import MISSED, candidates, detected_boxes
from sgg.metrics.open_images import OpenImages
from sgg.metrics.ranking import TOP, Predictions
from sgg.metrics.recall import image_recall, over_present, recalls
from sgg.ops import ragged

PROBABILITIES_AT_ONCE = 1 << 21


class Summary(NamedTuple):
    scores: dict[str, float | None]
    per_predicate: dict[str, list[float | None]]  # position 0 is predicate 1; None for one that the split lacks
    ranks: dict[str, np.ndarray]  # [R] for each ranking
    seconds: float = 0.0  # that a model took for the split, scoring included


def batch_cost(num_pairs: int | np.ndarray, num_predicates: int) -> np.ndarray:
    """What an image adds to the size of a batch, which should end soon after PROBABILITIES_AT_ONCE."""
    return np.maximum(num_pairs, TOP) * num_predicates


class Evaluator:
    """Scores one split. An image that gets no prediction scores 0.

    `num_predicates` leaves out background, and `zero_shot` marks each of the split's relations. Where boxes are
    `detected`, the scores include `detected_pairs`, which no R@K can exceed.
    """

    def __init__(
        self,
        truth: Scenes,
        num_predicates: int,
        zero_shot: np.ndarray,
        *,
        open_images: bool = False,
        detected: bool = False,
    ) -> None:
        self._truth, self._num_predicates, self.zero_shot = truth, num_predicates, zero_shot
        self._ranks = {
            name: np.full(len(truth.relations), MISSED, np.uint8) for name in ("constrained", "unconstrained")
        }
        self._open_images = OpenImages(truth, num_predicates) if open_images else None
        self._detected = np.zeros(len(truth.relations), bool) if detected else None

    def add(self, predictions: Predictions) -> None:
        truth = self._truth.take(predictions.images)
        rows, _ = ragged.select(self._truth.relation_offsets, predictions.images)
        if self._detected is not None:
            self._detected[rows] = detected_boxes(truth, predictions)[truth.relation_boxes].all(axis=1)
        if not len(predictions.pairs):
            return
        for name, ranking in zip(self._ranks, (predictions.constrained(), predictions.unconstrained()), strict=True):
            self._ranks[name][rows] = candidates(truth, predictions, ranking).first_hits(len(rows))
        if self._open_images:
            self._open_images.add(predictions, truth, rows)

    @property
    def tallies(self) -> list[np.ndarray]:
        """The arrays that hold the results so far, for merging with another worker's."""
        detected = [] if self._detected is None else [self._detected]
        return [*self._ranks.values(), *detected, *(self._open_images.tallies if self._open_images else ())]

    def merge(self, others: Sequence[list[np.ndarray]]) -> None:
        """Take in the tallies of evaluators that were given other images. Only ranks are bytes, and start high."""
        for other in others:
            for ours, theirs in zip(self.tallies, other, strict=True):
                (np.minimum if ours.dtype == np.uint8 else np.maximum)(ours, theirs, out=ours)

    def summary(self) -> Summary:
        scores, per_predicate = recalls(self._truth, self._num_predicates, self.zero_shot, self._ranks)
        if self._open_images:
            more_scores, more_per_predicate = self._open_images.summary()
            scores.update(more_scores)
            per_predicate.update(more_per_predicate)
        if self._detected is not None:
            scores["detected_pairs"] = image_recall(self._truth.relation_images)(self._detected).item()
        present = np.bincount(self._truth.relations[:, 2], minlength=self._num_predicates + 1)[1:] > 0
        known = {name: np.where(present, each, None).tolist() for name, each in per_predicate.items()}
        return Summary(scores | over_present(scores, present.mean()), known, self._ranks)
