"""The rule itself, and the smoothing of its counts."""

import numpy as np
import torch
from torch import Tensor

from sgg.data.statistics import Counts
from sgg.methods.bayes import DEFAULT
from sgg.methods.camodule.distributions import similarity
from sgg.methods.rule import Rule

# Pseudo-counts: how many examples each estimate needs to outweigh the coarser one that it is shrunk toward.
OWN_PAIR, SIMILAR_PAIRS, ONE_CLASS = 10, 20, 20
SHARPNESS = 4  # a similar pair's examples count as its similarity to this power


class Bayes(Rule):
    prior: Tensor  # [C + 1, C + 1, P] q(predicate | classes)
    seen: Tensor  # [C + 1, C + 1, P] whether training has the triplet
    worth: Tensor  # [P] of a hit

    def __init__(
        self,
        counts: Counts,
        *,
        gamma: float = DEFAULT.gamma,
        mix: float = DEFAULT.mix,
        unseen: float = DEFAULT.unseen,
        alpha: float = DEFAULT.alpha,
        beta: float = DEFAULT.beta,
    ) -> None:
        super().__init__()
        self.mix, self.unseen = mix, unseen
        triplets, examples, vectors = counts.table(), counts.predicates[1:], counts.word_vectors
        similar = np.zeros(triplets.shape[:2]) if vectors is None else similarity(vectors, alpha)
        neighbours = np.where((similar > beta) & ~np.eye(len(similar), dtype=bool), similar**SHARPNESS, 0)
        rarity = np.where(examples > 0, examples.sum() / examples.clip(1) / len(examples), 0)
        self.register_buffer("prior", torch.from_numpy(smoothed(triplets, neighbours.astype(np.float32))))
        self.register_buffer("seen", torch.from_numpy(triplets > 0))
        self.register_buffer("worth", torch.tensor(1 - gamma + gamma * rarity, dtype=torch.float32))
        self.ceiling = float(self.worth.max())

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Whether a pair is related is the model's call alone. The counts have a say in how."""
        logits, (subject, object_) = logits.float(), classes.T
        chances = torch.lerp(logits[:, 1:].softmax(dim=1), self.prior[subject, object_], self.mix)
        chances = torch.where(self.seen[subject, object_], chances, self.unseen * chances)
        related = (logits[:, 1:].logsumexp(dim=1, keepdim=True) - logits[:, :1]).sigmoid()
        return torch.cat([1 - related, chances / chances.sum(dim=1, keepdim=True) * related * self.worth], dim=1)


def smoothed(triplets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """q from counts [C + 1, C + 1, P], and the weight [C + 1, C + 1] with which one class stands in for another."""

    def shares(counts: np.ndarray) -> np.ndarray:
        return counts / counts.sum(axis=-1, keepdims=True)

    overall = shares(triplets.sum(axis=(0, 1)) + 0.5)
    by_subject, by_object = (shares(triplets.sum(axis=axis) + ONE_CLASS * overall) for axis in (1, 0))
    independent = shares(by_subject[:, None] * by_object / overall)
    borrowed = np.tensordot(neighbours, triplets, 1) + neighbours @ triplets  # CAModule's Rules 1 and 2
    return shares(triplets + OWN_PAIR * shares(borrowed + SIMILAR_PAIRS * independent))
