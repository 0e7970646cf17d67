"""Stopping a search point that has fallen behind the earlier ones."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple, Self

from sgg.trial.outputs import MetricLog

FEWEST_PEERS = 2


class PrunedAt(NamedTuple):
    step: int
    score: float


class PruneThreshold(NamedTuple):
    """What a point's best score so far has to reach: the median of its peers' at the same step.

    The decision depends on the log alone. So the worker and the search agree on it, and it is the same if some other
    trial has trained that run to its end.
    """

    metric: str
    medians: tuple[tuple[int, float], ...]  # by step

    @classmethod
    def of(cls, metric: str, peers: Iterable[dict[int, float]], steps: range) -> Self:
        """`peers` are what `best_so_far` gives, and `steps` those at which the point may be stopped."""
        scores = defaultdict(list)
        for curve in peers:
            for step, score in curve.items():
                scores[step].append(score)
        judged = sorted(step for step in scores if step in steps and len(scores[step]) >= FEWEST_PEERS)
        return cls(metric, tuple((step, median(scores[step])) for step in judged))

    def pruned_at(self, log: MetricLog) -> PrunedAt | None:
        curve = best_so_far(log, self.metric)
        behind = (step for step, median_score in self.medians if curve.get(step, median_score) < median_score)
        return next((PrunedAt(step, curve[step]) for step in behind), None)


def best_so_far(log: MetricLog, metric: str) -> dict[int, float]:
    """A run's best score so far, by the step of each validation."""
    curve, best = {}, 0.0
    for entry in log.read():
        if (score := entry["metrics"].get(f"val/{metric}")) is not None:
            curve[entry["step"]] = best = max(best, score)
    return curve
