"""EICR: environment-invariant curriculum relation learning (Min et al., 2023).

Environments, rates, weights and the penalty follow the official code; docs/methods.md says where we depart from it.
"""

from typing import Any, Literal, get_args

from pydantic import Field, PositiveFloat

from sgg.data.statistics import Counts
from sgg.methods.part import BuiltInPart

Environment = Literal["normal", "balanced", "over_balanced"]
ENVIRONMENTS = get_args(Environment)


class Config(BuiltInPart):
    slot = "objective"
    step_fractions = ("T",)

    lambda_max: float = Field(0.9, ge=0.5, le=1)
    T: PositiveFloat = 0.25
    irm_weight: float = Field(1.0, ge=0)
    environments: list[Environment] = Field(list(ENVIRONMENTS), min_length=1)
    curriculum: Literal["both", "normal", "over_balanced", "none"] = "both"

    @property
    def scheduled(self) -> list[str]:
        """The environments whose weight follows lambda."""
        following = ("normal", "over_balanced") if self.curriculum == "both" else (self.curriculum,)
        return [name for name in following if name in self.environments]

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.eicr.objective import EICR

        given = self.model_dump(exclude={"T", "curriculum"})
        return EICR(counts, curriculum_steps=self._t_in_steps(steps), scheduled=self.scheduled, **given)

    def used_fields(self, steps: int) -> dict[str, Any]:
        used = {"irm_weight": self.irm_weight, "curriculum": self.curriculum}
        used |= {"lambda_max": self.lambda_max, "T": self._t_in_steps(steps)} if self.scheduled else {}
        return used | {"environments": sorted(set(self.environments))}

    def check(self, steps: int) -> None:
        if self.scheduled and self.T > 1 and (self.T % 1 or steps < self.T):
            raise ValueError(
                f"eicr.T must be a fraction of training, or a whole number of steps up to train.steps ({steps}), "
                f"not {self.T:g}."
            )

    def curriculum_end(self, steps: int) -> int:
        return 2 * self._t_in_steps(steps) if self.scheduled else 0

    def _t_in_steps(self, steps: int) -> int:
        return max(1, round(self.T * steps if self.T <= 1 else self.T))


DEFAULT = Config()
