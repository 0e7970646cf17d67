"""Everything that a trial reads, loaded and checked against its settings. This imports no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sgg.config.trial import TrialConfig
from sgg.data.scenes import Dataset
from sgg.data.statistics import BIAS_TABLE, Counts, TrainStatistics, require_table
from sgg.data.word_vectors import class_vectors, unknown_notice
from sgg.errors import InputError
from sgg.methods.registry import SLOTS
from sgg.metrics.zero_shot import read_triplets, zero_shot_mask
from sgg.ops.boxes import has_area
from sgg.trial.inputs import usual_zero_shot_file, word_vectors_file


@dataclass(frozen=True)
class TrialData:
    dataset: Dataset
    statistics: TrainStatistics
    word_vectors: np.ndarray | None
    zero_shot: dict[str, np.ndarray]  # for each split that the trial scores

    @classmethod
    def load(cls, config: TrialConfig) -> Self:
        dataset = config.source.load()
        if not (dataset.train.usable().box_counts > 1).any() or not len(dataset.val):
            raise InputError(f"{config.data} has too few training images with two usable boxes and a relation.")
        check_parts(config)
        zero_shot = zero_shot_masks(config)
        statistics = TrainStatistics(dataset.train, len(dataset.classes), len(dataset.predicates), dataset.bias_scenes)
        data = cls(dataset, statistics, _word_vectors(config, dataset), zero_shot)
        data.require(config.select_by, "train.select_by")
        return data

    @cached_property
    def counts(self) -> Counts:
        return self.statistics.summary(self.word_vectors)

    def relabelled(self, relations: np.ndarray) -> Self:
        """With other training relations [R, 3], as a relabeller gives them. What is zero-shot stays as it was."""
        train, stored = self.dataset.train, self.dataset.bias_scenes
        usable = np.flatnonzero(has_area(train.boxes))
        if stored is not None:  # it has the same images in the same order, and those that were left out
            names = set(train.names)
            in_train = np.array([name in names for name in stored.names])
            stored = stored.with_new_relations(relations, np.flatnonzero(in_train[stored.box_images])[usable])
        scenes = train.with_new_relations(relations, usable)
        return replace(self, statistics=replace(self.statistics, scenes=scenes, bias_scenes=stored))

    def notices(self) -> list[str]:
        if self.word_vectors is None:
            return ["no word vectors, so label embeddings start at random."]
        return list(filter(None, [unknown_notice(self.word_vectors, self.dataset.classes)]))

    def require(self, metric: str, key: str) -> None:
        """Refuse to choose by a metric that validation cannot give."""
        if "zR" in metric and not self.zero_shot["val"].any():
            raise InputError(f"{key} is {metric}, but the validation split has no zero-shot relation.")


def check_parts(config: TrialConfig) -> None:
    """Refuse a model or method that cannot work on the trial's dataset."""
    dataset = config.source.load()
    sizes = len(dataset.classes) - 1, len(dataset.predicates) - 1
    if config.model.frequency_bias != "none":
        require_table(*sizes, *BIAS_TABLE)
    for part in config.parts(*SLOTS):
        part.check_data(*sizes, has_word_vectors=bool(config.word_vectors or word_vectors_file(config)))


def zero_shot_masks(config: TrialConfig) -> dict[str, np.ndarray]:
    """Which relations are zero-shot, for each split that the trial scores.

    A list in the dataset's folder, which testing needs, is checked too.
    """
    dataset, splits = config.source.load(), config.scored_splits
    if "test" in splits and not splits["test"] and (usual := usual_zero_shot_file(config)):
        read_triplets(usual, dataset)
    return {split: zero_shot_mask(dataset, dataset.splits[split], splits[split]) for split in splits}


def _word_vectors(config: TrialConfig, dataset: Dataset) -> np.ndarray | None:
    path = word_vectors_file(config)
    if path is None:
        return None
    vectors = class_vectors(path, dataset.classes, config.model.embedding)
    if config.model.embedding not in (None, vectors.shape[1]):
        raise InputError(
            f"model.embedding is {config.model.embedding}, but {path} has {vectors.shape[1]} dimensions. "
            "Leave model.embedding out to follow the file."
        )
    return vectors
