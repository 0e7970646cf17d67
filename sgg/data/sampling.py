"""Which images, and which of their pairs, a training step sees.

Every draw is a hash of the seed, the step, the image and the pair. So there is no random state to save, and an image
is sampled alike whatever else shares its batch.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sgg import ragged
from sgg.data.scenes import Scenes


class Sample(NamedTuple):
    """M pairs chosen for training."""

    pairs: np.ndarray  # [M, 2] rows of the batch's boxes
    targets: np.ndarray  # [M] predicates, 0 for an unlabelled pair
    draws: np.ndarray  # [M] uniform in [0, 1), for an objective that samples further


def images_at(step: int, batch_size: int, num_images: int, seed: int) -> np.ndarray:
    """The batch of a step, counted from 1: the next images of an endless run of shuffled epochs."""
    epochs, places = np.divmod(np.arange((step - 1) * batch_size, step * batch_size), num_images)
    return np.array([_shuffled(num_images, seed, epoch)[place] for epoch, place in zip(epochs, places, strict=True)])


def sample_pairs(
    scenes: Scenes, images: np.ndarray, *, seed: int, step: int, most_pairs: int, most_positives: int
) -> Sample:
    """Sample a batch, whose scenes have the indices `images` in their split.

    A labelled pair takes the predicate of one of its rows. Unlabelled pairs fill what room the labelled ones leave.
    """
    streams = _mix(_mix(_mix(np.zeros(1, np.uint64), seed), step), images)

    def uniform(purpose: int, counts: np.ndarray) -> np.ndarray:
        bits = _mix(np.repeat(_mix(streams, purpose), counts), ragged.slots(counts))
        return (bits >> np.uint64(40)).astype(np.float32) / 2**24

    pairs = ragged.ordered_pairs(scenes.box_counts)
    counts = scenes.box_counts * (scenes.box_counts - 1)
    image = ragged.owners(counts)

    rows = np.argsort(uniform(0, scenes.relation_counts), kind="stable")
    rows = rows[scenes.relations[rows, 0] != scenes.relations[rows, 1]]
    codes = np.array([len(scenes.boxes), 1])
    labelled, first = np.unique(np.searchsorted(pairs @ codes, scenes.relation_boxes[rows] @ codes), return_index=True)
    targets = np.zeros(len(pairs), np.int64)
    targets[labelled] = scenes.relations[rows[first], 2]

    group = 2 * image + (targets == 0)  # each image's positives, then its negatives
    sizes = np.bincount(group, minlength=2 * len(scenes))
    positives = np.minimum(sizes[::2], most_positives)
    quota = np.column_stack([positives, most_pairs - positives]).ravel()
    order = np.argsort(group + uniform(1, counts).astype(np.float64), kind="stable")
    kept = np.sort(order[ragged.slots(sizes) < np.repeat(quota, sizes)])
    return Sample(pairs[kept], targets[kept], uniform(2, counts)[kept])


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _mix(state: np.ndarray, value: int | np.ndarray) -> np.ndarray:
    """The SplitMix64 output function, at position `value` of the stream that `state` starts."""
    bits = state + (np.atleast_1d(value).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
