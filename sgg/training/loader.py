"""The batches of training: which images and pairs each step gets."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.config.trial import TrialConfig
from sgg.data.batch import Batch
from sgg.data.sampling import PairLimits, Purpose, StepRandom, images_at, sample_detected, sample_given
from sgg.errors import InputError
from sgg.methods.sampler import Sampler
from sgg.runtime.device import Hardware
from sgg.runtime.prefetch import Prefetcher
from sgg.trial.cache_specs import flips
from sgg.vision.batch_source import BatchSource

MOST_REPEATS = 1000  # of an image in an epoch


class TrainBatch(NamedTuple):
    """A worker's part of a step."""

    step: int
    inputs: Batch
    sample: list[Tensor]  # the fields of a `Sample`
    idle: bool  # this worker has no image, and computes on another's, since the others wait for its gradients


class TrainLoader:
    """`loader[step]` is that step's batch on the device, which the frozen network has seen. Steps count from 1."""

    def __init__(
        self, config: TrialConfig, source: BatchSource, hardware: Hardware, sampler: Sampler | None = None
    ) -> None:
        self._sampler = sampler
        self._config, self._source, self._hardware = config, source, hardware
        self._on_host = Prefetcher(self._load, config.train.steps + 1, hardware.loaders)
        self._flips = flips(config)
        self._trainable = np.flatnonzero(source.counts > 1)
        if not len(self._trainable):
            raise InputError("No training image has two detections. Check the detector, and vision.max_detections.")
        if sampler:
            repeats = np.asarray(sampler.repeats(deepcopy(source.scenes)))
            is_whole = repeats.shape == source.counts.shape and repeats.dtype.kind in "iu"
            if not (
                is_whole and 0 <= repeats.min() <= repeats.max() <= MOST_REPEATS and repeats[self._trainable].any()
            ):
                raise InputError(
                    f"{config.sampler}: repeats must give a whole number from 0 to {MOST_REPEATS:,} for each image, "
                    "and not 0 for all."
                )
            self._trainable = self._trainable.repeat(repeats[self._trainable])

    def __getitem__(self, step: int) -> TrainBatch:
        batch, device = self._on_host[step], self._hardware.device
        sample = [each.to(device, non_blocking=True) for each in batch.sample]
        with self._hardware.arithmetic():
            return batch._replace(inputs=self._source.on_device(batch.inputs, device), sample=sample)

    def _load(self, step: int) -> TrainBatch:
        config, settings, staged = self._config, self._config.train, self._hardware.staged
        everyones = images_at(step, settings.batch_size, len(self._trainable), config.seed)
        own = self._hardware.worker_group.own_share(everyones)
        chosen = own if len(own) else everyones[:1]
        random = StepRandom(config.seed, step, chosen)
        limits = PairLimits(settings.pairs_per_image, settings.positives_per_image)
        batch, truth = self._source.batch(self._trainable[chosen], self._flips and random.flips())
        if self._sampler:
            kept = np.asarray(self._sampler.keep(deepcopy(truth), random.uniform(Purpose.KEEP, truth.relation_counts)))
            if kept.dtype != bool or kept.shape != (len(truth.relations),):
                raise InputError(f"{config.sampler}: keep must give True or False for each relation.")
            truth = truth.with_relations(kept)
        if config.mode == "sgdet" and batch.targets is not None:
            sample = sample_detected(truth, batch.counts, batch.boxes.numpy(), batch.targets.numpy(), random, limits)
        else:
            sample = sample_given(truth, random, limits)
        return TrainBatch(step, batch.map(staged), [staged(torch.from_numpy(each)) for each in sample], not len(own))
