"""The two classic cures for a long tail, which EICR is compared with."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sgg.data.statistics import Counts
from sgg.methods.eicr import FLOOR, rarity
from sgg.methods.objective import Objective


class Reweighting(Objective):
    """Class-balanced loss (Cui et al., 2019): a class weighs the inverse of its effective number of examples."""

    weights: Tensor

    def __init__(self, counts: Counts, *, beta: float = 0.9999) -> None:
        super().__init__()
        self.register_buffer(
            "weights", torch.tensor((1 - beta) / (1 - beta ** counts.predicates.clip(1)), dtype=torch.float32)
        )

    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        return {"reweighted": cross_entropy(logits, targets, self.weights.to(logits.dtype))}


class Resampling(Objective):
    """BBN's schedule (Zhou et al., 2020) on one classifier: from the pairs as they come to a reversed sample."""

    rates: Tensor  # the chance to join that sample, in which a class is then as frequent as it is rare in the data

    def __init__(self, counts: Counts, *, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.register_buffer(
            "rates", torch.tensor((rarity(counts.predicates) ** 2).clip(FLOOR, 1), dtype=torch.float32)
        )

    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        losses, kept = cross_entropy(logits, targets, reduction="none"), draws <= self.rates[targets]
        alpha, reversed_ = self.curves(step)["alpha"], (losses * kept).sum() / kept.sum().clamp(min=1)
        return {"conventional": alpha * losses.mean(), "reversed": (1 - alpha) * reversed_}

    def curves(self, step: int) -> dict[str, float]:
        return {"alpha": 1 - (step / self.steps) ** 2}
