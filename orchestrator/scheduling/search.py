"""One Optuna search, on validation scores alone.

A point is proposed from a fixed set of earlier points: all but the last `parallel` - 1. So the search is the same
whatever the number of workers, the order in which they finish, or the number of interruptions. The points are stored
as JSON, and Optuna's study is rebuilt from them for each proposal.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.planning.config import Range
from orchestrator.planning.plan import PlannedSearch
from orchestrator.scheduling.jobs import JobId
from orchestrator.scheduling.pruning import PrunedAt, PruneThreshold, best_so_far
from sgg.errors import DataChanged, InputError
from sgg.io.files import digest, has_record, read_record, write_record
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

MOST_DRAWS = 500
DIGITS = 4  # significant ones in a proposed value, so that a winner can be typed into a file


@dataclass
class Point:
    values: dict[str, Any]
    run_key: str | None = None  # no keys: no possible values were found
    key: str | None = None
    score: float | None = None
    error: str | None = None
    pruned: PrunedAt | None = None

    @property
    def settled(self) -> bool:
        return self.score is not None or self.error is not None or self.pruned is not None


def search_file(out: Path, key: str) -> Path:
    return out / "searches" / f"{key}.json"


def search_key(planned: PlannedSearch) -> str:
    return digest([Trial.of(planned.template.config).key, planned.spec.design])


class Search:
    def __init__(self, planned: PlannedSearch, out: Path) -> None:
        self.planned, self.spec, self.out, self.key = planned, planned.spec, out, search_key(planned)
        self.points: list[Point] = []
        self.trials: dict[int, Trial] = {}  # by point
        self._thresholds: dict[int, PruneThreshold | None] = {}
        self._curves: dict[int, dict[int, float]] = {}
        file = search_file(out, self.key)
        for stored in read_record(file)["points"] if file.exists() else ():
            self._add(stored["values"]).pruned = stored["pruned"] and PrunedAt(*stored["pruned"])
        self.settle({})

    @property
    def finished(self) -> bool:
        return len(self.points) == self.spec.trials and all(point.settled for point in self.points)

    @property
    def best(self) -> int | None:
        """The point with the highest score so far; the earliest on a tie."""
        scores = {number: point.score for number, point in enumerate(self.points) if point.score is not None}
        return max(scores, key=scores.__getitem__, default=None)

    def settle(self, errors: Mapping[JobId, str]) -> None:
        """Take in new results, and this call's errors. A point that diverged would again, so it stays failed."""
        for number, trial in self.trials.items():
            if (point := self.points[number]).settled or not self.is_due(number):
                continue
            files, threshold = TrialFiles(self.out, trial.run_key, trial.key), self.threshold(number)
            if pruned_at := threshold and threshold.pruned_at(files.log):
                point.pruned = pruned_at
            elif has_record(files.result):
                point.score = files.read_result()["val"][self.spec.metric]
            elif has_record(files.failure) and read_record(files.failure).get("diverged"):
                point.error = files.error()
            else:
                point.error = errors.get((trial.key, threshold))

    def is_due(self, number: int) -> bool:
        """Whether a point may run. Its pruning threshold, if it has one, needs the earlier points to have ended."""
        return self.spec.prune_after is None or self._has_its_basis(number)

    def threshold(self, number: int) -> PruneThreshold | None:
        """A point's pruning threshold, from the points that it was proposed from.

        Scores say little until a method's curriculum is over.
        """
        if self.spec.prune_after is not None and number not in self._thresholds:
            config, earlier = self.trials[number].config, self.points[: self._known(number)]
            first = max(config.curriculum_end, math.ceil(self.spec.prune_after * config.train.steps))
            peers = [self._curve(peer) for peer, point in enumerate(earlier) if point.score is not None]
            self._thresholds[number] = PruneThreshold.of(self.spec.metric, peers, range(first, config.train.steps))
        return self._thresholds.get(number)

    def propose(self, errors: Mapping[JobId, str]) -> None:
        """Add every point whose turn has come, and store the search."""
        if search_key(self.planned) != self.key:
            raise DataChanged
        self.settle(errors)
        while (number := len(self.points)) < self.spec.trials and self._has_its_basis(number):
            self._add(self._ask(self._known(number)))
            self.settle(errors)
        record = {
            **self.spec.design,
            "finished": self.finished,
            "best": self.best,
            "points": [asdict(point) for point in self.points],
        }
        write_record(search_file(self.out, self.key), record)

    def _known(self, number: int) -> int:
        """How many points a point is proposed from."""
        return 0 if number < self.spec.starts else max(self.spec.starts, number + 1 - self.spec.parallel)

    def _has_its_basis(self, number: int) -> bool:
        """Whether the points that it is proposed from have all ended."""
        return all(point.settled for point in self.points[: self._known(number)])

    def _curve(self, number: int) -> dict[int, float]:
        if number not in self._curves:
            trial = self.trials[number]
            self._curves[number] = best_so_far(TrialFiles(self.out, trial.run_key, trial.key).log, self.spec.metric)
        return self._curves[number]

    def _add(self, values: dict[str, Any]) -> Point:
        try:
            trial = self.trials[len(self.points)] = Trial.of(self.planned.template.with_values(values))
            self.points.append(Point(values, trial.run_key, trial.key))
        except InputError as error:
            self.points.append(Point(values, error=str(error)))
        return self.points[-1]

    def _ask(self, known: int) -> dict[str, Any]:
        """A point that is new and possible, so that neither a repeat nor a clash of settings spends the budget."""
        tried = [point.values for point in self.points]
        for values in self._candidates(known):
            with suppress(InputError):
                if values not in tried and self.planned.template.with_values(values):
                    break
        return values

    def _candidates(self, known: int) -> Iterator[dict[str, Any]]:
        """TPE's proposal, given the scores of the first `known` points, and then random ones."""
        import optuna
        from optuna.trial import TrialState, create_trial

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        start, spans = self.planned.start, self.spec.space
        space = {key: distribution(spans[key], start[key]) for key in sorted(start)}
        seed = int(digest([self.spec.seed, len(self.points)])[:8], 16)  # one seed would repeat the first proposals
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, multivariate=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for number, point in enumerate(self.points if known else ()):
            # A point that failed counts as the worst, and one whose score may not be used yet as running.
            result: dict[str, Any] = {"state": TrialState.COMPLETE, "value": point.score or 0}
            if number >= known:
                result = {"state": TrialState.RUNNING}
            elif point.pruned:
                result = {"state": TrialState.PRUNED, "intermediate_values": dict([point.pruned])}
            study.add_trial(create_trial(params=point.values, distributions=space, **result))
        if not self.points:  # the first point is the settings as they stand
            study.enqueue_trial({key: value for key, value in start.items() if spans[key].holds(value)})
        for _ in range(MOST_DRAWS):
            yield {key: _rounded(value, spans[key]) for key, value in study.ask(space).params.items()}
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed := (seed + 1) % 2**32))


def distribution(span: Range, example: Any) -> BaseDistribution:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if span.low is None or span.high is None:
        return CategoricalDistribution(span.choices)
    if isinstance(example, float):
        return FloatDistribution(span.low, span.high, span.log)
    return IntDistribution(int(span.low), int(span.high), span.log)


def _rounded(value: Any, span: Range) -> Any:
    short = float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value
    return short if span.holds(short) else value
