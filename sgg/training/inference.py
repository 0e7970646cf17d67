"""Running a model over a split."""

from collections.abc import Iterator

import numpy as np
import torch

from sgg import ragged
from sgg.config import EvaluationConfig
from sgg.data.scenes import Scenes
from sgg.features.views import Views
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, Summary, batch_cost
from sgg.metrics.ranking import Predictions
from sgg.models.labels import final_labels
from sgg.models.relation import RelationModel
from sgg.training.device import Hardware, memory_for

LIVE_BATCH_SIZE = 4  # each image's feature maps take some 40 MB


def evaluate(
    model: RelationModel,
    views: Views,
    truth: Scenes,
    zero_shot: np.ndarray,
    settings: EvaluationConfig,
    hardware: Hardware,
) -> Summary:
    """In SGCls the scores include `object_accuracy`, the share of usable boxes that get their true label."""
    evaluator = Evaluator(truth, model.num_predicates, zero_shot, open_images=settings.open_images)
    correct = 0
    with memory_for("evaluating", "evaluation.batch_size, vision.max_detections or model.pair"):
        for predictions in predict(model, views, hardware, settings.batch_size):
            evaluator.add(predictions)
            if views.mode == "sgcls":
                correct += int((predictions.labels == views.scenes.take(predictions.images).labels).sum())
    evaluator.merge(hardware.team.collect(evaluator.tallies))
    summary = evaluator.summary()
    if views.mode == "sgcls":
        summary.scores["object_accuracy"] = 100 * sum(hardware.team.collect(correct)) / len(views.scenes.labels)
    return summary


def predict(
    model: RelationModel, views: Views, hardware: Hardware, batch_size: int | None = None
) -> Iterator[Predictions]:
    """Every ordered pair of each image that has an object. Images of like size share a batch, which saves padding.

    A team's workers take the batches in turn.
    """
    model.eval()
    by_size = np.argsort(views.counts, kind="stable")
    by_size = by_size[views.counts[by_size] > 0]
    most = batch_size or (LIVE_BATCH_SIZE if views.look else len(by_size))
    runs = ragged.runs(batch_cost(views.counts[by_size] ** 2, model.num_predicates), PROBABILITIES_AT_ONCE)
    batches = [by_size[run[start : start + most]] for run in runs for start in range(0, len(run), most)]
    for images in batches[hardware.team.rank :: hardware.team.size]:
        yield _predict_batch(model, views, images, hardware)


@torch.no_grad()
def _predict_batch(model: RelationModel, views: Views, images: np.ndarray, hardware: Hardware) -> Predictions:
    with hardware.autocast():
        batch, framed = views.batch(images)
        encoded = model.encode(batch.to(hardware.device))
        pairs = ragged.ordered_pairs(batch.counts)
        if views.look:  # a pair and its reverse share their union, if they share a chunk
            pairs = pairs[np.lexsort((pairs.max(axis=1), pairs.min(axis=1)))]
        probabilities = torch.empty(len(pairs), model.num_predicates + 1)
        for start in range(0, len(pairs), model.features.pairs_at_once):
            rows = slice(start, start + model.features.pairs_at_once)
            probabilities[rows] = model(encoded, torch.from_numpy(pairs[rows]).to(hardware.device)).softmax(dim=1)

    logits, objects = encoded.context.object_logits, torch.arange(len(batch.boxes))
    if logits is None:
        labels, scores = encoded.context.labels.cpu(), torch.ones(len(objects))
    else:
        labels = final_labels(logits, batch).cpu()
        scores = logits.float().softmax(dim=1).cpu()[objects, labels]
    if probabilities[:, 0].isnan().any() or scores.isnan().any():
        raise FloatingPointError("The model's logits are not finite. Lower train.lr.")
    if batch.class_boxes is None:
        boxes = views.scenes.take(images).boxes
    else:
        back = np.tile(views.scenes.sizes[images] / framed.sizes, 2)[ragged.owners(batch.counts)]
        boxes = batch.class_boxes[objects, labels].numpy() * back
    return Predictions(images, batch.counts, boxes, labels.numpy(), scores.numpy(), pairs, probabilities.numpy())
