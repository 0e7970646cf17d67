"""Running a model over a split."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sgg.config.trial import EvaluationConfig
from sgg.data.batch import Batch
from sgg.data.scenes import Scenes
from sgg.inference.pair_pruning import pairs_with_reverses, top_candidate_pairs
from sgg.io.files import digest
from sgg.io.tensor_files import is_whole, load_tensors, save_tensors
from sgg.methods.rule import Plain, Rule
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, Summary, batch_cost
from sgg.metrics.prediction_file import empty_line, lines
from sgg.metrics.ranking import Predictions
from sgg.metrics.relation_nms import suppressed
from sgg.models.labels import final_labels
from sgg.models.relation_model import RelationModel
from sgg.ops import ragged
from sgg.runtime.device import Hardware
from sgg.runtime.memory import memory_for
from sgg.runtime.prefetch import Prefetcher
from sgg.vision.batch_source import BatchSource

LIVE_BATCH_SIZE = 4  # each image's feature maps take some 40 MB
PAIRS_AT_ONCE_ON_GPU = 4096
PLAIN = Plain()


def evaluate(
    model: RelationModel,
    source: BatchSource,
    truth: Scenes,
    zero_shot: np.ndarray,
    settings: EvaluationConfig,
    hardware: Hardware,
    rule: Rule = PLAIN,
    logits_folder: Path | None = None,
    predictions_file: Path | None = None,
    trained_on: np.ndarray | None = None,
) -> Summary:
    """Score a model on a split.

    In SGCls the scores include `object_accuracy`, the share of usable boxes that get their true label.
    `logits_folder` is as in `predict`. `predictions_file` also gets the triplets that the model was `trained_on`.
    """
    evaluator = Evaluator(
        truth, model.num_predicates, zero_shot, open_images=settings.open_images, detected=source.mode == "sgdet"
    )
    correct, started, nms = 0, time.monotonic(), settings.relation_nms
    advice = memory_for("evaluating", "evaluation.batch_size, vision.max_detections or model.pair")
    with advice, hardware.worker_group.writing(predictions_file) if predictions_file else nullcontext() as file:
        writes_first = hardware.worker_group.is_rank_zero
        if file and writes_first:
            file.writelines(map(empty_line, truth.names[source.counts == 0]))
        for found in predict(
            model, source, hardware, settings.batch_size, every_pair=nms, rule=rule, logits_folder=logits_folder
        ):
            predictions = suppressed(found) if nms else found
            evaluator.add(predictions)
            if file:
                file.writelines(lines(predictions, truth.names, trained_on if writes_first else None))
                trained_on = None
            if source.mode == "sgcls":
                correct += int((predictions.labels == source.scenes.take(predictions.images).labels).sum())
    evaluator.merge(hardware.worker_group.all_gather_objects(evaluator.tallies))
    summary = evaluator.summary()
    if source.mode == "sgcls":
        summary.scores["object_accuracy"] = (
            100 * sum(hardware.worker_group.all_gather_objects(correct)) / len(source.scenes.labels)
        )
    return summary._replace(seconds=time.monotonic() - started)


def predict(
    model: RelationModel,
    source: BatchSource,
    hardware: Hardware,
    batch_size: int | None = None,
    *,
    every_pair: bool = False,
    rule: Rule = PLAIN,
    logits_folder: Path | None = None,
) -> Iterator[Predictions]:
    """For each image that has an object, the pairs that can reach its best triplets, or `every_pair`.

    Images of like size share a batch, which saves padding. Several workers take the batches in turn.
    In `logits_folder`, all logits are kept, so that the model runs once for any number of rules.
    """
    model.eval()
    by_size = np.argsort(source.counts, kind="stable")
    by_size = by_size[source.counts[by_size] > 0]
    most = batch_size or (LIVE_BATCH_SIZE if source.live_extractor else len(by_size))
    runs = ragged.chunks(batch_cost(source.counts[by_size] ** 2, model.num_predicates), PROBABILITIES_AT_ONCE)
    batches = [by_size[run[start : start + most]] for run in runs for start in range(0, len(run), most)]
    batches = batches[hardware.worker_group.rank :: hardware.worker_group.size]
    loaded = Prefetcher(lambda number: source.batch(batches[number]), len(batches), hardware.loaders)
    for number, images in enumerate(batches):
        if logits_folder is None:
            yield _predict_batch(model, source, images, *loaded[number], hardware, rule, every_pair)
            continue
        file = logits_folder / f"{digest(images.tolist())}.safetensors"
        if not (file.exists() and is_whole(file)):
            raw = _predict_batch(model, source, images, *loaded[number], hardware, _Undecided(), every_pair)
            save_tensors(file, {name: torch.from_numpy(column) for name, column in vars(raw).items()}, {})
        raw = Predictions(**{name: column.numpy() for name, column in load_tensors(file)[0].items()})
        yield replace(raw, probabilities=_decided(raw, rule, hardware.device))


class _Undecided(Rule):
    def forward(self, logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return logits


@torch.no_grad()
def _decided(raw: Predictions, rule: Rule, device: torch.device) -> np.ndarray:
    logits, classes = (torch.from_numpy(each).to(device) for each in (raw.probabilities, raw.labels[raw.pairs]))
    return _finite(rule(logits, classes).float().cpu().numpy())


@torch.no_grad()
def _predict_batch(
    model: RelationModel,
    source: BatchSource,
    images: np.ndarray,
    batch: Batch,
    framed: Scenes,
    hardware: Hardware,
    rule: Rule,
    every_pair: bool,
) -> Predictions:
    with hardware.arithmetic():
        seen = source.on_device(batch, hardware.device)
        with hardware.autocast():
            encoded = model.encode(seen)
    logits, objects = encoded.context.object_logits, torch.arange(len(batch.boxes))
    if logits is None:
        labels, scores = encoded.context.labels.cpu(), np.ones(len(objects), np.float32)
    else:
        labels = final_labels(logits, batch).cpu()
        scores = _finite(logits.float().softmax(dim=1).cpu()[objects, labels].numpy())

    classes = labels.to(hardware.device)

    def probabilities_of(pairs: np.ndarray) -> np.ndarray:
        found = torch.empty(len(pairs), model.num_predicates + 1, device=hardware.device)
        on_device = torch.from_numpy(pairs).to(hardware.device)
        at_once = PAIRS_AT_ONCE_ON_GPU if on_device.is_cuda else model.features.pairs_at_once
        for start in range(0, len(pairs), at_once):
            chunk = on_device[start : start + at_once]
            with hardware.arithmetic(), hardware.autocast():
                pair_logits = model(encoded, chunk)
            found[start : start + at_once] = rule(pair_logits, classes[chunk])
        return _finite(found.cpu().numpy())

    # With true labels, no pair has a lower bound than another.
    if every_pair or logits is None or math.isinf(rule.ceiling):
        pairs = pairs_with_reverses(batch.counts)
        probabilities = probabilities_of(pairs)
    else:
        pairs, probabilities = top_candidate_pairs(batch.counts, scores, probabilities_of, rule.ceiling)
    if batch.class_boxes is None:
        boxes = source.scenes.take(images).boxes
    else:
        back = np.tile(source.scenes.sizes[images] / framed.sizes, 2)[ragged.owners(batch.counts)]
        boxes = batch.class_boxes[objects, labels].numpy() * back
    return Predictions(images, batch.counts, boxes, labels.numpy(), scores, pairs, probabilities)


def _finite(probabilities: np.ndarray) -> np.ndarray:
    if np.isnan(probabilities.sum()):
        raise FloatingPointError(
            "The model's logits are not finite. Lower train.lr or, with live features, turn vision.half off."
        )
    return probabilities
