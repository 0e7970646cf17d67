"""From predicate probabilities to each image's best triplets.

A batch has B images, N boxes and M pairs. A triplet scores subject score x object score x probability, in float32.
Ties go to the lower subject, object and predicate, so neither the order of pairs nor the batch changes a ranking.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sgg.metrics.names import KS
from sgg.ops import ragged

TOP = max(KS)
SAMPLE = 5 * TOP


class Ranking(NamedTuple):
    """Each image's best triplets, best first. A place that is not filled has predicate 0."""

    ends: np.ndarray  # [B, TOP, 2] subject and object, as rows of the predicted boxes
    predicates: np.ndarray  # [B, TOP]
    scores: np.ndarray  # [B, TOP]


class Prediction(NamedTuple):
    """One image's part of `Predictions`, with pairs counted within the image."""

    image: int
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    pairs: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True)
class Predictions:
    images: np.ndarray  # [B] indices into the split that is scored
    box_counts: np.ndarray  # [B]
    boxes: np.ndarray  # [N, 4] float32, in pixels of the original image
    labels: np.ndarray  # [N]
    scores: np.ndarray  # [N] float32
    pairs: np.ndarray  # [M, 2] rows of `boxes`; at least one, in any order
    probabilities: np.ndarray  # [M, P + 1] float32, background first

    def constrained(self) -> Ranking:
        """The ranking with the graph constraint: one predicate for each pair."""
        rows, filled = self._best_pairs
        predicates, scores = self._best_predicates(rows)
        return Ranking(self.pairs[rows], predicates * filled, scores * filled)

    def unconstrained(self, per_pair: int | None = None) -> Ranking:
        """The ranking with all of each pair's predicates, or its best few.

        No other pair can beat the TOP best pairs' best.
        """
        rows, filled = self._best_pairs
        probabilities = self.probabilities[rows, 1:]
        scores = probabilities * self._pair_scores[rows, None]
        allowed = np.broadcast_to(filled[..., None], scores.shape)
        if per_pair is not None and per_pair < scores.shape[2]:
            keys = _sort_keys(probabilities)
            allowed = allowed & (keys <= np.partition(keys, per_pair - 1)[..., per_pair - 1, None])
        keys = _sort_keys(np.where(allowed, scores, np.float32(-1)).reshape(len(rows), -1))
        keys.partition(TOP - 1)
        place, predicate = np.divmod(np.sort(keys[:, :TOP]) & 0xFFFFFFFF, scores.shape[2])
        chosen = np.arange(len(rows))[:, None], place, predicate
        ends = self.pairs[rows[chosen[:2]]]
        return Ranking(ends, (predicate + 1) * allowed[chosen], scores[chosen] * allowed[chosen])

    def leading_rows(self) -> list[np.ndarray]:
        """For each image, the rows of `pairs` that its rankings draw on."""
        if not len(self.pairs):
            return [np.zeros(0, np.int64)] * len(self.images)
        return [rows[filled] for rows, filled in zip(*self._best_pairs, strict=True)]

    @cached_property
    def _pair_scores(self) -> np.ndarray:
        return self.scores[self.pairs[:, 0]] * self.scores[self.pairs[:, 1]]

    @cached_property
    def _best_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """[B, TOP] rows of `pairs`, and whether each place is filled."""
        image, rows = ragged.owners(self.box_counts)[self.pairs[:, 0]], np.arange(len(self.pairs))
        if len(rows) > 2 * SAMPLE * len(self.images):
            # Finding each pair's best predicate is most of the work. A threshold from the likeliest pairs spares it.
            bounds = _falling(image, self._pair_scores * self.probabilities.max())
            sample = np.flatnonzero(bounds <= self._nth(bounds, SAMPLE)[image])
            rows = np.flatnonzero(bounds <= self._nth(self._best_keys(image, sample), TOP)[image])
        keys = self._best_keys(image, rows)
        leading = keys <= self._nth(keys, TOP)[image[rows]]  # sorting values is far quicker than sorting indices
        rows, keys = rows[leading], keys[leading]
        order = np.argsort(self.pairs[rows, 0] * len(self.boxes) + self.pairs[rows, 1], kind="stable")
        order = rows[order[np.argsort(keys[order], kind="stable")]]
        counts = np.bincount(image[rows], minlength=len(self.images))
        filled = np.arange(TOP) < counts[:, None]
        return order[(ragged.offsets_of(counts)[:-1, None] + np.arange(TOP)) * filled], filled

    def _best_predicates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best predicate of each of these pairs, and its score."""
        predicates = self.probabilities[rows, 1:].argmax(axis=-1) + 1
        return predicates, self._pair_scores[rows] * self.probabilities[rows, predicates]

    def _best_keys(self, image: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _falling(image[rows], self._best_predicates(rows)[1])

    def _nth(self, keys: np.ndarray, place: int) -> np.ndarray:
        """[B] each image's key at a place, counted from 1. With too few, one that is past all of the image's."""
        keys, ends = np.sort(keys), np.arange(len(self.images)) << 32
        rows = np.searchsorted(keys, ends - (1 << 31)) + place - 1
        return np.minimum(np.append(keys, ends[-1])[rows.clip(max=len(keys))], ends)


def _falling(image: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that sort by image and then by falling score."""
    return (image << 32) - scores.view(np.int32).clip(0)


def _sort_keys(scores: np.ndarray) -> np.ndarray:
    """Integers that sort by falling score and then by position on the last axis, which their low half holds.

    The bits of float32 numbers that are not negative sort as the numbers do. Negative numbers come last.
    """
    bits = (scores + np.float32(0)).view(np.int32).astype(np.int64)  # adding 0 turns -0 into 0
    bits *= -(1 << 32)
    bits += np.arange(scores.shape[-1])
    return bits
