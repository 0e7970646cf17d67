"""What to run next. Ray, or a plain loop, takes jobs from the agenda and hands them back when they end."""

from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.manifest import Manifest, Row, SearchRow
from orchestrator.plan import Plan, PlannedTrial
from orchestrator.search import Search, search_key
from orchestrator.structure import Cell
from orchestrator.worker import Job
from sgg.errors import InputError
from sgg.features.cache import Shard, ViewSet
from sgg.files import digest, write_record
from sgg.store import TrialFiles
from sgg.trial import Trial, view_sets

LOST = "Its process died, perhaps for lack of memory. Lower train.batch_size or resources.max_concurrent."


class Agenda:
    """Making one only reads the output folder. Nothing is written before `start`."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan, self.out = plan, out
        planned = {search_key(each): each for each in reversed(plan.searches)}  # equal ones are one, named by the first
        self.searches = {key: Search(planned[key], out) for key in reversed(planned)}
        self.rows = {trial.draft.cell: _row(trial) for trial in plan.trials}
        self.running: dict[str, Job] = {}  # by claim
        self.errors: dict[str, str] = {}  # by the key of a task
        self._waiting = list(plan.trials)
        self._shards: deque[Job] = deque()  # these three in order of priority: each holds up the next
        self._points: deque[Job] = deque()
        self._finals: deque[Job] = deque()
        self._queued: set[str] = set()
        self._view_sets: dict[ViewSet, ViewSet] = {}  # one of each, so that its key is worked out once
        self._needs: dict[str, list[str]] = {}  # the keys of each trial's view sets
        self._unextracted: Counter[str] = Counter()  # shards that have yet to end, by the key of their set
        self._release()

    @property
    def finished(self) -> bool:
        return not (self._waiting or self._shards or self._points or self._finals or self.running)

    @property
    def remaining(self) -> int:
        """Jobs that have yet to end, counting the points that searches will propose."""
        unasked = sum(search.spec.trials - len(search.points) for search in self.searches.values())
        return (
            unasked + len(self._waiting) + len(self._shards) + len(self._points) + len(self._finals) + len(self.running)
        )

    @property
    def failed(self) -> bool:
        points = (point for search in self.searches.values() for point in search.points)
        return any(row.error or row.key in self.errors for row in self.rows.values()) or any(p.error for p in points)

    def start(self) -> list[Cell]:
        """Publish the manifest, and return the finished cells that it no longer lists. Failed trials start afresh."""
        stored = Manifest.open(self.out, self.plan.name)
        self._manifest = self._updated(stored)
        self._advance(self.searches.values())
        for job in self._finals:
            job.failure.unlink(missing_ok=True)
        self._manifest.save(self.out)
        listed = {row.cell for row in self._manifest.rows}
        return [row.cell for row in stored.rows if row.cell not in listed and row.status(self.out) == "done"]

    def take(self) -> Job | None:
        """A job that can start now, if there is one."""
        for queue in (self._shards, self._points, self._finals):
            if job := next((job for job in queue if self._ready(job)), None):
                queue.remove(job)
                job.failure.unlink(missing_ok=True)
                self.running[job.claim] = job
                return job
        return None

    def finish(self, job: Job) -> None:
        """Take back a job that has ended. Its files say how."""
        del self.running[job.claim]
        if not job.result.exists():
            self.errors[job.task.key] = job.error() or LOST
            if not job.failure.exists():
                write_record(job.failure, {"error": LOST})
        if isinstance(job.task, Shard):  # if it failed, the trials that need it try it again, and fail with its error
            self._unextracted[job.task.views.key] -= 1
        elif concerned := [s for s in self.searches.values() if any(p.key == job.task.key for p in s.points)]:
            waiting = len(self._waiting)
            self._advance(concerned)
            if len(self._waiting) < waiting:
                self._manifest.save(self.out)

    def _ready(self, job: Job) -> bool:
        return job.claim not in self.running and not any(
            self._unextracted[key] for key in self._needs.get(job.task.key, ())
        )

    def _advance(self, searches: Iterable[Search]) -> None:
        for search in searches:
            search.propose(self.errors)
            for number, trial in search.trials.items():
                if not search.points[number].settled:
                    self._queue(self._points, f"{_search_row(search)}, point {number}", trial)
        self._release()

    def _release(self) -> None:
        """Queue the matrix trials whose searches have all ended."""
        waiting = []
        for planned in self._waiting:
            row = self.rows[planned.draft.cell]
            searches = [self.searches[key] for key in row.searches]
            if not all(search.finished for search in searches):
                waiting.append(planned)
                continue
            try:
                for search in searches:
                    if search.best is None:
                        raise InputError(f"Every point of search {search.planned.name} failed.")
                    row.searched |= search.points[search.best].values
                trial = Trial.of(planned.draft.with_values(row.searched))
            except InputError as error:
                row.error = str(error)
            else:
                row.run_key, row.key = trial.run_key, trial.key
                self._queue(self._finals, str(row.cell), trial)
        self._waiting = waiting

    def _queue(self, queue: deque[Job], label: str, trial: Trial) -> None:
        job = Job.of_trial(label, trial, self.out)
        if self._add(queue, job):
            trained = TrialFiles(self.out, trial.run_key, trial.key).weights.exists()
            sets = [self._view_sets.setdefault(views, views) for views in view_sets(trial.config, trained=trained)]
            self._needs[trial.key] = [views.key for views in sets]
            for views in sets:
                if views.key not in self._unextracted:
                    added = [self._add(self._shards, Job.of_shard(shard, self.out)) for shard in views.shards]
                    self._unextracted[views.key] = sum(added)

    def _add(self, queue: deque[Job], job: Job) -> bool:
        """Queue a job, unless it has been queued before or is done."""
        new = job.task.key not in self._queued and not job.result.exists()
        self._queued.add(job.task.key)
        if new:
            queue.append(job)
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
    return SearchRow(search.planned.draft.cell, search.planned.name, search.key)


def _row(planned: PlannedTrial) -> Row:
    searches = [search_key(search) for search in planned.searches]
    return Row(planned.draft.cell, digest([Trial.of(planned.draft.config).key, searches]), searches)
