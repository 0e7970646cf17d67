"""The built-in pair head: from two objects' contexts and their pair feature to predicate logits."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgg.models.head import Head, PairOutput
from sgg.models.linear import Classifier


class ReferenceHead(Head):
    """The reference's head. VCTree's is rectified, and the Transformer's has a direct path to the logits.

    A linear layer on [subject, object] is the sum of a subject's term and an object's term. So `prepare` runs once
    for each object, and a pair only adds two rows.
    """

    def __init__(self, hidden: int, pair_width: int, num_logits: int, *, rectified: bool, direct: bool) -> None:
        super().__init__(num_logits)
        self.rectified = rectified
        self.roles = nn.Linear(hidden, 2 * hidden)
        self.gate = nn.Linear(2 * hidden, pair_width)
        self.classify = Classifier(pair_width, num_logits)
        self.direct = nn.Linear(2 * hidden, num_logits) if direct else None
        nn.init.normal_(self.roles.weight, std=10 / hidden**0.5)
        nn.init.zeros_(self.roles.bias)
        for layer in filter(None, (self.gate, self.classify, self.direct)):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)

    def prepare(self, edges: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For the gate, and for the direct path if there is one: each object's term as subject and as object."""
        roles = self.roles(edges)
        subjects, objects = (roles.relu() if self.rectified else roles).chunk(2, dim=1)
        terms = []
        for layer in filter(None, (self.gate, self.direct)):
            on_subject, on_object = layer.weight.chunk(2, dim=1)
            # The direct path's terms are logits, which stay in float32.
            with torch.autocast(edges.device.type, enabled=False) if layer is self.direct else nullcontext():
                terms.append((linear(subjects.float(), on_subject, layer.bias), linear(objects.float(), on_object)))
        return terms

    def forward(self, prepared: list[tuple[Tensor, Tensor]], pairs: Tensor, pair_features: Tensor) -> PairOutput:
        subject, object_ = pairs.T.contiguous()
        gate, *direct = (
            first.index_select(0, subject).add_(second.index_select(0, object_)) for first, second in prepared
        )
        return PairOutput(sum(direct, self.classify(gate * pair_features)))
