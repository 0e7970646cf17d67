"""The interface of a sampler, which chooses how often training sees each image and each relation."""

import numpy as np

from sgg.data.scenes import Scenes
from sgg.data.statistics import Counts


class Sampler:
    """This one changes nothing. A user's own is made as `Class(counts, **sampler_options)`."""

    def __init__(self, counts: Counts | None = None) -> None:
        pass

    def repeats(self, scenes: Scenes) -> np.ndarray:
        """[I] how often each training image occurs in an epoch. It is asked once."""
        return np.ones(len(scenes), np.int64)

    def keep(self, scenes: Scenes, draws: np.ndarray) -> np.ndarray:
        """[R] which of a batch's relations this step keeps, given a uniform draw for each. Others are background."""
        return np.ones(len(draws), bool)
