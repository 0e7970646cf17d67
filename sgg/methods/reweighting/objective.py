"""Cross-entropy with a weight for each class."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sgg.data.statistics import Counts
from sgg.methods.objective import Objective


class Reweighting(Objective):
    weights: Tensor

    def __init__(self, counts: Counts, *, beta: float) -> None:
        super().__init__()
        self.register_buffer(
            "weights", torch.tensor((1 - beta) / (1 - beta ** counts.predicates.clip(1)), dtype=torch.float32)
        )

    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        return {"reweighted": cross_entropy(logits, targets, self.weights.to(logits.dtype))}
