"""The feature source `cached`: frozen appearances, and a pair feature that costs little."""

from torch import Tensor, nn

from sgg.data.batch import Batch
from sgg.models.features.base import VALUES_AT_ONCE, Features
from sgg.models.features.geometry import PAIR_GEOMETRY, pair_geometry

HIDDEN = 64


class CachedFeatures(Features):
    """The two appearances gate the pair's layout. docs/features.md compares this with other ways to join them."""

    def __init__(self, object_width: int, pair_width: int) -> None:
        super().__init__()
        self.object_width, self.pair_width = object_width, pair_width
        self.pairs_at_once = VALUES_AT_ONCE // pair_width + 1
        self.roles = nn.Sequential(nn.LayerNorm(object_width), nn.Linear(object_width, 2 * HIDDEN))
        self.layout = nn.Linear(PAIR_GEOMETRY, HIDDEN)
        self.widen = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, pair_width), nn.ReLU(inplace=True))

    def objects(self, batch: Batch) -> Tensor:
        assert batch.appearance is not None
        return batch.appearance.float()

    def prepare(self, visual: Tensor) -> Tensor:
        return self.roles(visual)

    def pairs(self, batch: Batch, prepared: Tensor, pairs: Tensor) -> Tensor:
        subject, object_ = (
            role.index_select(0, end) for role, end in zip(prepared.chunk(2, dim=1), pairs.T, strict=True)
        )
        return self.widen(2 * self.layout(pair_geometry(batch, pairs)) * (subject + object_).sigmoid())
