"""A scene graph with names, as `sgg predict` writes it."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from sgg.metrics.ranking import Predictions

Object = TypedDict("Object", {"class": str, "score": float, "box": list[float]})  # x1, y1, x2, y2 in pixels


class Relation(TypedDict):
    subject: int  # an index into `objects`
    object: int
    subject_class: str
    predicate: str
    object_class: str
    score: float  # what ranks it; a probability only under the plain rule


class SceneGraph(TypedDict):
    file: str | None
    width: int  # of the upright image, which the boxes refer to
    height: int
    model: str
    mode: str
    objects: list[Object]
    relations: list[Relation]  # best first


def named(
    found: Predictions, classes: Sequence[str], predicates: Sequence[str], top: int, *, all_objects: bool
) -> tuple[list[Object], list[Relation]]:
    """One image's best relations, with all its objects or only theirs."""
    ends, labels, scores = np.zeros((0, 2), int), np.zeros(0, int), np.zeros(0)
    if len(found.pairs):
        ranking = found.constrained()
        ends, labels, scores = (column[0][ranking.predicates[0] > 0][:top] for column in ranking)
    kept = np.arange(len(found.boxes)) if all_objects else np.unique(ends)
    objects: list[Object] = [
        {"class": classes[found.labels[row]], "score": float(found.scores[row]), "box": found.boxes[row].tolist()}
        for row in kept
    ]
    relations = [
        Relation(
            subject=subject,
            object=object_,
            subject_class=objects[subject]["class"],
            predicate=predicates[label],
            object_class=objects[object_]["class"],
            score=float(score),
        )
        for (subject, object_), label, score in zip(np.searchsorted(kept, ends).tolist(), labels, scores, strict=True)
    ]
    return objects, relations
