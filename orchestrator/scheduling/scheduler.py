"""What to run next. Ray, or a plain loop, takes jobs from the scheduler and hands them back when they end."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from orchestrator.planning.config import Cell
from orchestrator.planning.plan import Plan, PlannedTrial, TrialTemplate
from orchestrator.scheduling.job_queue import JobQueue
from orchestrator.scheduling.jobs import Job, JobId, Outcome, disk_full
from orchestrator.scheduling.manifest import Manifest, Row, SearchRow
from orchestrator.scheduling.search import Search, search_key
from sgg.errors import DataChanged, InputError, disk_is_full
from sgg.io.files import digest, write_record
from sgg.trial.cache_specs import cache_specs
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from sgg.trial.reruns import Reruns
from sgg.vision.feature_cache import CacheSpec

EXTRACTION, TEACHERS, POINTS, MATRIX = range(4)  # in order of priority: each holds up the next
LOST = "Its process died at every try. If memory ran out, lower train.batch_size or resources.max_concurrent. Last:"

Admit = Callable[[Sequence[Job], Collection[Job]], Job | None]  # chooses among candidates, given the running jobs


class Scheduler:
    """Making one only reads the output folder. Nothing is written before `start`."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan, self.out = plan, out
        planned = {search_key(each): each for each in reversed(plan.searches)}  # equal ones are one, named by the first
        self.searches = {key: Search(planned[key], out) for key in reversed(planned)}
        self.rows = {trial.template.cell: _row(trial) for trial in plan.trials}
        self.errors: dict[JobId, str] = {}
        self.halted: str | None = None  # why nothing more starts
        self._job_queue = JobQueue()
        self._waiting = sorted(plan.trials, key=lambda trial: bool(trial.template.config.teacher))  # students last
        self._losses: Counter[JobId] = Counter()
        self._queued: set[JobId] = set()
        self._searches_of: dict[JobId, dict[str, Search]] = defaultdict(dict)  # those that a job is a point of
        self._cache_specs: dict[CacheSpec, CacheSpec] = {}  # one of each, so that its key is worked out once
        self._reruns = Reruns(out, again=plan.rerun)
        self._release()

    @property
    def running(self) -> dict[str, Job]:
        """The running jobs, by their claim."""
        return self._job_queue.running

    @property
    def finished(self) -> bool:
        return not self.running and bool(self.halted or not (self._waiting or self._job_queue.waiting))

    @property
    def remaining(self) -> int:
        """Jobs that have yet to end, counting the points that searches will propose."""
        unasked = sum(search.spec.trials - len(search.points) for search in self.searches.values())
        return unasked + len(self._waiting) + self._job_queue.waiting + len(self.running)

    @property
    def failed(self) -> bool:
        rows = (
            row.error or {(row.key, None), (row.plain_key, None)} & self.errors.keys() for row in self.rows.values()
        )
        points = (point.error for search in self.searches.values() for point in search.points)
        return bool(self.halted) or any(rows) or any(points)

    @property
    def has_multi_worker_jobs(self) -> bool:
        return any(template.resources.workers > 1 for template in self.unfinished())

    def unfinished(self) -> list[TrialTemplate]:
        """The trials and searches that have something left to run."""
        trials = [trial.template for trial in self.plan.trials if not self.rows[trial.template.cell].is_done(self.out)]
        return trials + [search.planned.template for search in self.searches.values() if not search.finished]

    def start(self) -> list[Cell]:
        """Publish the manifest, and return the finished cells that it no longer lists. Failed trials start afresh."""
        stored = Manifest.open(self.out, self.plan.name)
        self._manifest = self._updated(stored)
        self._advance(self.searches.values())
        for files in filter(None, (row.files(self.out) for row in self.rows.values())):
            files.failure.unlink(missing_ok=True)
        self._save()
        listed = {row.cell for row in self._manifest.rows}
        return [row.cell for row in stored.rows if row.cell not in listed and row.status(self.out) == "done"]

    def take(self, admit: Admit | None = None) -> Job | None:
        """A job that can start now, if there is one."""
        candidates = [] if self.halted else self._job_queue.next_up()
        if job := admit(candidates, self.running.values()) if admit else next(iter(candidates), None):
            self._job_queue.start(job)
            job.failure.unlink(missing_ok=True)
        return job

    def finish(self, job: Job, outcome: Outcome) -> Literal["ended", "retried"]:
        """Take back a job that has ended, unless it has lost its process and is queued again. Say which.

        If extraction or a teacher failed, the trials that need it try it again, and fail alike.
        """
        if outcome.kind == "lost":
            self._losses[job.id] += 1
            if self._losses[job.id] <= self.plan.limits.retries:
                self._job_queue.end(job, again=True)
                return "retried"
        self._job_queue.end(job)
        if outcome.kind == "halted":  # it says nothing about a search's point, so no search hears of it
            self.halted = outcome.error
            return "ended"
        try:
            self._record(job, outcome)
        except InputError as error:
            self.halted = str(error)
        except OSError as error:
            if not disk_is_full(error):
                raise
            self.halted = disk_full(self.out)
        return "ended"

    def _record(self, job: Job, outcome: Outcome) -> None:
        if not job.done:
            self.errors[job.id] = outcome.error or f"It ended, but its files cannot be seen in {self.out}."
            if outcome.kind == "lost":
                self.errors[job.id] = f"{LOST} {outcome.error}"
                write_record(job.failure, {"error": self.errors[job.id]})
        waiting = len(self._waiting)
        self._advance(list(self._searches_of.get(job.id, {}).values()))
        if len(self._waiting) < waiting:
            self._save()

    def _save(self) -> None:
        self._reruns.save()
        self._manifest.save(self.out)

    def _advance(self, searches: Iterable[Search]) -> None:
        for search in searches:
            search.propose(self.errors)
            for number, trial in search.trials.items():
                if not search.points[number].settled and search.is_due(number):
                    label, resources = f"{_search_row(search)}, point {number}", search.planned.template.resources
                    job = Job.of_trial(label, trial, resources, self.out, search.threshold(number))
                    self._searches_of[job.id][search.key] = search
                    self._queue(job, trial, POINTS)
            if search.finished:
                self._release()

    def _release(self) -> None:
        """Queue the matrix trials whose searches have all ended."""
        waiting, plain_trials = [], []
        for planned in self._waiting:
            row = self.rows[planned.template.cell]
            searches = [self.searches[key] for key in row.searches]
            if not all(search.finished for search in searches):
                waiting.append(planned)
                continue
            if searches and _row(planned).identity != row.identity:
                raise DataChanged
            try:
                for search in searches:
                    if search.best is None:
                        raise InputError(f"Every point of search {search.planned.name} failed.")
                    row.searched |= search.points[search.best].values
                trial = self._reruns.latest(Trial.of(planned.template.with_values(row.searched)))
            except InputError as error:
                row.error = str(error)
            else:
                row.run_key, row.key = trial.run_key, trial.key
                self._queue(Job.of_trial(str(row.cell), trial, planned.template.resources, self.out), trial, MATRIX)
                if trial.config.decision != "plain":
                    plain_trials.append((planned, plain := trial.under_plain_rule()))
                    row.plain_key = plain.key
        for planned, plain in plain_trials:  # last, since another row may be that very trial
            label = f"{planned.template.cell}, plain rule"
            self._queue(Job.of_trial(label, plain, planned.template.resources, self.out), plain, MATRIX)
        self._waiting = waiting

    def _queue(self, job: Job, trial: Trial, tier: int, holds: str | None = None) -> None:
        if not self._is_new(job):
            return
        needs, trained = [], TrialFiles(self.out, trial.run_key, trial.key).weights.exists()
        if (teacher := trial.teacher) and not (trained or TrialFiles(self.out, teacher.run_key, teacher.key).has_model):
            needs.append(f"teacher {teacher.run_key}")
            teaching = Job.of_trial(f"{job.label}, its teacher", teacher, job.resources, self.out)
            self._queue(teaching, teacher, TEACHERS, holds=needs[0])
        for spec in cache_specs(trial.config, trained=trained):
            if spec not in self._cache_specs:
                self._cache_specs[spec] = spec
                for shard in filter(self._is_new, (Job.of_shard(s, job.resources, self.out) for s in spec.shards)):
                    self._job_queue.add(shard, EXTRACTION, holds=spec.key)
            needs.append(self._cache_specs[spec].key)
        self._job_queue.add(job, tier, needs=needs, holds=holds)

    def _is_new(self, job: Job) -> bool:
        """Whether it is neither done nor has been met before."""
        new = job.id not in self._queued and not job.done
        self._queued.add(job.id)
        return new

    def _updated(self, stored: Manifest) -> Manifest:
        """This call's rows, and earlier calls' for other cells if the spec still asks for just what they hold."""
        rows: dict[Cell, Row] = {}
        earlier = {row.cell: row for row in stored.rows}
        for cell in self.plan.matrix:
            if cell in self.rows:
                rows[cell] = self.rows[cell]
            elif cell in earlier and self._still_stands(earlier[cell]):
                rows[cell] = earlier[cell]
        ours = map(_search_row, self.searches.values())
        needed = {key for row in rows.values() for key in row.searches}
        searches = {search.key: search for search in (*stored.searches, *ours) if search.key in needed}
        return Manifest(stored.name, list(rows.values()), list(searches.values()), stored.id)

    def _still_stands(self, row: Row) -> bool:
        if row.key and any(not self.searches[key].finished for key in row.searches if key in self.searches):
            return False  # a failed point is about to get another try, and may win
        with suppress(InputError):
            return _row(self.plan.trial(row.cell)).identity == row.identity
        return False


def _search_row(search: Search) -> SearchRow:
    return SearchRow(search.planned.template.cell, search.planned.name, search.key)


def _row(planned: PlannedTrial) -> Row:
    searches = [search_key(search) for search in planned.searches]
    return Row(
        planned.template.cell, digest([Trial.of(planned.template.config).key, searches]), searches, swept=planned.swept
    )
