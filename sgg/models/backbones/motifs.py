"""Neural Motifs (Zellers et al., 2018): bidirectional LSTMs over each image's objects, from right to left."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from sgg.data.batch import Batch
from sgg.models.backbones.base import Backbone, Context, normalised_position
from sgg.models.backbones.decoders import SequenceDecoder
from sgg.models.labels import final_labels
from sgg.models.linear import Parts, linear_on, rows_of
from sgg.ops import ragged

LSTM_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Motifs(Backbone):
    def __init__(self, word_vectors: Tensor, visual_width: int, hidden: int, *, classifies: bool) -> None:
        super().__init__(word_vectors, visual_width, hidden, normalised_position())
        self.object_encoder = SequenceEncoder(self.object_input_width, hidden)
        self.edge_encoder = SequenceEncoder(self.edge_input_width, hidden)
        self.decoder = SequenceDecoder(word_vectors, self.object_input_width + hidden, hidden) if classifies else None

    def forward(self, batch: Batch, visual: Tensor) -> Context:
        order, active = _packed_order(batch)
        back, objects = order.argsort(), rows_of(self.object_input(batch, visual), order)
        context = self.object_encoder(objects, active)
        labels, logits = batch.labels, None
        if self.decoder and labels is None:
            taught = None if batch.targets is None else batch.targets[order]
            decoded = self.decoder([*objects, context], active.tolist(), taught)
            logits, labels = (each.index_select(0, back) for each in decoded)
            labels = labels if self.training else final_labels(logits, batch)
        assert labels is not None
        known = rows_of([self.edge_embedding(labels), visual], order)
        edges = self.edge_encoder([*known, context], active)
        return Context(edges.index_select(0, back), labels, logits)


class SequenceEncoder(nn.Module):
    def __init__(self, input_width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, hidden, bidirectional=True)
        self.merge = nn.Linear(2 * hidden, hidden)

    def forward(self, packed: Parts, active: Tensor) -> Tensor:
        # Under autocast cuDNN takes float16 even where bfloat16 was asked for, and then no scaler guards the gradients.
        with torch.autocast(packed[0].device.type, enabled=False):
            packed = [part.float() for part in packed]
            if packed[0].is_cuda:
                states = self.lstm(PackedSequence(torch.cat(packed, dim=1), active))[0].data
            else:
                states = stepped(self.lstm, packed, active.tolist())
        return self.merge(states)


def stepped(lstm: nn.LSTM, packed: Parts, active: list[int]) -> Tensor:
    """What a two-way LSTM gives. torch's CPU kernels copy its weights at each call, and differentiate frozen inputs."""
    sizes = np.array(active)
    position, image = ragged.owners(sizes), ragged.positions(sizes)
    mirror = torch.from_numpy(ragged.offsets_of(sizes)[np.bincount(image)[image] - 1 - position] + image)
    halves = []
    for suffix, order in (("_l0", torch.arange(len(mirror))), ("_l0_reverse", mirror)):
        on_input, on_state, *biases = (getattr(lstm, name + suffix) for name in LSTM_WEIGHTS)
        hidden = cell = on_state.new_zeros(active[0], lstm.hidden_size)
        states = []
        for inputs in linear_on(packed, on_input, biases[0] + biases[1]).index_select(0, order).split(active):
            write, forget, candidate, read = linear(hidden[: len(inputs)], on_state, inputs).chunk(4, dim=1)
            cell = (write.sigmoid() * candidate.tanh()).addcmul(forget.sigmoid(), cell[: len(inputs)])
            states.append(hidden := read.sigmoid() * cell.tanh())
        halves.append(torch.cat(states).index_select(0, order))
    return torch.cat(halves, dim=1)


def _packed_order(batch: Batch) -> tuple[Tensor, Tensor]:
    """The objects as a packed sequence lists them, and how many images are still going at each position."""
    centres = batch.pad(batch.boxes[:, 0] + batch.boxes[:, 2]).masked_fill(~batch.present, -torch.inf)
    firsts = torch.from_numpy(ragged.offsets_of(batch.counts)[:-1, None]).to(centres.device)
    right_to_left = batch.unpad(centres.argsort(dim=1, descending=True, stable=True) + firsts)
    position = ragged.positions(batch.counts)
    packing = np.lexsort((-np.repeat(batch.counts, batch.counts), position))
    return right_to_left[torch.from_numpy(packing)], torch.from_numpy(np.bincount(position))
