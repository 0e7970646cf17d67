"""The interface of a decision rule, and the plain one. A rule needs no training."""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn

from sgg.data.statistics import Counts
from sgg.errors import InputError


class Rule(nn.Module, ABC):
    """A user's own is made as `Class(counts, **decision_options)`."""

    ceiling = math.inf  # no score is higher. With a finite one, pairs of unlikely objects are skipped.

    def __init__(self, counts: Counts | None = None) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        """The scores [M, P + 1] that label and rank pairs, none negative, from logits and classes [M, 2]."""


class Plain(Rule):
    ceiling = 1.0

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return logits.softmax(dim=1)


class CheckedRule(Rule):
    """A user's rule, checked. Ranking would go wrong in silence on scores that are negative or above the ceiling."""

    def __init__(self, rule: Rule, name: str) -> None:
        super().__init__()
        self.rule, self.name, self.ceiling = rule, name, rule.ceiling

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        scores = self.rule(logits, classes)
        if scores.shape != logits.shape or ((scores < 0) | (scores[:, 1:] > self.ceiling).any(1, keepdim=True)).any():
            raise InputError(f"{self.name} must give a score from 0 to its ceiling for each logit, as softmax does.")
        return scores
