"""Neural Motifs (Zellers et al., 2018): bidirectional LSTMs over each image's objects, from right to left."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from sgg import ragged
from sgg.data.batch import Batch
from sgg.models.backbone import Backbone, Context, normalised_position
from sgg.models.decoders import SequenceDecoder
from sgg.models.labels import final_labels


class Motifs(Backbone):
    def __init__(self, word_vectors: Tensor, visual_width: int, hidden: int, *, classifies: bool) -> None:
        super().__init__(word_vectors, visual_width, hidden, normalised_position())
        self.object_encoder = SequenceEncoder(self.object_input_width, hidden)
        self.edge_encoder = SequenceEncoder(self.edge_input_width, hidden)
        self.decoder = SequenceDecoder(word_vectors, self.object_input_width + hidden, hidden) if classifies else None

    def forward(self, batch: Batch, visual: Tensor) -> Context:
        order, active = _packed_order(batch)
        back, objects = order.argsort(), self.object_input(batch, visual).index_select(0, order)
        context = self.object_encoder(objects, active)
        labels, logits = batch.labels, None
        if self.decoder:
            taught = None if batch.targets is None else batch.targets[order]
            decoded = self.decoder(torch.cat([objects, context], dim=1), active.tolist(), taught)
            logits, labels = (each.index_select(0, back) for each in decoded)
            labels = labels if self.training else final_labels(logits, batch)
        assert labels is not None
        known = torch.cat([self.edge_embedding(labels), visual], dim=1).index_select(0, order)
        edges = self.edge_encoder(torch.cat([known, context], dim=1), active)
        return Context(edges.index_select(0, back), labels, logits)


class SequenceEncoder(nn.Module):
    def __init__(self, input_width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, hidden, bidirectional=True)
        self.merge = nn.Linear(2 * hidden, hidden)

    def forward(self, packed: Tensor, active: Tensor) -> Tensor:
        # Under autocast cuDNN takes float16 even where bfloat16 was asked for, and then no scaler guards the gradients.
        with torch.autocast(packed.device.type, enabled=False):
            states, _ = self.lstm(PackedSequence(packed.float(), active))
        return self.merge(states.data)


def _packed_order(batch: Batch) -> tuple[Tensor, Tensor]:
    """The objects as a packed sequence lists them, and how many images are still going at each position."""
    centres = batch.pad(batch.boxes[:, 0] + batch.boxes[:, 2]).masked_fill(~batch.present, -torch.inf)
    firsts = torch.from_numpy(ragged.offsets_of(batch.counts)[:-1, None]).to(centres.device)
    right_to_left = batch.unpad(centres.argsort(dim=1, descending=True, stable=True) + firsts)
    position = ragged.slots(batch.counts)
    packing = np.lexsort((-np.repeat(batch.counts, batch.counts), position))
    return right_to_left[torch.from_numpy(packing)], torch.from_numpy(np.bincount(position))
