"""What a decision rule is, the plain one, and the two forms of logit adjustment. A rule needs no training."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from sgg.data.statistics import Counts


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


class Additive(Plain):
    """Logit adjustment (Menon et al., 2021): takes tau x the log of each class's frequency off its logit."""

    shifts: Tensor

    def __init__(self, counts: Counts, *, tau: float = 1) -> None:
        super().__init__()
        examples = np.where(counts.predicates > 0, counts.predicates, counts.predicates.max())
        self.register_buffer("shifts", torch.tensor(tau * np.log(examples), dtype=torch.float32))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return super().forward(logits - self.shifts, classes)


class Multiplicative(Plain):
    """CAModule's 'vanilla' logit adjustment: multiplies each logit by the inverse of its predicate's count."""

    factors: Tensor  # their mean is 1, which background and the predicates that training lacks get

    def __init__(self, counts: Counts) -> None:
        super().__init__()
        seen, factors = np.flatnonzero(counts.predicates[1:]) + 1, np.ones(len(counts.predicates))
        factors[seen] = 1 / counts.predicates[seen] / np.mean(1 / counts.predicates[seen])
        self.register_buffer("factors", torch.tensor(factors, dtype=torch.float32))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return super().forward(logits * self.factors, classes)
