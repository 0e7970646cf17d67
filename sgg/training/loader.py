"""What each step trains on, and loading ahead of the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.config.trial import TrialConfig
from sgg.data.batch import Batch
from sgg.data.sampling import PairLimits, StepRandom, images_at, sample_detected, sample_given
from sgg.errors import InputError
from sgg.runtime.device import Hardware
from sgg.trial.cache_specs import flips
from sgg.vision.batch_source import BatchSource


class TrainBatch(NamedTuple):
    """A worker's part of a step, on the host."""

    batch: Batch
    sample: list[Tensor]  # the fields of a `Sample`
    idle: bool  # it has no image, and goes through the motions on another's, since the others wait for its gradients


class TrainLoader:
    def __init__(self, config: TrialConfig, views: BatchSource, hardware: Hardware) -> None:
        self._config, self._views, self._hardware = config, views, hardware
        self._flips = flips(config)
        self._trainable = np.flatnonzero(views.counts > 1)
        if not len(self._trainable):
            raise InputError("No training image has two detections. Check the detector, and vision.max_detections.")

    def load(self, step: int) -> TrainBatch:
        config, settings = self._config, self._config.train
        everyones = images_at(step, settings.batch_size, len(self._trainable), config.seed)
        own = self._hardware.worker_group.own_share(everyones)
        chosen = own if len(own) else everyones[:1]
        step_random, limits = (
            StepRandom(config.seed, step, chosen),
            PairLimits(settings.pairs_per_image, settings.positives_per_image),
        )
        flipped = self._flips and step_random.flips()
        batch, truth = self._views.batch(self._trainable[chosen], flipped)
        if config.mode == "sgdet" and batch.targets is not None:
            sample = sample_detected(
                truth, batch.counts, batch.boxes.numpy(), batch.targets.numpy(), step_random, limits
            )
        else:
            sample = sample_given(truth, step_random, limits)
        staged = self._hardware.staged
        return TrainBatch(batch.map(staged), [staged(torch.from_numpy(each)) for each in sample], idle=not len(own))
