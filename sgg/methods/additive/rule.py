"""Softmax after each logit is shifted."""

import numpy as np
import torch
from torch import Tensor

from sgg.data.statistics import Counts
from sgg.methods.rule import Plain


class Additive(Plain):
    shifts: Tensor

    def __init__(self, counts: Counts, *, tau: float) -> None:
        super().__init__()
        examples = np.where(counts.predicates > 0, counts.predicates, counts.predicates.max())
        self.register_buffer("shifts", torch.tensor(tau * np.log(examples), dtype=torch.float32))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return super().forward(logits - self.shifts, classes)
