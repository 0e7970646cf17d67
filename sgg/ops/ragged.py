"""Rows grouped by image, stored flat. Group g owns rows offsets[g] to offsets[g + 1]."""

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(counts: ArrayLike) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def owners(counts: np.ndarray) -> np.ndarray:
    """The group of each row."""
    return np.repeat(np.arange(len(counts)), counts)


def positions(counts: np.ndarray) -> np.ndarray:
    """The position of each row within its group."""
    return np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)


def select(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some groups, and the offsets of those groups within that selection."""
    counts = offsets[groups + 1] - offsets[groups]
    return np.repeat(offsets[groups], counts) + positions(counts), offsets_of(counts)


def ordered_pairs(counts: np.ndarray) -> np.ndarray:
    """[M, 2]: every two different rows of one group, sorted by the first and then by the second."""
    partners = np.repeat(counts - 1, counts)
    first = owners(partners)
    second = np.repeat(offsets_of(counts)[:-1], counts)[first] + positions(partners)
    return np.stack([first, second + (second >= first)], axis=1)


def chunks(costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Consecutive groups, cut into runs that each exceed the budget by less than their last group's cost."""
    run = offsets_of(costs)[:-1] // budget
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(run)) + 1) if len(costs) else []
