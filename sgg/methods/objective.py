"""What a training objective is, and the plain one."""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class Objective(nn.Module, ABC):
    @abstractmethod
    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        """The named terms whose sum is the loss, from logits [M, P + 1], predicates [M] and uniform draws [M]."""

    def curves(self, step: int) -> dict[str, float]:
        """Scheduled values that are worth logging."""
        return {}


class CrossEntropy(Objective):
    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(logits, targets)}
