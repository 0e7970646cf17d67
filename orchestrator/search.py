"""One Optuna search, on validation scores alone.

A point is proposed from a fixed set of earlier points: all but the last `parallel` - 1. So the search is the same
whatever the number of workers, the order in which they finish, or the number of interruptions. The points are stored
as JSON, and Optuna's study is rebuilt from them for each proposal.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.plan import PlannedSearch
from orchestrator.structure import Range
from sgg.errors import InputError
from sgg.files import digest, read_record, write_record
from sgg.store import TrialFiles
from sgg.trial import Trial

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

    @property
    def settled(self) -> bool:
        return self.score is not None or self.error is not None


def search_file(out: Path, key: str) -> Path:
    return out / "searches" / f"{key}.json"


def search_key(planned: PlannedSearch) -> str:
    return digest([Trial.of(planned.draft.config).key, planned.spec.design])


class Search:
    def __init__(self, planned: PlannedSearch, out: Path) -> None:
        self.planned, self.spec, self.out, self.key = planned, planned.spec, out, search_key(planned)
        self.points: list[Point] = []
        self.trials: dict[int, Trial] = {}  # by point
        file = search_file(out, self.key)
        for stored in read_record(file)["points"] if file.exists() else ():
            self._add(stored["values"])
        self.settle({})

    @property
    def finished(self) -> bool:
        return len(self.points) == self.spec.trials and all(point.settled for point in self.points)

    @property
    def best(self) -> int | None:
        """The point with the highest score so far; the earliest on a tie."""
        scores = {number: point.score for number, point in enumerate(self.points) if point.score is not None}
        return max(scores, key=scores.__getitem__, default=None)

    def settle(self, errors: Mapping[str, str]) -> None:
        """Take in new results, and this call's errors by key. A point that diverged would again, so it stays failed."""
        for number, trial in self.trials.items():
            if (point := self.points[number]).settled:
                continue
            files = TrialFiles(self.out, trial.run_key, trial.key)
            if files.result.exists():
                point.score = read_record(files.result)["val"][self.spec.metric]
            elif files.failure.exists() and read_record(files.failure).get("diverged"):
                point.error = files.error()
            else:
                point.error = errors.get(trial.key)

    def propose(self, errors: Mapping[str, str]) -> None:
        """Add every point whose turn has come, and store the search."""
        self.settle(errors)
        while (number := len(self.points)) < self.spec.trials:
            known = 0 if number < self.spec.starts else max(self.spec.starts, number + 1 - self.spec.parallel)
            if not all(point.settled for point in self.points[:known]):
                break
            self._add(self._ask(known))
            self.settle(errors)
        record = {
            **self.spec.design,
            "finished": self.finished,
            "best": self.best,
            "points": [asdict(point) for point in self.points],
        }
        write_record(search_file(self.out, self.key), record)

    def _add(self, values: dict[str, Any]) -> None:
        try:
            trial = self.trials[len(self.points)] = Trial.of(self.planned.draft.with_values(values))
            self.points.append(Point(values, trial.run_key, trial.key))
        except InputError as error:
            self.points.append(Point(values, error=str(error)))

    def _ask(self, known: int) -> dict[str, Any]:
        """A point that is new and possible, so that neither a repeat nor a clash of settings spends the budget."""
        tried = [point.values for point in self.points]
        for values in self._candidates(known):
            with suppress(InputError):
                if values not in tried and self.planned.draft.with_values(values):
                    break
        return values

    def _candidates(self, known: int) -> Iterator[dict[str, Any]]:
        """TPE's proposal, given the scores of the first `known` points, and then random ones."""
        import optuna
        from optuna.trial import TrialState, create_trial

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        start, spans = self.planned.start, self.spec.space
        space = {key: _distribution(spans[key], start[key]) for key in sorted(start)}
        seed = int(digest([self.spec.seed, len(self.points)])[:8], 16)  # one seed would repeat the first proposals
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, multivariate=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for number, point in enumerate(self.points if known else ()):
            # A point that failed counts as the worst, and one whose score may not be used yet as running.
            state, score = (TrialState.COMPLETE, point.score or 0) if number < known else (TrialState.RUNNING, None)
            study.add_trial(create_trial(state=state, value=score, params=point.values, distributions=space))
        if not self.points:  # the first point is the settings as they stand
            study.enqueue_trial({key: value for key, value in start.items() if spans[key].holds(value)})
        for _ in range(MOST_DRAWS):
            yield {key: _rounded(value, spans[key]) for key, value in study.ask(space).params.items()}
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed := (seed + 1) % 2**32))


def _distribution(span: Range, example: Any) -> BaseDistribution:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if span.low is None or span.high is None:
        return CategoricalDistribution(span.choices)
    if isinstance(example, float):
        return FloatDistribution(span.low, span.high, span.log)
    return IntDistribution(int(span.low), int(span.high), span.log)


def _rounded(value: Any, span: Range) -> Any:
    short = float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value
    return short if span.holds(short) else value
