"""Predicate probabilities for only those pairs that can reach an image's best triplets."""

from collections.abc import Callable

import numpy as np

from sgg.metrics.ranking import TOP
from sgg.ops import ragged

FIRST_ROUND = 128  # pairs of each image. Every further round takes half as many again as have had their turn.


def top_candidate_pairs(
    counts: np.ndarray, scores: np.ndarray, probabilities_of: Callable[[np.ndarray], np.ndarray], ceiling: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [M, 2] and their probabilities, for images with so many objects and these object scores.

    No triplet outscores the product of its two object scores and the decision rule's `ceiling`. So pairs are taken in
    the order of that bound, until it falls below the score of the image's TOP-th best pair. Every ranking is what all
    the pairs would give.
    """
    pairs, sizes = pairs_with_reverses(counts), counts * (counts - 1)
    images, turns = ragged.owners(sizes), ragged.positions(sizes)
    bounds = scores[pairs[:, 0]] * scores[pairs[:, 1]]
    order = np.lexsort((-bounds, images))
    pairs, bounds = pairs[order], bounds[order]

    achieved = np.zeros((len(counts), max(TOP, sizes.max())), np.float32)
    taken: list[np.ndarray] = []
    found: list[np.ndarray] = []
    start, stop = 0, FIRST_ROUND
    while True:
        threshold = np.partition(achieved[:, : max(TOP, start)], -TOP, axis=1)[:, -TOP]
        rows = np.flatnonzero((turns >= start) & (turns < stop) & (bounds * np.float32(ceiling) >= threshold[images]))
        if start and not len(rows):
            return np.concatenate(taken), np.concatenate(found)
        taken.append(pairs[rows])
        found.append(probabilities_of(pairs[rows]))
        achieved[images[rows], turns[rows]] = bounds[rows] * found[-1][:, 1:].max(axis=1)
        start, stop = stop, stop + stop // 4 * 2


def pairs_with_reverses(counts: np.ndarray) -> np.ndarray:
    """Every ordered pair, next to its reverse. Live features pool their union once if they share a chunk."""
    pairs = ragged.ordered_pairs(counts)
    rising = pairs[pairs[:, 0] < pairs[:, 1]]
    return np.hstack([rising, rising[:, ::-1]]).reshape(-1, 2)
