"""A loss that moves from the pairs as they come to a reversed sample of them."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sgg.data.statistics import Counts
from sgg.methods.eicr.objective import FLOOR, rarity
from sgg.methods.objective import Objective


class Resampling(Objective):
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
