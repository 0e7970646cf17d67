"""Which images, and which of their pairs, a training step sees.

Every draw is a hash of the seed, the step, the image and the pair. So there is no random state to save, and an image
is sampled alike whatever else shares its batch.
"""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sgg.data.scenes import Scenes
from sgg.ops import ragged
from sgg.ops.boxes import iou

MATCH_IOU = 0.5
MATCHES_PER_RELATION = 4


class Sample(NamedTuple):
    """M pairs chosen for training, image by image."""

    pairs: np.ndarray  # [M, 2] rows of the batch's objects
    targets: np.ndarray  # [M] predicates, 0 for an unlabelled pair
    draws: np.ndarray  # [M] uniform in [0, 1), for an objective that samples further
    related: np.ndarray  # [K, 2] every pair that matches a relation; (i, i) too, where one detection fits both ends


class PairLimits(NamedTuple):
    """The most pairs that are sampled from each image."""

    pairs: int
    positives: int


class Purpose(IntEnum):
    PREDICATE = 0
    PAIR = 1
    OBJECTIVE = 2
    MATCH = 3
    FLIP = 4
    KEEP = 5


class StepRandom:
    """The random numbers of one step, for a batch whose images have these indices among all training images."""

    def __init__(self, seed: int, step: int, images: np.ndarray) -> None:
        self._streams = _mix(_mix(_mix(np.zeros(1, np.uint64), seed), step), images)

    def uniform(self, purpose: Purpose, counts: np.ndarray) -> np.ndarray:
        """So many numbers in [0, 1) for each image."""
        bits = _mix(np.repeat(_mix(self._streams, purpose), counts), ragged.positions(counts))
        return (bits >> np.uint64(40)).astype(np.float32) / 2**24

    def flips(self) -> np.ndarray:
        return self.uniform(Purpose.FLIP, np.ones(len(self._streams), np.int64)) < 0.5


def images_at(step: int, batch_size: int, num_images: int, seed: int) -> np.ndarray:
    """The batch of a step, counted from 1: the next images of an endless run of shuffled epochs."""
    epochs, places = np.divmod(np.arange((step - 1) * batch_size, step * batch_size), num_images)
    return np.array([_shuffled(num_images, seed, epoch)[place] for epoch, place in zip(epochs, places, strict=True)])


def sample_given(truth: Scenes, step_random: StepRandom, limits: PairLimits) -> Sample:
    """Among ground-truth boxes. Every pair that is not labelled is a negative, the reverse of a positive too."""
    pairs, rows = ragged.ordered_pairs(truth.box_counts), _one_row_per_pair(truth, step_random)
    targets = np.zeros(len(pairs), np.int64)
    targets[_find(pairs, truth.relation_boxes[rows])] = truth.relations[rows, 2]
    return _within_limits(pairs, targets, truth.relation_boxes[rows], truth.box_counts, step_random, limits)


def sample_detected(
    truth: Scenes,
    counts: np.ndarray,
    boxes: np.ndarray,
    assigned: np.ndarray,
    step_random: StepRandom,
    limits: PairLimits,
) -> Sample:
    """Among detections: so many in each image, with these boxes and assigned labels.

    A detection matches a ground-truth box that has its label and an IoU above 0.5. A relation keeps up to four pairs of
    its matches, drawn by the product of their IoUs. Negatives are the other pairs that have two assigned labels.
    """
    near, detection_offsets = ragged.select(ragged.offsets_of(counts), truth.box_images)
    true_box = ragged.owners(np.diff(detection_offsets))
    overlap = iou(truth.boxes[true_box], boxes[near])
    matched = (overlap > MATCH_IOU) & (assigned[near] == truth.labels[true_box])
    match_offsets = ragged.offsets_of(matched)[detection_offsets]  # each true box's rows of the next two
    near, overlap = near[matched], overlap[matched]

    rows = _one_row_per_pair(truth, step_random)
    subjects, offsets = ragged.select(match_offsets, truth.relation_boxes[rows, 0])
    rows = np.repeat(rows, np.diff(offsets))
    objects, offsets = ragged.select(match_offsets, truth.relation_boxes[rows, 1])
    rows, subjects = np.repeat(rows, np.diff(offsets)), np.repeat(subjects, np.diff(offsets))
    ends = np.column_stack([subjects, objects])
    related, distinct = near[ends], near[subjects] != near[objects]
    rows, ends = rows[distinct], ends[distinct]

    # The earliest of exponential waits, one at the rate of each weight, are a weighted draw without replacement.
    uniform = step_random.uniform(Purpose.MATCH, np.bincount(truth.relation_images[rows], minlength=len(truth)))
    order = np.lexsort((-np.log1p(-uniform) / overlap[ends].prod(axis=1), rows))
    kept = order[ragged.positions(np.bincount(rows)) < MATCHES_PER_RELATION]

    every_pair = ragged.ordered_pairs(counts)
    negative = (assigned[every_pair] > 0).all(axis=1)
    negative[_find(every_pair, near[ends])] = False
    pairs = np.concatenate([near[ends[kept]], every_pair[negative]])
    barren = np.setdiff1d(np.arange(len(counts)), ragged.owners(counts)[pairs[:, 0]])
    dummies = ragged.offsets_of(counts)[barren, None].repeat(2, axis=1)  # as in the reference; the loss stays defined
    pairs = np.concatenate([pairs, dummies])
    targets = np.concatenate([truth.relations[rows[kept], 2], np.zeros(len(pairs) - len(kept), np.int64)])
    order = np.lexsort(pairs.T[::-1])
    return _within_limits(pairs[order], targets[order], related, counts, step_random, limits)


def assign_labels(proposals: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For one image: the label of the ground-truth box that each proposal overlaps most, or 0 below an IoU of 0.5."""
    overlap = iou(proposals[:, None], boxes)
    return np.where(overlap.max(axis=1) >= MATCH_IOU, labels[overlap.argmax(axis=1)], 0)


def _one_row_per_pair(truth: Scenes, step_random: StepRandom) -> np.ndarray:
    """For each labelled pair of two different boxes, one of its relations at random."""
    rows = np.argsort(step_random.uniform(Purpose.PREDICATE, truth.relation_counts), kind="stable")
    rows = rows[truth.relations[rows, 0] != truth.relations[rows, 1]]
    return rows[np.unique(truth.relation_boxes[rows] @ (len(truth.boxes), 1), return_index=True)[1]]


def _find(sorted_pairs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_pairs @ (1 << 31, 1), pairs @ (1 << 31, 1))


def _within_limits(
    pairs: np.ndarray,
    targets: np.ndarray,
    related: np.ndarray,
    objects: np.ndarray,
    step_random: StepRandom,
    limits: PairLimits,
) -> Sample:
    """Random positives up to their limit, and random negatives in what room is left. `pairs` are sorted."""
    image = ragged.owners(objects)[pairs[:, 0]]
    counts = np.bincount(image, minlength=len(objects))
    group = 2 * image + (targets == 0)  # each image's positives, then its negatives
    sizes = np.bincount(group, minlength=2 * len(objects))
    positives = np.minimum(sizes[::2], limits.positives)
    quota = np.column_stack([positives, limits.pairs - positives]).ravel()
    order = np.argsort(group + step_random.uniform(Purpose.PAIR, counts).astype(np.float64), kind="stable")
    kept = np.sort(order[ragged.positions(sizes) < np.repeat(quota, sizes)])
    return Sample(pairs[kept], targets[kept], step_random.uniform(Purpose.OBJECTIVE, counts)[kept], related)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _mix(state: np.ndarray, value: int | np.ndarray) -> np.ndarray:
    """The SplitMix64 output function, at position `value` of the stream that `state` starts."""
    bits = state + (np.atleast_1d(value).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
