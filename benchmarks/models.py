"""Seconds for an image in training and in testing, through the product's own loop and inference."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import cpu_seconds
from benchmarks.world import BATCH, CHANNELS, World
from sgg.config.trial import TrialConfig
from sgg.inference.predict import evaluate
from sgg.runtime.device import Hardware
from sgg.training.loop import Trainer
from sgg.trial.cache_specs import cache_spec
from sgg.trial.data import TrialData
from sgg.vision.extract import extract
from sgg.vision.extractor import FeatureMaps, ImageStack
from sgg.vision.faster_rcnn import STRIDES, FasterRCNN

CPU = Hardware(torch.device("cpu"))


def trainer(world: World, config: TrialConfig) -> Trainer:
    return Trainer(config, TrialData.load(config), CPU, world.out)


def step(subject: Trainer) -> None:
    subject.train_until(subject.learner.state.step + 1)


def training(world: World, backbone: str, features: str) -> float:
    subject = trainer(world, world.config(backbone, "predcls", features))
    with _without_backbone():
        return cpu_seconds(lambda: step(subject), 9 if features == "cached" else 2) / BATCH


def sgdet_test(world: World, backbone: str, features: str, *, every_pair: bool = False) -> float:
    """An untrained model scores all objects alike. So it does its work, and then the detections' scores stand."""
    subject = trainer(world, world.config(backbone, "sgdet", features))
    subject.learner.model.backbone.register_forward_hook(
        lambda _, given, made: made._replace(object_logits=given[0].logits)
    )
    truth, views = subject.data.dataset.val, subject.validation
    if features == "live":
        truth = truth.take(np.arange(2))
        views = replace(views, scenes=truth)
        vars(views)["counts"] = subject.validation.counts[:2]
    unseen = np.zeros(len(truth.relations), bool)
    with _without_backbone(), patch("sgg.inference.pair_pruning.FIRST_ROUND", 10**6) if every_pair else nullcontext():
        seconds = cpu_seconds(
            lambda: evaluate(subject.learner.model, views, truth, unseen, subject.config.evaluation, CPU),
            repeats=3 if features == "cached" else 1,
        )
    return seconds / len(truth)


def extraction(world: World, mode: str) -> float:
    """The frozen ResNeXt-101-FPN on test images, from their files to a shard of the cache."""
    views = cache_spec(world.config("transformer", mode, "cached"), "test")
    assert views
    [shard], elsewhere = views.shards, world.out / "timed"

    def fill() -> None:
        shard.file(elsewhere).unlink(missing_ok=True)
        extract(shard, elsewhere, CPU.device)

    return cpu_seconds(fill, 1) / shard.stop


@contextmanager
def _without_backbone() -> Iterator[None]:
    """Images are still read, resized and normalised. Random maps stand in for the frozen network's."""

    @cache
    def levels(images: int, height: int, width: int) -> list[Tensor]:
        return [torch.randn(images, height // s, width // s, CHANNELS).permute(0, 3, 1, 2) for s in STRIDES]

    def maps(_: Any, inputs: Tensor, stack: ImageStack) -> FeatureMaps:
        return FeatureMaps(levels(len(inputs), *inputs.shape[2:]), [(s, s) for s in STRIDES], stack, aligned=False)

    with patch.object(FasterRCNN, "maps", maps):
        yield
