"""Resampling on BBN's schedule (Zhou et al., 2020), with one classifier."""

from typing import Any

from sgg.data.statistics import Counts
from sgg.methods.part import BuiltInPart


class Config(BuiltInPart):
    slot = "objective"

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.resampling.objective import Resampling

        return Resampling(counts, steps=steps)
