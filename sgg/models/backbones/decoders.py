"""The label decoders of Motifs and VCTree: highway LSTMs in which each object is told the label of the one before."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from sgg.models.backbones.tree_lstm import Downward, highway
from sgg.models.backbones.trees import Levels
from sgg.models.labels import best_foreground
from sgg.models.linear import Classifier, Parts, linear_on

DROPOUT = 0.2


class Decoder(nn.Module):
    def __init__(self, word_vectors: Tensor, hidden: int) -> None:
        super().__init__()
        table = torch.cat([torch.randn_like(word_vectors[:1]), word_vectors])  # "start", then label l at l + 1
        self.previous_label = nn.Embedding.from_pretrained(table, freeze=False)
        self.classify = Classifier(hidden, len(word_vectors))

    def project(self, layer: nn.Linear, objects: Parts) -> tuple[Tensor, Tensor]:
        """A layer on [object, previous label] as two terms that need no loop: each object's, and each label's."""
        label_width = self.previous_label.embedding_dim
        on_object, on_label = layer.weight.split([layer.in_features - label_width, label_width], dim=1)
        return linear_on(objects, on_object, layer.bias).float(), linear(self.previous_label.weight, on_label).float()

    def masks(self, images: int, like: Tensor) -> Tensor:
        """One dropout mask for each image, kept along its whole sequence or tree."""
        return dropout(like.new_ones(images, self.classify.in_features), DROPOUT, self.training)


class SequenceDecoder(Decoder):
    """Motifs'. Gates: input, forget, candidate, output, highway, and then the highway's linear path."""

    def __init__(self, word_vectors: Tensor, input_width: int, hidden: int) -> None:
        super().__init__(word_vectors, hidden)
        self.input, self.state = (
            nn.Linear(input_width + word_vectors.shape[1], 6 * hidden),
            nn.Linear(hidden, 5 * hidden),
        )
        nn.init.zeros_(self.input.bias)
        nn.init.zeros_(self.state.bias)

    def forward(self, packed: Parts, active: list[int], targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Logits and labels, in packed order. A target is passed on in place of the prediction, unless it is 0."""
        inputs, by_label = self.project(self.input, packed)
        masks = self.masks(active[0], inputs)
        hidden = cell = torch.zeros_like(masks)
        previous = torch.zeros(active[0], dtype=torch.int64, device=inputs.device)
        taught = (previous.new_zeros(len(inputs)) if targets is None else targets).split(active)
        logits, labels = [], []
        for step, target in zip(inputs.split(active), taught, strict=True):
            count, width = len(step), masks.shape[1]
            gates, shortcut = (step + by_label.index_select(0, previous[:count])).split([5 * width, width], dim=1)
            write, forget, candidate, read, carry = (gates + self.state(hidden[:count])).chunk(5, dim=1)
            cell = write.sigmoid() * candidate.tanh() + forget.sigmoid() * cell[:count]
            hidden = highway(cell, read.sigmoid(), carry.sigmoid(), shortcut) * masks[:count]
            logits.append(self.classify(hidden))
            labels.append(torch.where(target > 0, target, best_foreground(logits[-1])))
            previous = labels[-1] + 1
        return torch.cat(logits), torch.cat(labels)


class TreeDecoder(Decoder):
    """VCTree's. A node is told its parent's label: drawn from the prediction in training, and otherwise its best."""

    def __init__(self, word_vectors: Tensor, input_width: int, hidden: int) -> None:
        super().__init__(word_vectors, hidden)
        self.cell = Downward(input_width + word_vectors.shape[1], hidden)

    def forward(self, nodes: Parts, levels: Levels) -> Tensor:
        """Logits, in the order of `levels`."""
        (inputs, gates_by_label), (shortcuts, shortcut_by_label) = (
            self.project(layer, nodes) for layer in (self.cell.input, self.cell.highway)
        )
        inputs = inputs + self.cell.parent.bias
        masks, hidden = self.masks(levels.sizes[0], inputs), inputs.new_zeros(1, self.cell.width)
        cell, passed = hidden, levels.order.new_zeros(1)
        logits: list[Tensor] = []
        for gates, shortcut, parents in zip(
            inputs.split(levels.sizes), shortcuts.split(levels.sizes), levels.parents, strict=True
        ):
            previous, masks = passed[parents], masks[parents] if logits else masks
            gates, shortcut = (
                gates + gates_by_label.index_select(0, previous),
                shortcut + shortcut_by_label.index_select(0, previous),
            )
            hidden, cell = self.cell.step(gates, shortcut, hidden, cell, parents)
            hidden = hidden * masks
            logits.append(self.classify(hidden))
            # The largest of the logits plus Gumbel noise is a draw from their softmax.
            noise = -torch.empty_like(logits[-1], dtype=torch.float32).exponential_().log() if self.training else 0
            passed = best_foreground(logits[-1].detach() + noise) + 1
        return torch.cat(logits)
