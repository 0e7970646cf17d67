"""What the three backbones share: each turns a batch's objects into a context for every object.

They follow Scene-Graph-Benchmark.pytorch (Tang, 2020), called the reference, and compute what it computes. Shapes:
N objects, M pairs, C object classes, P predicates, H the hidden width.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn

from sgg.data.batch import Batch
from sgg.models.features.geometry import BOX_GEOMETRY, box_geometry

POSITION_WIDTH = 128
NORM_MOMENTUM = 0.001


class Context(NamedTuple):
    edges: Tensor  # [N, H]
    labels: Tensor  # [N] those that the model commits to, which select its embeddings and frequency bias
    object_logits: Tensor | None = None  # [N, C + 1] except in PredCls
    extras: Any = None  # whatever the backbone's own losses need


class Backbone(nn.Module, ABC):
    """`word_vectors` [C + 1, width] start the label tables. One that `classifies` labels objects itself.

    A user's own is made as `Class(word_vectors, visual_width, hidden, classifies=..., **backbone_options)`.
    """

    def __init__(self, word_vectors: Tensor, visual_width: int, hidden: int, position: nn.Module | None = None) -> None:
        super().__init__()
        self.object_embedding = nn.Embedding.from_pretrained(word_vectors.clone(), freeze=False)
        self.edge_embedding = nn.Embedding.from_pretrained(word_vectors.clone(), freeze=False)
        self.position = position or normalised_position()
        self.object_input_width = visual_width + word_vectors.shape[1] + POSITION_WIDTH
        self.edge_input_width = visual_width + word_vectors.shape[1] + hidden

    def embedded(self, batch: Batch) -> Tensor:
        """Each object's label embedding, or its mean under the detector's distribution."""
        if batch.logits is None:
            return self.object_embedding(batch.labels)
        return batch.logits.softmax(dim=1) @ self.object_embedding.weight

    def object_input(self, batch: Batch, visual: Tensor) -> list[Tensor]:
        return [visual, self.embedded(batch), self.position(box_geometry(batch))]

    @abstractmethod
    def forward(self, batch: Batch, visual: Tensor) -> Context: ...

    def losses(self, context: Context, batch: Batch, related: Tensor) -> dict[str, Tensor]:
        """Further named losses, given the related pairs [K, 2]. The mean of each tensor is added to the loss."""
        return {}


def normalised_position() -> nn.Module:
    """The position block of Motifs and VCTree."""
    return nn.Sequential(
        nn.Linear(BOX_GEOMETRY, 32),
        nn.BatchNorm1d(32, momentum=NORM_MOMENTUM),
        nn.Linear(32, POSITION_WIDTH),
        nn.ReLU(),
    )
