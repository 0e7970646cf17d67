"""The interface of a pair head, which turns two objects' contexts and their pair feature into predicate logits."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn


class PairOutput(NamedTuple):
    logits: Tensor  # [M, P + 1]
    extras: Any = None  # whatever the head's own losses need


class Head(nn.Module, ABC):
    """A pair head. A user's own is made as `Class(counts, hidden, pair_width, **head_options)`.

    At test time pairs come in chunks, and some are skipped, so a pair's logits must not depend on the other pairs.
    """

    def __init__(self, num_logits: int) -> None:
        """`num_logits` is P + 1: the predicates and background."""
        super().__init__()
        self.num_logits = num_logits

    def prepare(self, edges: Tensor) -> Any:
        """What `forward` needs of the objects' contexts [N, H], computed once for each batch."""
        return edges

    @abstractmethod
    def forward(self, prepared: Any, pairs: Tensor, pair_features: Tensor) -> PairOutput:
        """The output for pairs [M, 2] of the batch's objects, whose features are [M, pair_width]."""

    def losses(self, output: PairOutput, targets: Tensor) -> dict[str, Tensor]:
        """Further named losses, given the pairs' predicates [M]. The mean of each tensor is added to the loss."""
        return {}
