"""EICR: environment-invariant curriculum relation learning (Min et al., 2023).

Environments, rates, weights and the penalty follow the official code; docs/methods.md says where we depart from it.
"""

import numpy as np
import torch
from torch import Tensor

from sgg.methods.objective import Objective

ENVIRONMENTS = ("normal", "balanced", "over_balanced")
FLOOR = 0.01
BACKGROUND_BOOST = 10


class EICR(Objective):
    """`counts` [P + 1] are the training examples of each predicate, and `curriculum_steps` is the paper's T."""

    rates: Tensor  # [P + 1] the chance that a foreground pair joins the two balanced environments
    weights: Tensor  # [P + 1] in the over-balanced one

    def __init__(self, counts: np.ndarray, *, lambda_max: float, curriculum_steps: int, irm_weight: float = 1) -> None:
        super().__init__()
        self.lambda_max, self.curriculum_steps, self.irm_weight = lambda_max, curriculum_steps, irm_weight
        rarity = np.median(counts[1:][counts[1:] > 0]) / counts.clip(1)
        rarity[0] *= BACKGROUND_BOOST
        self.register_buffer("rates", torch.tensor(rarity.clip(FLOOR, 1), dtype=torch.float32))
        self.register_buffer("weights", torch.tensor(rarity.clip(FLOOR), dtype=torch.float32))

    def trade_off(self, step: int) -> float:
        """Lambda: lambda_max until T, then falling evenly to 1 - lambda_max at 2T."""
        remaining = min(max(2 - step / self.curriculum_steps, 0), 1)
        return 1 - self.lambda_max + (2 * self.lambda_max - 1) * remaining

    def membership(self, targets: Tensor, draws: Tensor) -> Tensor:
        """[3, M] which pairs each environment holds. In a batch with no foreground, each holds all."""
        thinned = draws <= self.rates[targets]
        foreground = torch.stack([draws <= 0.5, thinned, thinned])
        background = (3 * draws).floor().clamp(max=2) == torch.arange(3, device=draws.device)[:, None]
        return torch.where(targets > 0, foreground, background) | ~targets.any()

    def forward(self, logits: Tensor, targets: Tensor, draws: Tensor, step: int) -> dict[str, Tensor]:
        members = self.membership(targets, draws)
        shares = members / members.sum(dim=1, keepdim=True).clamp(min=1)
        shares[2] *= self.weights[targets]
        risks, penalties = risks_and_penalties(logits, targets, shares.to(logits.dtype))
        emphasis = self.trade_off(step), 1, 1 - self.trade_off(step)
        terms = {name: weight * risk for name, weight, risk in zip(ENVIRONMENTS, emphasis, risks, strict=True)}
        penalty = torch.stack([weight * each for weight, each in zip(emphasis, penalties, strict=True)]).sum()
        return {**terms, "irm_penalty": self.irm_weight * penalty}

    def curves(self, step: int) -> dict[str, float]:
        return {"lambda": self.trade_off(step)}


def risks_and_penalties(logits: Tensor, targets: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of shares [E, M]: the weighted sum of cross-entropies, and its IRM penalty.

    The penalty is the squared gradient of that risk in a multiplier on each class's logit, taken at 1. That gradient is
    the weighted sum of (probability - [is the target]) x logit, so it needs no second backward pass.
    """
    log_probabilities = logits.log_softmax(dim=1)
    risks = -shares @ log_probabilities.gather(1, targets[:, None])[:, 0]
    errors = log_probabilities.exp().scatter_add(1, targets[:, None], logits.new_full((len(logits), 1), -1))
    return risks, (shares @ (errors * logits)).square().sum(dim=1)
