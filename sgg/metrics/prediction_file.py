"""Predictions as a file with one JSON object for each image: scoring anyone's, and writing ours."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from sgg import ragged
from sgg.boxes import clip
from sgg.data.scenes import Dataset, Scenes
from sgg.data.schema import Box, Index, checked
from sgg.errors import InputError, nearest, some
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, Summary, batch_cost
from sgg.metrics.ranking import Predictions
from sgg.metrics.relation_nms import suppressed
from sgg.metrics.zero_shot import zero_shot_mask

BOX_SLACK = 2  # pixels by which a given box may be off, after a resize and back

Weight = Annotated[float, Field(allow_inf_nan=False, ge=0, le=1e9)]


class Line(TypedDict):
    image: str
    boxes: list[Box]
    labels: list[Index]
    scores: list[Weight]
    pairs: list[tuple[Index, Index]]
    predicate_probs: list[list[Weight]]


class Prediction(NamedTuple):
    """One image's part of `Predictions`, with pairs counted within the image."""

    image: int
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    pairs: np.ndarray
    probabilities: np.ndarray


def score_file(
    dataset: Dataset,
    path: Path,
    mode: str,
    *,
    zero_shot: Path | None = None,
    open_images: bool = False,
    relation_nms: bool = False,
) -> tuple[Summary, list[str]]:
    """The scores, and the names of the test images that the file lacks, which score 0."""
    test, num_predicates = dataset.test, len(dataset.predicates) - 1
    evaluator = Evaluator(test, num_predicates, zero_shot_mask(dataset, test, zero_shot), open_images=open_images)
    absent = np.ones(len(test), bool)
    waiting: list[Prediction] = []
    cost = 0
    for prediction in _read(path, dataset, mode):
        if cost > PROBABILITIES_AT_ONCE:
            evaluator.add(_join(waiting, relation_nms))
            waiting, cost = [], 0
        absent[prediction.image] = False
        waiting.append(prediction)
        cost += int(batch_cost(len(prediction.pairs), num_predicates))
    if not waiting:
        raise InputError(f"{path} holds no prediction for any test image.")
    evaluator.add(_join(waiting, relation_nms))
    return evaluator.summary(), test.names[absent].tolist()


def absent_notice(absent: list[str]) -> str:
    return f"Test images without a prediction score 0: {some(absent)}."


def lines(predictions: Predictions, names: np.ndarray) -> Iterator[str]:
    """With only the pairs that reach an image's best triplets. `names` are those of the split's images."""
    offsets = ragged.offsets_of(predictions.box_counts)
    for image, start, stop, rows in zip(
        predictions.images, offsets, offsets[1:], predictions.leading_rows(), strict=False
    ):
        line = {name: getattr(predictions, name)[start:stop].tolist() for name in ("boxes", "labels", "scores")}
        pairs, probabilities = (predictions.pairs[rows] - start).tolist(), predictions.probabilities[rows].tolist()
        yield to_json({"image": names[image], **line, "pairs": pairs, "predicate_probs": probabilities}).decode() + "\n"


def _read(path: Path, dataset: Dataset, mode: str) -> Iterator[Prediction]:
    index = {name: image for image, name in enumerate(dataset.test.names)}
    seen: dict[str, int] = {}
    validate = TypeAdapter(Line).validate_json
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.isspace():
                    continue
                where = f"{path}, line {number}"
                line = checked(validate, text, where)
                name = line["image"]
                if seen.setdefault(name, number) != number:
                    raise InputError(f"{where}: image {name} was already predicted on line {seen[name]}.")
                if name in index:
                    yield _in_mode(_prediction(line, index[name], dataset, where), dataset.test, mode, where)
                elif name not in dataset.left_out:
                    raise InputError(f"{where}: '{name}' is not an image of the test split. {nearest(name, index)}")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from error


def _prediction(line: Line, image: int, dataset: Dataset, where: str) -> Prediction:
    def require(holds: object, rule: str) -> None:
        if not holds:
            raise InputError(f"{where}: {rule}.")

    count, width, rows = len(line["boxes"]), len(dataset.predicates), line["predicate_probs"]
    labels, pairs = np.array(line["labels"], np.int64), np.array(line["pairs"], np.int64).reshape(-1, 2)
    require(count == len(labels) == len(line["scores"]), "boxes, labels and scores must have the same length")
    require(len(rows) == len(pairs), f"there are {len(pairs)} pairs but {len(rows)} rows of predicate_probs")
    require(set(map(len, rows)) <= {width}, f"each row of predicate_probs needs {width} entries, background first")
    require(((labels >= 0) & (labels < len(dataset.classes))).all(), f"labels run from 1 to {len(dataset.classes) - 1}")
    require(((pairs >= 0) & (pairs < count)).all(), f"pairs must index the line's {count} boxes, from 0")
    require(len(np.unique(pairs @ (count, 1))) == len(pairs), "a pair is listed twice; give each one row")
    probabilities = np.fromiter(chain.from_iterable(rows), np.float32, len(rows) * width).reshape(-1, width)
    boxes, scores = np.array(line["boxes"], np.float32).reshape(-1, 4), np.array(line["scores"], np.float32)
    return Prediction(image, boxes, labels, scores, pairs, probabilities)


def _in_mode(prediction: Prediction, split: Scenes, mode: str, where: str) -> Prediction:
    """Put the ground truth in place of what the mode gives. The file may reorder those boxes, or skip some."""
    if mode == "sgdet" or not len(prediction.boxes):
        return prediction
    rows = slice(*split.box_offsets[prediction.image : prediction.image + 2])
    boxes, labels = split.boxes[rows], split.labels[rows]
    distance = np.abs(clip(prediction.boxes, split.sizes[prediction.image])[:, None] - boxes).max(axis=2)
    for stray in np.flatnonzero(distance.min(axis=1) > BOX_SLACK)[:1]:
        raise InputError(
            f"{where}: in {mode} the boxes are the ground truth's, as x1, y1, x2, y2 in pixels of the original image, "
            f"and {prediction.boxes[stray].tolist()} is none of them. For detected boxes, use --mode sgdet."
        )
    # Among boxes that close, prefer the one with the same label, then the one at the same position, then the nearest.
    mismatch = 2 * (prediction.labels[:, None] != labels) + 1 - np.eye(*distance.shape) + distance / (2 * BOX_SLACK)
    match = np.where(distance <= BOX_SLACK, mismatch, np.inf).argmin(axis=1)
    if mode == "sgcls":
        return prediction._replace(boxes=boxes[match])
    return prediction._replace(boxes=boxes[match], labels=labels[match], scores=np.ones_like(prediction.scores))


def _join(parts: list[Prediction], relation_nms: bool) -> Predictions:
    images, boxes, labels, scores, pairs, probabilities = zip(*parts, strict=True)
    counts = np.array([len(each) for each in boxes])
    rows = [local + first for local, first in zip(pairs, ragged.offsets_of(counts)[:-1], strict=True)]
    joined = Predictions(np.array(images), counts, *map(np.concatenate, (boxes, labels, scores, rows, probabilities)))
    return suppressed(joined) if relation_nms else joined
