"""Predictions as a file with one JSON object for each image: scoring anyone's, and writing ours."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from sgg.data.checks.box_slips import CORNERS, ImageBoxes, box_slip
from sgg.data.scenes import Dataset
from sgg.errors import InputError, abridged, nearest
from sgg.io.typed_json import Box, Index, checked
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, Summary, batch_cost
from sgg.metrics.prediction_slips import BOX_FORM, Slips
from sgg.metrics.ranking import Prediction, Predictions
from sgg.metrics.relation_nms import suppressed
from sgg.metrics.true_boxes import BOX_SLACK, distances, on_true_boxes
from sgg.metrics.zero_shot import checked_triplets, zero_shot_mask, zero_shot_origin
from sgg.ops import ragged

Weight = Annotated[float, Field(allow_inf_nan=False, ge=0, le=1e9)]


class Line(TypedDict):
    image: str
    boxes: list[Box]
    labels: list[Index]
    scores: list[Weight]
    pairs: list[tuple[Index, Index]]
    predicate_probs: list[list[Weight]]
    trained_on: NotRequired[list[tuple[Index, Index, Index]]]


class Scored(NamedTuple):
    summary: Summary
    zero_shot: str  # which triplets counted as such
    notices: list[str]


def score_file(
    dataset: Dataset,
    path: Path,
    mode: str,
    *,
    zero_shot: Path | None = None,
    trained_on: np.ndarray | None = None,
    open_images: bool = False,
    relation_nms: bool = False,
    allow_gaps: bool = False,
) -> Scored:
    """Zero-shot triplets are those listed, or else those absent from `trained_on`, the file's own or the dataset's."""
    test, num_predicates = dataset.test, len(dataset.predicates) - 1
    unseen = zero_shot_mask(dataset, test, zero_shot, trained_on)
    evaluator = Evaluator(test, num_predicates, unseen, open_images=open_images, detected=mode == "sgdet")
    absent, reader = np.ones(len(test), bool), _Reader(path, dataset, mode)
    waiting: list[Prediction] = []
    cost = boxes = copies = 0
    for prediction in reader:
        if cost > PROBABILITIES_AT_ONCE:
            evaluator.add(_join(waiting, relation_nms))
            waiting, cost = [], 0
        absent[prediction.image] = False
        waiting.append(prediction)
        cost += int(batch_cost(len(prediction.pairs), num_predicates))
        if mode == "sgdet":
            boxes, copies = boxes + len(prediction.boxes), copies + _copies(prediction)
    if not waiting:
        raise InputError(f"{path} holds no prediction for any test image.")
    evaluator.add(_join(waiting, relation_nms))
    if trained_on is None and (trained_on := reader.trained_on) is not None:
        evaluator.zero_shot = zero_shot_mask(dataset, test, zero_shot, trained_on)
    lacking = abridged(test.names[absent])
    if absent.any() and not allow_gaps:
        raise InputError(
            f"{path} has no line for {absent.sum():,} of the {len(test):,} test images: {lacking}. Was it cut short? "
            "If those are meant to score 0, add --allow-gaps."
        )
    notices = [f"Test images without a prediction score 0: {lacking}."] if absent.any() else []
    if copies:
        notices.append(
            f"{copies:,} of the {boxes:,} boxes are copies of another in their image. As in the reference's protocol "
            "each counts as an object of its own, so the graph constraint does not hold among them."
        )
    return Scored(evaluator.summary(), zero_shot_origin(zero_shot, of_model=trained_on is not None), notices)


def lines(predictions: Predictions, names: np.ndarray, trained_on: np.ndarray | None = None) -> Iterator[str]:
    """The lines of a predictions file, with only the pairs that reach an image's best triplets.

    `names` are those of the split's images.
    The triplets that the model was `trained_on` go into the first line.
    """
    offsets = ragged.offsets_of(predictions.box_counts)
    more = {} if trained_on is None else {"trained_on": trained_on.tolist()}
    for image, start, stop, rows in zip(
        predictions.images, offsets, offsets[1:], predictions.leading_rows(), strict=False
    ):
        line = {name: getattr(predictions, name)[start:stop].tolist() for name in ("boxes", "labels", "scores")}
        line |= {"pairs": (predictions.pairs[rows] - start).tolist()}
        line |= {"predicate_probs": predictions.probabilities[rows].tolist()}
        yield to_json({"image": names[image], **line, **more}).decode() + "\n"
        more = {}


def empty_line(name: str) -> str:
    """The line of an image in which nothing was detected."""
    empty = dict.fromkeys(("boxes", "labels", "scores", "pairs", "predicate_probs"), ())
    return to_json({"image": name, **empty}).decode() + "\n"


class _Reader:
    """Gives each test image's checked prediction, with the ground truth in place of what the mode gives."""

    def __init__(self, path: Path, dataset: Dataset, mode: str) -> None:
        self._path, self._dataset, self._mode = path, dataset, mode
        self.trained_on: np.ndarray | None = None

    def __iter__(self) -> Iterator[Prediction]:
        slips = Slips(self._dataset.test, self._mode)
        for prediction, where in self._predictions():
            if not slips.has_enough:
                slips.add(prediction)
                if slips.has_enough:  # before the rest of a long file is read
                    self._refuse(slips)
            yield self._in_mode(prediction, where)
        self._refuse(slips)

    def _refuse(self, slips: Slips) -> None:
        if slip := slips.found():
            raise InputError(f"{self._path}: {slip}")

    def _predictions(self) -> Iterator[tuple[Prediction, str]]:
        index = {name: image for image, name in enumerate(self._dataset.test.names)}
        seen: dict[str, int] = {}
        for number, line in self._lines():
            name, where = line["image"], f"{self._path}, line {number}"
            if seen.setdefault(name, number) != number:
                raise InputError(f"{where}: image {name} was already predicted on line {seen[name]}.")
            if "trained_on" in line:
                self.trained_on = checked_triplets(line["trained_on"], self._dataset, f"{where}, trained_on")
            if name in index:
                yield _prediction(line, index[name], self._dataset, where), where
            elif name not in self._dataset.left_out:
                raise InputError(f"{where}: '{name}' is not an image of the test split. {nearest(name, index)}")

    def _lines(self) -> Iterator[tuple[int, Line]]:
        validate = TypeAdapter(Line).validate_json
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                for number, text in enumerate(file, 1):
                    if not text.isspace():
                        yield number, checked(validate, text, f"{self._path}, line {number}")
        except (OSError, UnicodeError) as error:
            raise InputError(f"{self._path} cannot be read as UTF-8 text: {error}") from error

    def _in_mode(self, prediction: Prediction, where: str) -> Prediction:
        if self._mode != "predcls" and not prediction.labels.all():
            raise InputError(
                f"{where}: a label is 0, which is background. Do the labels count from 0? They count from 1."
            )
        if self._mode == "sgdet" or not len(prediction.boxes):
            return prediction
        test = self._dataset.test
        rows, size = test.box_rows(prediction.image), test.sizes[prediction.image]
        distance = distances(prediction.boxes, test.boxes[rows], size)
        for stray in np.flatnonzero(distance.min(axis=1) > BOX_SLACK)[:1]:
            slip = box_slip([ImageBoxes(prediction.boxes, test.boxes[rows], size)], CORNERS, fewest=2)
            raise InputError(
                f"{where}: in {self._mode} the boxes are the ground truth's, and {prediction.boxes[stray].tolist()} is "
                f"none of them{f'; {slip}' if slip else ''}. {BOX_FORM} For detected boxes, use --mode sgdet."
            )
        return on_true_boxes(prediction, distance, test.boxes[rows], test.labels[rows], self._mode)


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


def _copies(prediction: Prediction) -> int:
    """Boxes that repeat another one, label included."""
    rows = np.column_stack([prediction.boxes, prediction.labels])
    return len(rows) - len(set(map(bytes, rows)))


def _join(parts: list[Prediction], relation_nms: bool) -> Predictions:
    images, boxes, labels, scores, pairs, probabilities = zip(*parts, strict=True)
    counts = np.array([len(each) for each in boxes])
    rows = [local + first for local, first in zip(pairs, ragged.offsets_of(counts)[:-1], strict=True)]
    joined = Predictions(np.array(images), counts, *map(np.concatenate, (boxes, labels, scores, rows, probabilities)))
    return suppressed(joined) if relation_nms else joined
