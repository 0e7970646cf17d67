"""The loss itself: three environments, their curriculum and the IRM penalty."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from sgg.data.statistics import Counts
from sgg.methods.eicr import DEFAULT, ENVIRONMENTS
from sgg.methods.objective import Objective

FLOOR = 0.01
BACKGROUND_BOOST = 10


def rarity(counts: np.ndarray) -> np.ndarray:
    """[P + 1] the median count of the predicates that occur, over each class's count."""
    return np.median(counts[1:][counts[1:] > 0]) / counts.clip(1)


class EICR(Objective):
    """EICR's loss over its three environments. `curriculum_steps` is the paper's T.

    For ablations, only some `environments` may count, and only those in `scheduled` follow the curriculum.
    """

    rates: Tensor  # [P + 1] the chance that a foreground pair joins the two balanced environments
    weights: Tensor  # [P + 1] in the over-balanced one

    def __init__(
        self,
        counts: Counts,
        *,
        lambda_max: float = DEFAULT.lambda_max,
        curriculum_steps: int,
        irm_weight: float = DEFAULT.irm_weight,
        environments: Collection[str] = ENVIRONMENTS,
        scheduled: Collection[str] = DEFAULT.scheduled,
    ) -> None:
        super().__init__()
        self.lambda_max, self.curriculum_steps, self.irm_weight = lambda_max, curriculum_steps, irm_weight
        self.environments, self.scheduled = environments, scheduled
        ratios = rarity(counts.predicates)
        ratios[0] *= BACKGROUND_BOOST
        self.register_buffer("rates", torch.tensor(ratios.clip(FLOOR, 1), dtype=torch.float32))
        self.register_buffer("weights", torch.tensor(ratios.clip(FLOOR), dtype=torch.float32))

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
        schedule = {"normal": self.trade_off(step), "over_balanced": 1 - self.trade_off(step)}
        terms, weighted = {}, []
        for name, risk, penalty in zip(ENVIRONMENTS, risks, penalties, strict=True):
            if name in self.environments:
                emphasis = schedule[name] if name in self.scheduled else 1
                terms[name] = emphasis * risk
                weighted.append(emphasis * penalty)
        return {**terms, "irm_penalty": self.irm_weight * torch.stack(weighted).sum()}

    def curves(self, step: int) -> dict[str, float]:
        return {"lambda": self.trade_off(step)} if self.scheduled else {}


def risks_and_penalties(logits: Tensor, targets: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of shares [E, M]: the weighted sum of cross-entropies, and its IRM penalty.

    The penalty is the squared gradient of that risk in a multiplier on each class's logit, taken at 1. That gradient is
    the weighted sum of (probability - [is the target]) x logit, so it needs no second backward pass.
    """
    log_probabilities = logits.log_softmax(dim=1)
    risks = -shares @ log_probabilities.gather(1, targets[:, None])[:, 0]
    errors = log_probabilities.exp().scatter_add(1, targets[:, None], logits.new_full((len(logits), 1), -1))
    return risks, (shares @ (errors * logits)).square().sum(dim=1)
