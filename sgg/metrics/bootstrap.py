"""How much of a score is luck: resampling a split's images, given the rank at which each relation was hit."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from sgg.data.scenes import triplet_codes

FAMILIES = ("R", "mR", "F", "zR", "mT")
REPLICATES, FOLDS = 1000, 5


class Truth(NamedTuple):
    """A split's R relations, as a trial stores them."""

    image: np.ndarray  # [R]
    triplet: np.ndarray  # [R, 3]
    zero_shot: np.ndarray  # [R]
    num_predicates: int


class Gain(NamedTuple):
    value: float
    low: float
    high: float


class _Groups:
    """Recall of each group of relations, under B weightings of the images: `weights` is [I, B]."""

    def __init__(self, images: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> None:
        _, self.example, self._groups = np.unique(groups, return_index=True, return_inverse=True)
        _, cell, sizes = np.unique(self._groups * len(weights) + images, return_inverse=True, return_counts=True)
        self._images, self._shares, self._weights = images, (1 / sizes[cell]).astype(np.float32), weights
        holders = self._total(np.ones(len(images), bool))
        self.present = holders > 0
        self._scale = np.divide(100, holders, out=np.zeros_like(holders), where=self.present)

    def __call__(self, hit: np.ndarray) -> np.ndarray:
        """[groups, B], 0 where a weighting has no image of the group."""
        return self._total(hit) * self._scale

    def _total(self, rows: np.ndarray) -> np.ndarray:
        entries = self._shares[rows], (self._groups[rows], self._images[rows])
        return csr_array(entries, (len(self.example), len(self._weights))) @ self._weights


class Weighted:
    """The scores of a split under B weightings of its images. A group that a weighting lacks leaves its mean."""

    def __init__(self, truth: Truth, weights: np.ndarray) -> None:
        images, predicates, unseen = truth.image, truth.triplet[:, 2], truth.zero_shot
        self._unseen = unseen
        self._all, self._zero = (_Groups(each, 0 * each, weights) for each in (images, images[unseen]))
        self._predicates = _Groups(images, predicates, weights)
        self._triplets = _Groups(images, triplet_codes(truth.triplet), weights)
        _, owner = np.unique(predicates[self._triplets.example], return_inverse=True)
        self._owners = csr_array((np.ones(len(owner), np.float32), (owner, np.arange(len(owner)))))
        self._kinds = (self._owners @ self._triplets.present).clip(1)
        self._per_predicate = len(self._kinds) / truth.num_predicates / self._predicates.present.sum(axis=0).clip(1)

    @classmethod
    def resampled(cls, truth: Truth) -> Self:
        """The first weighting is the split itself. The others draw its images with replacement, always the same way."""
        count, random = truth.image.max() + 1, np.random.default_rng(0)
        draws = [np.bincount(random.integers(count, size=count), minlength=count) for _ in range(REPLICATES)]
        return cls(truth, np.stack([np.ones(count), *draws], axis=1, dtype=np.float32))

    def scores(self, hit: np.ndarray) -> dict[str, np.ndarray]:
        """[B] for each family. Without a zero-shot relation there is no zR."""
        [recall], mean_recall = self._all(hit), self._predicates(hit).sum(axis=0) * self._per_predicate
        scores = {"R": recall, "mR": mean_recall, "F": 2 * recall * mean_recall / (recall + mean_recall).clip(1e-9)}
        if self._unseen.any():
            scores["zR"] = np.where(self._zero.present[0], self._zero(hit[self._unseen])[0], np.nan)
        return scores | {"mT": (self._owners @ self._triplets(hit) / self._kinds).sum(axis=0) * self._per_predicate}


def gain(differences: np.ndarray) -> Gain:
    """A gain with its 95% interval, from [seeds, B] differences between two methods under `Weighted.resampled`.

    Its variance has two parts: the luck of the images that all seeds share, which the replicates show, and all that
    differs between seeds, which only a few values show. docs/report.md explains how they are weighed.
    """
    observed, seeds = differences[:, 0].astype(np.float64), len(differences)
    replicates = differences[:, 1:][:, np.isfinite(differences[:, 1:]).all(axis=0)].astype(np.float64)
    covariance, normal = np.atleast_2d(np.cov(replicates)), ndtri(0.975)
    if seeds == 1:
        square = normal**2 * covariance.item()
    else:
        of_images = max(0, covariance[~np.eye(seeds, dtype=bool)].mean())
        of_seeds = observed.var(ddof=1) / seeds
        uncertain = max(0, of_seeds - (0.1 if seeds == 2 else 0.2) * of_images)
        square = normal**2 * (of_images + of_seeds) + (stdtrit(seeds - 1, 0.975) ** 2 - normal**2) * uncertain
    value, reach = float(observed.mean()), float(np.sqrt(square))
    return Gain(value, value - reach, value + reach)


def cross_validated(truth: Truth, hits: Sequence[np.ndarray], family: str) -> float:
    """The score that picking the best of these candidates really earns: each fold gets the best on the other folds."""
    folds = np.arange(truth.image.max() + 1) % FOLDS
    others = Weighted(truth, (folds[:, None] != np.arange(FOLDS)).astype(np.float32))
    winners = np.argmax([others.scores(hit)[family] for hit in hits], axis=0)
    held_out = np.stack(hits)[winners[folds[truth.image]], np.arange(len(truth.image))]
    return Weighted(truth, np.ones((len(folds), 1), np.float32)).scores(held_out)[family].item()
