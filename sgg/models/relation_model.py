"""A whole relation model: features, backbone, pair head, frequency bias and logit module."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import embedding

from sgg.data.batch import Batch
from sgg.models.backbones.base import Backbone, Context
from sgg.models.features.base import Features
from sgg.models.pair_head import PairHead


class Encoded(NamedTuple):
    """All that a model computes once for a batch, whichever pairs it is then asked about."""

    batch: Batch
    context: Context
    terms: list[tuple[Tensor, Tensor]]  # for the head
    prepared: Tensor  # for the pair features


class RelationModel(nn.Module):
    """`frequency_bias` is [C + 1, C + 1, P + 1]. A logit module maps (logits, [M, 2] class pairs) to new logits."""

    def __init__(
        self,
        features: Features,
        backbone: Backbone,
        head: PairHead,
        frequency_bias: nn.Parameter | None,
        logit_module: nn.Module | None,
    ) -> None:
        super().__init__()
        self.features, self.backbone, self.head = features, backbone, head
        self.frequency_bias, self.logit_module = frequency_bias, logit_module

    @property
    def num_predicates(self) -> int:
        """The number of predicates, without background."""
        return self.head.classify.out_features - 1

    def encode(self, batch: Batch) -> Encoded:
        visual = self.features.objects(batch)
        context = self.backbone(batch, visual)
        return Encoded(batch, context, self.head.terms(context.edges), self.features.prepare(visual))

    def forward(self, encoded: Encoded, pairs: Tensor) -> Tensor:
        """[M, P + 1] float32 logits for pairs [M, 2] of the batch's objects."""
        logits = self.head(encoded.terms, pairs, self.features.pairs(encoded.batch, encoded.prepared, pairs)).float()
        classes = encoded.context.labels[pairs]
        if self.frequency_bias is not None:
            rows = classes[:, 0] * len(self.frequency_bias) + classes[:, 1]
            logits = logits + embedding(rows, self.frequency_bias.flatten(0, 1))
        return logits if self.logit_module is None else self.logit_module(logits, classes).float()
