"""The interface between a source of features and a relation model."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sgg.data.batch import Batch

VALUES_AT_ONCE = 1 << 20  # of cheap pair features, so that they stay in a CPU's cache


class Features(nn.Module, ABC):
    object_width: int
    pair_width: int
    pairs_at_once = 4096  # in inference on a CPU

    @abstractmethod
    def objects(self, batch: Batch) -> Tensor:
        """[N, object_width] the appearance of each object."""

    def prepare(self, visual: Tensor) -> Tensor:
        """What `pairs` needs of each object, worked out once for the batch."""
        return visual

    @abstractmethod
    def pairs(self, batch: Batch, prepared: Tensor, pairs: Tensor) -> Tensor:
        """[M, pair_width] what the reference calls the union feature. Pairs come image by image."""
