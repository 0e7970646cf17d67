"""The Open Images protocol of PySGG: pooled recall, and average precision for relations and for phrases."""

import numpy as np

from sgg.data.scenes import Scenes
from sgg.metrics.matching import IOU_THRESHOLD, MISSED, candidates
from sgg.metrics.names import KS, OPEN_IMAGES_METRICS
from sgg.metrics.ranking import TOP, Predictions
from sgg.metrics.recall import image_recall

PREDICATES_PER_PAIR = 2
LOWEST_SCORE = 1e-5


class OpenImages:
    """Keeps each image's TOP detections, since average precision ranks them across the whole split."""

    def __init__(self, truth: Scenes, num_predicates: int) -> None:
        self._truth, self._num_predicates = truth, num_predicates
        self._ranks = np.full(len(truth.relations), MISSED, np.uint8)
        self._predicates = np.zeros((len(truth), TOP), np.int32)
        self._scores = np.zeros((len(truth), TOP), np.float32)
        self._correct = {kind: np.zeros((len(truth), TOP), bool) for kind in ("rel", "phr")}

    @property
    def tallies(self) -> list[np.ndarray]:
        return [self._ranks, self._predicates, self._scores, *self._correct.values()]

    def add(self, predictions: Predictions, truth: Scenes, rows: np.ndarray) -> None:
        """`truth` holds the batch's images, and `rows` are its relations' places in the split."""
        ranking = predictions.unconstrained(PREDICATES_PER_PAIR)
        ranking.predicates[ranking.scores <= LOWEST_SCORE] = 0
        self._predicates[predictions.images], self._scores[predictions.images] = ranking.predicates, ranking.scores
        met = candidates(truth, predictions, ranking)
        self._ranks[rows] = met.first_hits(len(rows))
        detections = predictions.images[truth.relation_images[met.relations]] * TOP + met.ranks
        for kind, overlap in (("rel", met.box_overlap()), ("phr", met.phrase_overlap())):
            # A detection claims only the relation that it overlaps most, and a relation goes to its first claimant.
            order = np.lexsort((-overlap, detections))
            claims = order[np.unique(detections[order], return_index=True)[1]]
            claims = claims[overlap[claims] > IOU_THRESHOLD]
            winners = claims[np.unique(met.relations[claims], return_index=True)[1]]
            self._correct[kind].flat[detections[winners]] = True

    def summary(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        counts = np.bincount(self._truth.relations[:, 2], minlength=self._num_predicates + 1)[1:]
        order = np.lexsort((-self._scores.ravel(), self._predicates.ravel()))
        starts = np.searchsorted(self._predicates.ravel()[order], np.arange(1, self._num_predicates + 1))
        by_image = image_recall(self._truth.relation_images)

        scores, per_predicate = {}, {}
        for k in KS:
            scores[f"oi_R@{k}"] = 100 * (self._ranks < k).mean()
            scores[f"oi_R@{k}_per_image"] = by_image(self._ranks < k).item()
        for kind, correct in self._correct.items():
            outcomes = np.split(correct.ravel()[order], starts)[1:]
            precision = 100 * np.array([_precision_sum(outcome) for outcome in outcomes]) / counts.clip(1)
            per_predicate[f"AP_{kind}"] = precision.tolist()
            scores[f"mAP_{kind}"] = precision.mean()
            scores[f"wmAP_{kind}"] = np.average(precision, weights=counts)
        for name, mean in (("score_wtd", "wmAP"), ("score_unweighted", "mAP")):
            scores[name] = 0.2 * scores["oi_R@50"] + 0.4 * scores[f"{mean}_rel"] + 0.4 * scores[f"{mean}_phr"]
        return {name: float(scores[name]) for name in OPEN_IMAGES_METRICS}, per_predicate


def _precision_sum(correct: np.ndarray) -> float:
    """The interpolated precision at each true positive of a ranked list, added up."""
    precision = np.cumsum(correct) / np.arange(1, len(correct) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1][correct].sum()
