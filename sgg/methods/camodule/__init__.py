"""CAModule (arXiv 2503.17862): a small transformer turns the training distributions into factors on the logits.

It has no official code. docs/methods.md gives the choices that the paper leaves open.
"""

from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from sgg.data.statistics import Counts
from sgg.data.word_vectors import OWN_VECTORS
from sgg.errors import InputError
from sgg.methods.camodule.distributions import Distributions, pair_recall
from sgg.methods.part import BuiltInPart, Share
from sgg.utils.settings import require_multiple


class Config(BuiltInPart):
    slot = "logit_module"

    width: PositiveInt = 128
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 256
    dropout: Share = 0.1
    rules: bool = True
    alpha: float = Field(0.7, ge=0, le=1)
    beta: float = Field(0.4, ge=0, le=1)

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.camodule.module import CAModule

        return CAModule(self._distributions(counts), **self.model_dump(exclude={"rules", "alpha", "beta"}))

    def used_fields(self, steps: int) -> dict[str, Any]:
        return self.model_dump(exclude=set() if self.rules else {"alpha", "beta"})

    def check(self, steps: int) -> None:
        require_multiple("camodule.width", self.width, self.heads, "camodule.heads")

    def check_data(self, classes: int, predicates: int, *, has_word_vectors: bool) -> None:
        if self.rules and not has_word_vectors:
            raise InputError(
                "CAModule's Rules 1 and 2 need word vectors. Set word_vectors to a GloVe file or to glove.6B.200d, "
                f"put one named {OWN_VECTORS} in the dataset's folder, or set camodule.rules to false."
            )

    def scores(self, counts: Counts, triplets: np.ndarray) -> dict[str, float | None]:
        return pair_recall(counts.pairs, self._distributions(counts).pairs, triplets[:, :2])

    def _distributions(self, counts: Counts) -> Distributions:
        return Distributions.of(counts).with_rules(counts.word_vectors if self.rules else None, self.alpha, self.beta)


DEFAULT = Config()
