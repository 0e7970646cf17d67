"""The module itself, and its encoder blocks."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from sgg.data.statistics import Counts
from sgg.methods.camodule import DEFAULT
from sgg.methods.camodule.distributions import Distributions

FREQUENCY_FLOOR = 1e-8
CLASS_PAIRS_AT_ONCE = 2048
MOST_IN_TABLE = 256**2  # class pairs. With more, inference computes those that it meets.


class CAModule(nn.Module):
    """Multiplies logits [M, P + 1] by factors that depend only on the pairs' classes [M, 2]. They start at 1."""

    log_objects: Tensor
    log_cooccurrence: Tensor
    log_pairs: Tensor
    log_predicates: Tensor
    _table: Tensor | None  # every class pair's factors, kept while the weights stay as they are

    def __init__(
        self,
        distributions: Distributions,
        *,
        width: int = DEFAULT.width,
        heads: int = DEFAULT.heads,
        feed_forward: int = DEFAULT.feed_forward,
        dropout: float = DEFAULT.dropout,
    ):
        super().__init__()
        for name, frequencies in distributions._asdict().items():
            self.register_buffer(f"log_{name}", torch.tensor(frequencies).clamp(min=FREQUENCY_FLOOR).log().float())
        num_predicates = len(distributions.predicates)
        self.embeddings = nn.ModuleList(nn.Linear(inputs, width, bias=False) for inputs in (2, 1, 1, num_predicates))
        self.blocks = nn.ModuleList(Block(width, heads, feed_forward, dropout) for _ in range(3))
        self.read_out = nn.Linear(width, num_predicates + 1)
        nn.init.zeros_(self.read_out.weight)
        nn.init.ones_(self.read_out.bias)
        self.register_buffer("_table", None, persistent=False)
        self.register_load_state_dict_post_hook(_forget_table)

    @classmethod
    def of(cls, counts: Counts, *, alpha: float = DEFAULT.alpha, beta: float = DEFAULT.beta, **sizes: Any) -> Self:
        """Make the module from training counts. Rules 1 and 2 apply if the counts have word vectors."""
        return cls(Distributions.of(counts).with_rules(counts.word_vectors, alpha, beta), **sizes)

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        class_pairs = classes[:, 0] * len(self.log_objects) + classes[:, 1]
        if self.training or torch.is_grad_enabled() or self.log_pairs.numel() > MOST_IN_TABLE:
            self._table = None
            distinct, rows = class_pairs.unique(return_inverse=True)
            return logits * self._in_chunks(distinct).index_select(0, rows)
        if self._table is None:
            every_pair = torch.arange(self.log_pairs.numel(), device=logits.device)
            self._table = self._in_chunks(every_pair)
        return logits * self._table.index_select(0, class_pairs)

    def factors(self, class_pairs: Tensor) -> Tensor:
        """[U, P + 1] for U class pairs, each given as subject class x (C + 1) + object class."""
        classes = torch.stack([class_pairs // len(self.log_objects), class_pairs % len(self.log_objects)], dim=1)
        inputs = (
            self.log_objects[classes],
            self.log_cooccurrence.view(-1, 1)[class_pairs],
            self.log_pairs.view(-1, 1)[class_pairs],
            self.log_predicates,
        )
        tokens, *later = (
            embed(values).relu().expand(1, len(class_pairs), -1)
            for embed, values in zip(self.embeddings, inputs, strict=True)
        )
        for block, token in zip(self.blocks, later, strict=True):
            tokens = block(torch.cat([tokens, token])).relu()
        # Factors differ from 1 by little at first, which half precision would round away.
        with torch.autocast(tokens.device.type, enabled=False):
            return self.read_out(tokens.float().mean(dim=0))

    def _in_chunks(self, class_pairs: Tensor) -> Tensor:
        if self.training:
            return self.factors(class_pairs)
        return torch.cat([self.factors(chunk) for chunk in class_pairs.split(CLASS_PAIRS_AT_ONCE)])

    def train(self, mode: bool = True) -> Self:
        self._table = None
        return super().train(mode)


class Block(nn.Module):
    """The paper's Algorithm 1, on tokens [2 to 4, U, width]. Attention stays within a class pair."""

    def __init__(self, width: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.query_key_value, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, feed_forward), nn.Linear(feed_forward, width)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.heads = heads
        nn.init.xavier_uniform_(self.query_key_value.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.query_key_value(tokens).unflatten(2, (3, self.heads, -1)).unbind(2)
        # With so few tokens, broadcasting beats a batch of tiny matrix products.
        weights = ((query[:, None] * key).sum(dim=-1, keepdim=True) / key.shape[-1] ** 0.5).softmax(dim=1)
        attended = self.attention_out((weights * value).sum(dim=1).flatten(2))
        tokens = self.attention_norm(tokens + self._drop(attended))
        return self.feed_forward_norm(tokens + self._drop(self.contract(self._drop(self.expand(tokens).relu()))))

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout, self.training)


def _forget_table(module: nn.Module, _keys: Any) -> None:
    module.train(module.training)
