"""Softmax after each logit is scaled."""

import numpy as np
import torch
from torch import Tensor

from sgg.data.statistics import Counts
from sgg.methods.rule import Plain


class Multiplicative(Plain):
    factors: Tensor  # their mean is 1, which background and the predicates that training lacks get

    def __init__(self, counts: Counts) -> None:
        super().__init__()
        seen, factors = np.flatnonzero(counts.predicates[1:]) + 1, np.ones(len(counts.predicates))
        factors[seen] = 1 / counts.predicates[seen] / np.mean(1 / counts.predicates[seen])
        self.register_buffer("factors", torch.tensor(factors, dtype=torch.float32))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return super().forward(logits * self.factors, classes)
