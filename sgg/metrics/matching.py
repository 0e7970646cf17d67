"""Which ranked triplets could be which ground-truth relations."""

from typing import NamedTuple

import numpy as np

from sgg.data.scenes import Scenes, triplet_codes
from sgg.metrics.ranking import TOP, Predictions, Ranking
from sgg.ops import ragged
from sgg.ops.boxes import enclose, iou

IOU_THRESHOLD = 0.5
MISSED = TOP  # the rank of a relation that nothing hits; ranks count from 0


class Candidates(NamedTuple):
    """K meetings of a relation and a triplet of its image that agree on both labels and on the predicate."""

    relations: np.ndarray  # [K] rising
    ranks: np.ndarray  # [K]
    true_boxes: np.ndarray  # [K, 2, 4] subject, object
    predicted_boxes: np.ndarray  # [K, 2, 4]

    def box_overlap(self) -> np.ndarray:
        """The smaller of the subjects' IoU and the objects' IoU."""
        return iou(self.true_boxes, self.predicted_boxes).min(axis=1)

    def phrase_overlap(self) -> np.ndarray:
        """The IoU of the boxes that enclose subject and object."""
        return iou(*(enclose(boxes[:, 0], boxes[:, 1]) for boxes in (self.true_boxes, self.predicted_boxes)))

    def first_hits(self, num_relations: int) -> np.ndarray:
        """[R] the best rank at which each relation is matched."""
        matched = self.box_overlap() >= IOU_THRESHOLD
        ranks = np.full(num_relations, MISSED)
        np.minimum.at(ranks, self.relations[matched], self.ranks[matched])
        return ranks


def candidates(truth: Scenes, predictions: Predictions, ranking: Ranking) -> Candidates:
    """`truth` holds the batch's images, in the batch's order."""
    predicted = triplet_codes(np.dstack([predictions.labels[ranking.ends], ranking.predicates]))
    relations, ranks = np.nonzero(predicted[truth.relation_images] == triplet_codes(truth.triplets)[:, None])
    ends = ranking.ends[truth.relation_images[relations], ranks]
    return Candidates(relations, ranks, truth.boxes[truth.relation_boxes[relations]], predictions.boxes[ends])


def detected_boxes(truth: Scenes, predictions: Predictions) -> np.ndarray:
    """[N] whether some predicted box of its image overlaps each true box enough, whatever its label."""
    rows, offsets = ragged.select(ragged.offsets_of(predictions.box_counts), truth.box_images)
    true = ragged.owners(np.diff(offsets))
    close = iou(truth.boxes[true], predictions.boxes[rows]) >= IOU_THRESHOLD
    return np.bincount(true[close], minlength=len(truth.boxes)) > 0
