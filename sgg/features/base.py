"""The interface between a source of features and a relation model."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sgg.data.batch import Batch


class Features(nn.Module, ABC):
    object_width: int

    @abstractmethod
    def objects(self, batch: Batch) -> Tensor:
        """[N, object_width] the appearance of each object."""

    @abstractmethod
    def pairs(self, batch: Batch, pairs: Tensor) -> Tensor:
        """[M, pair width] what the reference calls the union feature."""
