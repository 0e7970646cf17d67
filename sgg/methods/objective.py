"""What a training objective is, and the plain one."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sgg.data.statistics import Counts


class Objective(nn.Module, ABC):
    """A user's own is made as `Class(counts, **objective_options)`. Its buffers are saved in checkpoints."""

    def __init__(self, counts: Counts | None = None) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        """The named terms whose sum is the loss, from logits [M, P + 1], predicates [M] and uniform draws [M]."""

    def loss(self, logits: Tensor, targets: Tensor, step: int) -> Tensor:
        """The sum of its terms, with draws from torch's generator: for a training loop other than ours."""
        draws = torch.rand(len(targets), device=targets.device)
        with torch.autocast(logits.device.type, enabled=False):
            return torch.stack(list(self(logits.float(), targets, draws, step).values())).sum()

    def curves(self, step: int) -> dict[str, float]:
        """Scheduled values that are worth logging."""
        return {}


class CrossEntropy(Objective):
    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(logits, targets)}
