"""CAModule's four training distributions (its Eqs. 21 to 24), and its Rules 1 and 2, which infer unseen pairs."""

from typing import NamedTuple, Self

import numpy as np

from sgg.data.statistics import Statistics


class Distributions(NamedTuple):
    objects: np.ndarray  # O [C + 1]
    cooccurrence: np.ndarray  # C [C + 1, C + 1], symmetric
    pairs: np.ndarray  # P [C + 1, C + 1], subject by object
    predicates: np.ndarray  # R [P], without background

    @classmethod
    def of(cls, counts: Statistics) -> Self:
        objects, pairs, predicates = counts.objects, counts.pairs, counts.predicates[1:]
        return cls(
            objects / max(objects.sum(), 1),
            (pairs + pairs.T) / (objects[:, None] + objects).clip(1),
            pairs / max(pairs.sum(), 1),
            predicates / max(predicates.sum(), 1),
        )


def similarity(vectors: np.ndarray, alpha: float) -> np.ndarray:
    """Eq. 40, alpha cos + (1 - alpha) / (1 + distance), on the vectors as stored. A zero vector is like no other."""
    vectors = vectors.astype(np.float64)
    products = vectors @ vectors.T
    squares = products.diagonal()
    norms = np.sqrt(np.outer(squares, squares))
    cosine = np.divide(products, norms, out=np.zeros_like(products), where=norms > 0)
    distance = np.sqrt((squares[:, None] + squares - 2 * products).clip(0))
    return (alpha * cosine + (1 - alpha) / (1 + distance)) * (norms > 0)


def infer_pairs(pairs: np.ndarray, similar: np.ndarray, beta: float) -> np.ndarray:
    """Give an unseen pair the largest S x P among seen pairs that differ in one class with S > beta; renormalise."""
    inferred = np.zeros_like(pairs)
    for label, row in enumerate(similar):
        others = np.flatnonzero(row > beta)
        as_subject = (row[others, None] * pairs[others]).max(axis=0, initial=0)  # Rule 1
        as_object = (row[others] * pairs[:, others]).max(axis=1, initial=0)  # Rule 2
        inferred[label] = np.maximum(inferred[label], as_subject)
        inferred[:, label] = np.maximum(inferred[:, label], as_object)
    completed = np.where(pairs > 0, pairs, inferred)
    return completed / completed.sum()
