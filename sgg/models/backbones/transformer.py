"""The reference's Transformer: post-norm encoder layers in which an object attends to the others of its image."""

from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from sgg.data.batch import Batch
from sgg.models.backbones.base import POSITION_WIDTH, Backbone, Context
from sgg.models.features.geometry import BOX_GEOMETRY
from sgg.models.labels import final_labels
from sgg.models.linear import Classifier, Parts, linear_on

# Not cuDNN's, which newer GPUs prefer: it builds a graph for each shape, and batches differ in their shape.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Transformer(Backbone):
    def __init__(
        self,
        word_vectors: Tensor,
        visual_width: int,
        hidden: int,
        *,
        classifies: bool,
        heads: int,
        feed_forward: int,
        object_layers: int,
        edge_layers: int,
        dropout: float,
    ) -> None:
        position = nn.Sequential(
            *(nn.Linear(BOX_GEOMETRY, 32), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(32, POSITION_WIDTH), nn.ReLU(), nn.Dropout(dropout)),
        )
        super().__init__(word_vectors, visual_width, hidden, position)

        def encoder(input_width: int, depth: int) -> Encoder:
            layers = [EncoderLayer(hidden, heads, feed_forward, dropout) for _ in range(depth)]
            return Encoder(nn.Linear(input_width, hidden), layers)

        self.object_encoder = encoder(self.object_input_width, object_layers)
        self.edge_encoder = encoder(self.edge_input_width, edge_layers)
        self.classify = Classifier(hidden, len(word_vectors)) if classifies else None

    def forward(self, batch: Batch, visual: Tensor) -> Context:
        context = self.object_encoder(self.object_input(batch, visual), batch)
        logits = self.classify(context) if self.classify and batch.labels is None else None
        labels = batch.labels if logits is None else final_labels(logits, batch)
        assert labels is not None
        edges = self.edge_encoder([visual, context, self.edge_embedding(labels)], batch)
        return Context(edges, labels, logits)


class EncoderLayer(nn.Module):
    """Works on the flat objects, and pads only for attention: images differ widely in their number of objects."""

    def __init__(self, hidden: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(hidden, 3 * hidden)
        self.attention_out = nn.Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden)
        self.feed_forward = nn.Sequential(nn.Linear(hidden, feed_forward), nn.ReLU(), nn.Linear(feed_forward, hidden))
        self.feed_forward_norm = nn.LayerNorm(hidden)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.query_key_value.weight, std=(2 / (hidden + hidden // heads)) ** 0.5)
        nn.init.xavier_normal_(self.attention_out.weight)

    def forward(self, objects: Tensor, batch: Batch) -> Tensor:
        projected = batch.pad(self.query_key_value(objects)).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        dropout = self.dropout.p if self.training else 0.0
        attended = scaled_dot_product_attention(query, key, value, batch.present[:, None, None], dropout)
        attended = self.attention_out(batch.unpad(attended.transpose(1, 2).flatten(2)))
        objects = self.attention_norm(objects + self.dropout(attended))
        return self.feed_forward_norm(objects + self.dropout(self.feed_forward(objects)))


class Encoder(nn.Module):
    def __init__(self, project: nn.Linear, layers: list[EncoderLayer]) -> None:
        super().__init__()
        self.project, self.layers = project, nn.ModuleList(layers)

    def forward(self, inputs: Parts, batch: Batch) -> Tensor:
        objects = linear_on(inputs, self.project.weight, self.project.bias)
        with sdpa_kernel(ATTENTION_KERNELS):
            for layer in self.layers:
                objects = layer(objects, batch)
        return objects
