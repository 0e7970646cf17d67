"""VCTree (Tang et al., 2019): TreeLSTMs over a tree that is built for each image, with supervised tree learning."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sgg.data.batch import Batch
from sgg.models.backbones.base import NORM_MOMENTUM, Backbone, Context, normalised_position
from sgg.models.backbones.decoders import TreeDecoder
from sgg.models.backbones.tree_lstm import TreeLSTM
from sgg.models.backbones.trees import Levels, grow_trees
from sgg.models.features.geometry import BOX_GEOMETRY, box_geometry
from sgg.models.labels import best_foreground
from sgg.models.linear import rows_of
from sgg.ops.geometry import overlap

NODE_WIDTH = 128
AREA_UNIT = 1024**2


class VCTree(Backbone):
    def __init__(
        self, word_vectors: Tensor, visual_width: int, hidden: int, summed_bias: Tensor, *, classifies: bool
    ) -> None:
        super().__init__(word_vectors, visual_width, hidden, normalised_position())
        self.links = LinkScorer(visual_width, word_vectors.shape[1], hidden, summed_bias)
        self.object_encoder = TreeLSTM(self.object_input_width, hidden)
        self.edge_encoder = TreeLSTM(self.edge_input_width, hidden)
        self.decoder = TreeDecoder(word_vectors, self.object_input_width + hidden, hidden) if classifies else None

    def forward(self, batch: Batch, visual: Tensor) -> Context:
        link_logits = self.links(batch, visual.detach(), self.embedded(batch).detach())
        scores = link_logits.detach().sigmoid().nan_to_num().cpu().numpy()  # a NaN is left for the loss to report
        levels = Levels.of(grow_trees(scores, batch.counts), visual.device)
        objects = rows_of(self.object_input(batch, visual), levels.order)
        context = self.object_encoder(objects, levels)
        labels, logits = batch.labels, None
        if self.decoder and labels is None:
            logits = self.decoder([*objects, context], levels).index_select(0, levels.inverse)
            labels = best_foreground(logits)  # as in the reference, late NMS comes only after the predicates
        assert labels is not None
        known = rows_of([self.edge_embedding(labels), visual], levels.order)
        edges = self.edge_encoder([*known, context], levels)
        return Context(edges.index_select(0, levels.inverse), labels, logits, extras=link_logits)

    def losses(self, context: Context, batch: Batch, related: Tensor) -> dict[str, Tensor]:
        return {"tree": link_losses(context.extras, batch, related)}


class LinkScorer(nn.Module):
    """[B, L, L] logits that two objects are related: a prior on their classes, gated by what the two look like."""

    def __init__(self, visual_width: int, embedding_width: int, hidden: int, summed_bias: Tensor) -> None:
        super().__init__()
        self.visual = nn.Linear(visual_width, NODE_WIDTH) if visual_width else nn.Identity()
        self.label = nn.Linear(embedding_width, NODE_WIDTH)
        self.box, self.overlap = (
            nn.Sequential(nn.Linear(width, NODE_WIDTH), nn.BatchNorm1d(NODE_WIDTH, momentum=NORM_MOMENTUM), nn.ReLU())
            for width in (BOX_GEOMETRY, 6)
        )
        self.node = nn.Linear((4 if visual_width else 3) * NODE_WIDTH, hidden)
        self.column, self.row = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
        self.gate = nn.Linear(3 * hidden + 1, 1)  # on [column * row, column, row, prior]
        self.prior = nn.Parameter(summed_bias + summed_bias.T)
        for layer in (self.visual, self.label, self.node, self.column, self.row):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, batch: Batch, visual: Tensor, embedded: Tensor) -> Tensor:
        parts = self.visual(visual), self.label(embedded), self.box(box_geometry(batch)), self.overlap(_crowding(batch))
        nodes = self.node(torch.cat(parts, dim=1)).relu()
        column, row = batch.pad(self.column(nodes).relu()), batch.pad(self.row(nodes).relu())
        prior = self._class_prior(batch)
        on_product, on_column, on_row, on_prior = self.gate.weight[0].split(row.shape[2])
        looks = (row * on_product + on_column) @ column.mT + (row @ on_row)[..., None]
        return (looks + on_prior * prior + self.gate.bias).sigmoid() * prior

    def _class_prior(self, batch: Batch) -> Tensor:
        if batch.labels is not None:
            labels = batch.pad(batch.labels)
            class_pairs = labels[:, :, None] * len(self.prior) + labels[:, None]
            return self.prior.flatten().index_select(0, class_pairs.flatten()).view_as(class_pairs)
        assert batch.logits is not None
        with torch.autocast(self.prior.device.type, enabled=False):  # its entries are in the hundreds
            beliefs = batch.logits.softmax(dim=1)
            return batch.pad(beliefs @ self.prior) @ batch.pad(beliefs).mT


def link_losses(link_logits: Tensor, batch: Batch, pairs: Tensor) -> Tensor:
    """[B] binary cross-entropy against 'related in either direction', averaged within each image."""
    size = link_logits.shape[1]
    subjects, objects = batch.places[pairs].T
    related = torch.zeros_like(link_logits)
    related.view(-1, size)[subjects, objects % size] = 1
    losses = binary_cross_entropy_with_logits(link_logits, torch.maximum(related, related.mT), reduction="none")
    real = batch.present[:, :, None] & batch.present[:, None]
    return (losses * real).sum(dim=(1, 2)) / real.sum(dim=(1, 2))


def _crowding(batch: Batch) -> Tensor:
    """[N, 6] how much each box overlaps those of its image, itself included."""
    others = batch.images
    shared, iou = overlap(batch.boxes[:, None], batch.pad(batch.boxes)[others])
    count, area, iou = ((each * batch.present[others]).sum(dim=1) for each in (shared.sign(), shared / AREA_UNIT, iou))
    count = count.clamp(min=1)  # a detected box can shrink to nothing, and then does not even meet itself
    own_area = (batch.boxes[:, 2:] - batch.boxes[:, :2]).prod(dim=1) / AREA_UNIT
    return torch.stack([count, area, iou, area / count, iou / count, own_area], dim=1)
