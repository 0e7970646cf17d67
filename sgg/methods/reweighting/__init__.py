"""Class-balanced loss (Cui et al., 2019): a class weighs the inverse of its effective number of examples."""

from typing import Any

from sgg.data.statistics import Counts
from sgg.methods.part import BuiltInPart, Share


class Config(BuiltInPart):
    slot = "objective"

    beta: Share = 0.9999

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.reweighting.objective import Reweighting

        return Reweighting(counts, beta=self.beta)
