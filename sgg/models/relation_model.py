"""A whole relation model: features, backbone, pair head, frequency bias and logit module."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding

from sgg.data.batch import Batch
from sgg.errors import InputError
from sgg.models.backbones.base import Backbone, Context
from sgg.models.features.base import Features
from sgg.models.head import Head, PairOutput


class Encoded(NamedTuple):
    """All that a model computes once for a batch, whichever pairs it is then asked about."""

    batch: Batch
    context: Context
    for_head: Any
    for_pair_features: Tensor


class RelationModel(nn.Module):
    """`frequency_bias` is [C + 1, C + 1, P + 1]. A logit module maps (logits, [M, 2] class pairs) to new logits."""

    def __init__(
        self,
        features: Features,
        backbone: Backbone,
        head: Head,
        frequency_bias: nn.Parameter | None,
        logit_module: nn.Module | None,
    ) -> None:
        super().__init__()
        self.features, self.backbone, self.head = features, backbone, head
        self.frequency_bias, self.logit_module = frequency_bias, logit_module

    @property
    def num_predicates(self) -> int:
        """The number of predicates, without background."""
        return self.head.num_logits - 1

    def encode(self, batch: Batch) -> Encoded:
        visual = self.features.objects(batch)
        context = self.backbone(batch, visual)
        if (context.object_logits is None) != (batch.labels is not None):
            raise InputError("A backbone must give object_logits where batch.labels is None, and only there.")
        return Encoded(batch, context, self.head.prepare(context.edges), self.features.prepare(visual))

    def forward(self, encoded: Encoded, pairs: Tensor) -> Tensor:
        """[M, P + 1] float32 logits for pairs [M, 2] of the batch's objects."""
        return self._adjusted(self._head_output(encoded, pairs).logits, encoded.context.labels[pairs])

    def logits_and_losses(
        self, batch: Batch, pairs: Tensor, targets: Tensor, related: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """A training pass on a `Sample`: the pairs' logits, and the model's own losses, not yet averaged."""
        encoded = self.encode(batch)
        context, output = encoded.context, self._head_output(encoded, pairs)
        logits, losses = self._adjusted(output.logits, context.labels[pairs]), {}
        if context.object_logits is not None and batch.targets is not None:
            losses["objects"] = cross_entropy(context.object_logits.float(), batch.targets, reduction="none")
        own = *self.backbone.losses(context, batch, related).items(), *self.head.losses(output, targets).items()
        for name, values in sorted(own, key=lambda term: term[0]):  # in one order on all workers
            if name in losses:
                raise InputError(f"The model has two loss terms called '{name}'. Rename one.")
            if not isinstance(values, Tensor):
                raise InputError(f"The loss term '{name}' must be a tensor, which may be empty.")
            losses[name] = values.float().flatten()
        return logits, losses

    def _head_output(self, encoded: Encoded, pairs: Tensor) -> PairOutput:
        pair_features = self.features.pairs(encoded.batch, encoded.for_pair_features, pairs)
        output = self.head(encoded.for_head, pairs, pair_features)
        if not isinstance(output, PairOutput) or output.logits.shape != (len(pairs), self.head.num_logits):
            raise InputError(f"A head must give sgg.PairOutput(logits), with {self.head.num_logits} for each pair.")
        return output

    def _adjusted(self, logits: Tensor, classes: Tensor) -> Tensor:
        """The head's logits after the frequency bias and the logit module."""
        logits = logits.float()
        if self.frequency_bias is not None:
            rows = classes[:, 0] * len(self.frequency_bias) + classes[:, 1]
            logits = logits + embedding(rows, self.frequency_bias.flatten(0, 1))
        return logits if self.logit_module is None else self.logit_module(logits, classes).float()
