"""The `bayes` rule: estimate each predicate's chance, then choose for the best expected mix of R and mR.

docs/methods.md gives the reasoning, and docs/design-studies.md the alternatives.
"""

from typing import Any

from pydantic import Field

from sgg.data.statistics import BAYES_TABLE, Counts, require_table
from sgg.methods.part import BuiltInPart


class Config(BuiltInPart):
    slot = "decision"
    method_settings = {"model.frequency_bias": "none"}  # noqa: RUF012 (the base class declares it)

    gamma: float = Field(0.7, ge=0, le=1)
    mix: float = Field(0.35, ge=0, le=1)
    unseen: float = Field(0.5, ge=0.01, le=100)
    alpha: float = Field(0.7, ge=0, le=1)
    beta: float = Field(0.4, ge=0, le=1)

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.bayes.rule import Bayes

        return Bayes(counts, **self.model_dump())

    def check_data(self, classes: int, predicates: int, *, has_word_vectors: bool) -> None:
        require_table(classes, predicates, *BAYES_TABLE)


DEFAULT = Config()
