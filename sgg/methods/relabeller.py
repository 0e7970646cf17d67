"""The interface of a relabeller, which replaces the training split's relations before training starts."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from sgg.data.scenes import Scenes
from sgg.data.statistics import Counts

Teacher = Callable[[np.ndarray], np.ndarray]  # from pairs [M, 2] of rows of `scenes.boxes` to their logits [M, P + 1]


class Relabeller(ABC):
    """A user's own is made as `Class(counts, **relabel_options)`, with the counts of the annotated relations."""

    def __init__(self, counts: Counts | None = None) -> None:  # noqa: B027 (it is optional)
        pass

    @abstractmethod
    def relabel(self, scenes: Scenes, teacher: Teacher | None) -> np.ndarray:
        """[R, 3] all the relations to train on: subject and object as rows of `scenes.boxes`, and the predicate."""
