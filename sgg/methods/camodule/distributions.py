"""CAModule's four training distributions (its Eqs. 21 to 24), and its Rules 1 and 2, which infer unseen pairs."""

from typing import NamedTuple, Self

import numpy as np

from sgg.data.statistics import Counts


class Distributions(NamedTuple):
    objects: np.ndarray  # O [C + 1]
    cooccurrence: np.ndarray  # C [C + 1, C + 1], symmetric
    pairs: np.ndarray  # P [C + 1, C + 1], subject by object
    predicates: np.ndarray  # R [P], without background

    @classmethod
    def of(cls, counts: Counts) -> Self:
        objects, pairs, predicates = counts.objects, counts.pairs, counts.predicates[1:]
        return cls(
            objects / max(objects.sum(), 1),
            (pairs + pairs.T) / (objects[:, None] + objects).clip(1),
            pairs / max(pairs.sum(), 1),
            predicates / max(predicates.sum(), 1),
        )

    def with_rules(self, word_vectors: np.ndarray | None, alpha: float, beta: float) -> Self:
        if word_vectors is None:
            return self
        return self._replace(pairs=infer_pairs(self.pairs, similarity(word_vectors, alpha), beta))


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


def pair_recall(seen: np.ndarray, completed: np.ndarray, annotated: np.ndarray) -> dict[str, float | None]:
    """How much Rules 1 and 2 infer: of the unseen class pairs among `annotated` [R, 2], and of all unseen ones."""
    wanted = np.zeros(seen.shape, bool)
    wanted[*annotated.T] = True
    groups = {"zpR": wanted & (seen == 0), "inferred_pairs": np.pad(seen[1:, 1:] == 0, (1, 0))}
    return {name: 100 * float((completed[mask] > 0).mean()) if mask.any() else None for name, mask in groups.items()}
