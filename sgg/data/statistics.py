"""Counts over the training split. Relation rows count as stored, repeats included."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sgg.data.scenes import Scenes, triplet_codes
from sgg.errors import InputError
from sgg.ops import ragged
from sgg.ops.boxes import has_area, intersection, meet

PAIRS_AT_ONCE = 1 << 18
BIAS_FLOOR = 1e-3
MOST_TABLE_ENTRIES = 250_000_000  # a gigabyte, and training or smoothing holds several copies
BIAS_TABLE = "The frequency bias", "Set model.frequency_bias to none"
BAYES_TABLE = "The bayes rule", "Use the additive rule"


def require_table(classes: int, predicates: int, user: str, cure: str) -> None:
    """Refuse a table with an entry for every triplet, where it would not fit in memory. Both counts lack background."""
    if (entries := classes**2 * predicates) > MOST_TABLE_ENTRIES:
        raise InputError(
            f"{user} needs a table over {classes:,} x {classes:,} classes and {predicates:,} predicates. That is "
            f"{entries:,} entries, and the limit is {MOST_TABLE_ENTRIES:,}. {cure}, or keep fewer classes."
        )


@dataclass(frozen=True)
class Counts:
    """What a method may know of the training data. It is small, and is stored with every trained model."""

    objects: np.ndarray  # [C + 1] boxes of each class
    predicates: np.ndarray  # [P + 1] relations of each predicate; background counts the unlabelled pairs
    triplets: np.ndarray  # [T, 4] subject label, object label, predicate, and how often that occurs
    word_vectors: np.ndarray | None = None  # [C + 1, width], zero for a class that has none

    @classmethod
    def of(cls, triplets: ArrayLike, objects: ArrayLike, num_predicates: int, unlabelled: int) -> Self:
        """From anyone's training set: its relations [R, 3] as (subject label, object label, predicate), the boxes of
        each class [C + 1], the number of predicates P, and how many ordered pairs of boxes have no relation.
        """
        rows, boxes = np.asarray(triplets, np.int64).reshape(-1, 3), np.asarray(objects, np.int64)
        if ((rows < 1) | (rows > (len(boxes) - 1, len(boxes) - 1, num_predicates))).any():
            raise InputError(f"Labels run from 1 to {len(boxes) - 1}, and predicates from 1 to {num_predicates}.")
        _, first, counts = np.unique(triplet_codes(rows), return_index=True, return_counts=True)
        predicates = np.bincount(rows[:, 2], minlength=num_predicates + 1)
        predicates[0] = unlabelled
        return cls(boxes, predicates, np.column_stack([rows[first], counts]))

    @property
    def pairs(self) -> np.ndarray:
        """[C + 1, C + 1] relations of each subject class and object class."""
        pairs = np.zeros((len(self.objects),) * 2, np.int64)
        np.add.at(pairs, tuple(self.triplets[:, :2].T), self.triplets[:, 3])
        return pairs

    def table(self) -> np.ndarray:
        """[C + 1, C + 1, P] float32, the triplets' counts. It has no column for background."""
        require_table(len(self.objects) - 1, len(self.predicates) - 1, *BAYES_TABLE)
        subject, object_, predicate, count = self.triplets.T
        table = np.zeros((len(self.objects), len(self.objects), len(self.predicates) - 1), np.float32)
        table[subject, object_, predicate - 1] = count
        return table


@dataclass(frozen=True)
class TrainStatistics:
    """Each count is computed when it is first asked for."""

    scenes: Scenes
    num_labels: int  # C + 1
    num_logits: int  # P + 1
    bias_scenes: Scenes | None = None  # as in `Dataset`

    @cached_property
    def objects(self) -> np.ndarray:
        """[C + 1] boxes of each class."""
        return np.bincount(self.scenes.labels, minlength=self.num_labels)

    @cached_property
    def predicates(self) -> np.ndarray:
        """[P + 1] relations of each predicate. Background counts the ordered pairs of boxes that have none."""
        counts = np.bincount(self.scenes.relations[:, 2], minlength=self.num_logits)
        subject, object_ = self.scenes.relation_boxes.T
        labelled = np.unique((subject * len(self.scenes.boxes) + object_)[subject != object_])
        counts[0] = (self.scenes.box_counts * (self.scenes.box_counts - 1)).sum() - len(labelled)
        return counts

    @cached_property
    def frequency_bias(self) -> np.ndarray:
        """[C + 1, C + 1, P + 1] ln(p(predicate | classes) + 0.001), with background counted as the reference does."""
        require_table(self.num_labels - 1, self.num_logits - 1, *BIAS_TABLE)
        background, triplets, values = self._sparse_bias
        table = np.full((*background.shape, self.num_logits), np.log(BIAS_FLOOR), np.float32)
        table[..., 0], table[*triplets.T] = background, values
        return table

    @cached_property
    def summed_frequency_bias(self) -> np.ndarray:
        """[C + 1, C + 1] its sum over the predicates and background, which needs no such table."""
        background, triplets, values = self._sparse_bias
        sums = background + (self.num_logits - 1) * np.log(BIAS_FLOOR)
        np.add.at(sums, tuple(triplets[:, :2].T), values - np.log(BIAS_FLOOR))
        return sums.astype(np.float32)

    @cached_property
    def _sparse_bias(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The frequency bias of background [C + 1, C + 1], and the triplets that occur [T, 3] with theirs [T]."""
        scenes = self.scenes if self.bias_scenes is None else overlapping(self.bias_scenes)
        _, first, counts = np.unique(triplet_codes(scenes.triplets), return_index=True, return_counts=True)
        triplets, background = scenes.triplets[first], 1 + self._touching_pairs(scenes)
        totals = background + _tally(scenes.triplets[:, :2], background.shape)
        return (
            np.log(background / totals + BIAS_FLOOR),
            triplets,
            np.log(counts / totals[*triplets[:, :2].T] + BIAS_FLOOR),
        )

    def summary(self, word_vectors: np.ndarray | None = None) -> Counts:
        counts = Counts.of(self.scenes.triplets, self.objects, self.num_logits - 1, self.predicates[0])
        return replace(counts, word_vectors=word_vectors)

    def _touching_pairs(self, split: Scenes) -> np.ndarray:
        """Ordered pairs of boxes that intersect, related or not; in an image that has none, all its pairs."""
        counts = np.zeros((self.num_labels, self.num_labels), np.int64)
        for images in ragged.chunks(split.box_counts**2, PAIRS_AT_ONCE):
            scenes = split.take(images)
            pairs = ragged.ordered_pairs(scenes.box_counts)
            touching = has_area(meet(scenes.boxes[pairs[:, 0]], scenes.boxes[pairs[:, 1]]))
            image = scenes.box_images[pairs[:, 0]]
            apart = np.bincount(image[touching], minlength=len(scenes)) == 0
            counts += _tally(scenes.labels[pairs[touching | apart[image]]], counts.shape)
        return counts


def _tally(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(np.ravel_multi_index(tuple(rows.T), shape), minlength=np.prod(shape)).reshape(shape)


def overlapping(scenes: Scenes) -> Scenes:
    """What the reference counts for VG's frequency bias: relations whose boxes overlap, and images that have one."""
    subject, object_ = scenes.relation_boxes.T
    scenes = scenes.with_relations(intersection(scenes.boxes[subject], scenes.boxes[object_]) > 0)
    return scenes.take(scenes.relation_counts > 0)
