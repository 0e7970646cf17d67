"""Logit adjustment (Menon et al., 2021): takes tau x the log of each class's frequency off its logit."""

from typing import Any

from pydantic import Field

from sgg.data.statistics import Counts
from sgg.methods.part import BuiltInPart


class Config(BuiltInPart):
    slot = "decision"

    tau: float = Field(1.0, ge=0)

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.additive.rule import Additive

        return Additive(counts, tau=self.tau)
