"""CAModule's 'vanilla' logit adjustment: multiplies each logit by the inverse of its predicate's count."""

from typing import Any

from sgg.data.statistics import Counts
from sgg.methods.part import BuiltInPart


class Config(BuiltInPart):
    slot = "decision"

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.multiplicative.rule import Multiplicative

        return Multiplicative(counts)
