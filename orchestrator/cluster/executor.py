"""Running the scheduler's jobs as one Ray Tune run: extraction, search points and matrix trials alike.

Import this only within `cluster.connect`, which sets the variables that Ray reads as it loads.
"""

import os
import pickle
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from orchestrator.cluster.nodes import check_gpus, check_storage, node_resources
from orchestrator.cluster.shared_storage import wait_for_file
from orchestrator.display import ProgressDisplay
from orchestrator.privacy import redacted
from orchestrator.scheduling.capacity import Capacity, ResourceRequest
from orchestrator.scheduling.jobs import Ended, Job, Outcome, attempt, prepare_process, release_gpu
from orchestrator.scheduling.scheduler import Scheduler
from sgg.trial.outputs import TrialFiles

NODES_FRESH_SECONDS = 5
TOKEN = {"memory": 1}  # for a trial that only starts its workers. If it held a CPU, they might never get one.


class RayExecutor:
    """`home` is the user's, where Ray runs on this machine alone and its daemons have another."""

    def __init__(self, scheduler: Scheduler, home: Path | None) -> None:
        self.scheduler, self.home = scheduler, home
        self.capacity = Capacity(node_resources(), scheduler.plan.limits.max_concurrent)
        templates = scheduler.unfinished()
        if any(self.capacity.request(template.resources).gpus for template in templates):
            check_gpus(local=bool(home))
        for template in templates:
            self.capacity.require(template.resources, template.cell)
        if not home:
            check_storage(scheduler.out, scheduler.plan.inputs())
            if any(d.resources.gpus is None and not self.capacity.request(d.resources).gpus for d in templates):
                print("No node that is up has a GPU, so every trial of this run uses CPUs.", file=sys.stderr)

    def run(self, progress: ProgressDisplay) -> None:
        scheduler, scratch = self.scheduler, self.scheduler.out / ".tune"
        searcher = JobSearcher(scheduler, self.capacity, progress)
        work = partial(_work, scheduler.out, scratch, self.home)
        # Tune keeps an idle process, whose resources a multi-worker trial may be waiting for.
        reuse = not scheduler.has_multi_worker_jobs
        shutil.rmtree(scratch, ignore_errors=True)
        tuner = tune.Tuner(
            tune.with_resources(lambda config: work(config), _request),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=reuse,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=str(scratch),
                verbose=0,
                callbacks=[Starts(searcher)],
                # The scheduler retries. Tune would skip admission, and give up on a trial that is lost as it starts.
                failure_config=tune.FailureConfig(max_failures=0),
            ),
        )
        try:
            tuner.fit()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


class _Stateless:
    def __getstate__(self) -> dict[str, Any]:
        """Tune snapshots its searcher and callbacks. Ours have nothing to keep: their state is the output folder."""
        return {}


class JobSearcher(_Stateless, tune.search.Searcher):
    def __init__(self, scheduler: Scheduler, capacity: Capacity, progress: ProgressDisplay) -> None:
        super().__init__(metric="ended", mode="max")
        self._scheduler, self._capacity, self._progress = scheduler, capacity, progress
        self._jobs: dict[str, Job] = {}
        self.trials: dict[str, Any] = {}  # Tune's
        self._refreshed = time.monotonic()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        self._refresh_nodes()
        if job := self._scheduler.take(self._capacity.admit):
            self._jobs[trial_id] = job
            # As bytes, which Tune neither copies deeply nor searches for ranges.
            return {"job": pickle.dumps(job), "request": pickle.dumps(self._capacity.request(job.resources))}
        return self.FINISHED if self._scheduler.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        job, trial = self._jobs.pop(trial_id), self.trials.pop(trial_id, None)
        outcome = _outcome_of_error(trial) if error else pickle.loads(result["outcome"])
        if outcome.kind == "done":
            wait_for_file(job.result)
        elif outcome.kind == "pruned":
            wait_for_file(TrialFiles(self._scheduler.out, job.claim, job.task.key).log.path)
        self._progress.show_end(job, outcome, self._scheduler.finish(job, outcome))

    def save(self, checkpoint_path: str) -> None:
        pass

    def _refresh_nodes(self) -> None:
        if time.monotonic() - self._refreshed > NODES_FRESH_SECONDS:
            self._refreshed, nodes = time.monotonic(), node_resources()
            if len(nodes) != len(self._capacity.nodes):
                self._progress.note(f"Nodes in the cluster: {len(nodes)}. A trial that no longer fits waits for more.")
            self._capacity.nodes = nodes


class Starts(_Stateless, tune.Callback):
    """Tells the searcher of Tune's own record of each trial, which has the cause of a loss."""

    def __init__(self, searcher: JobSearcher) -> None:
        self._searcher = searcher

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._searcher.trials[trial.trial_id] = trial


def _outcome_of_error(trial: Any) -> Outcome:
    """A job that did not end its process itself is lost. Its workers may also have failed to reach each other."""
    if not (trial and trial.error_file):
        return Outcome("lost", "It never started.")
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes()) if trial.pickled_error_file else None
    if isinstance(cause := getattr(error, "cause", None), Ended):
        return cause.args[0]
    return Outcome("lost", f"{redacted(Path(trial.error_file).read_text().strip().splitlines()[-1]):.400}")


def _request(config: dict[str, bytes]) -> Any:
    request: ResourceRequest = pickle.loads(config["request"])
    return tune.PlacementGroupFactory([TOKEN if request.workers > 1 else {"CPU": request.cpus, "GPU": request.gpus}])


def _work(out: Path, scratch: Path, home: Path | None, config: dict[str, bytes]) -> dict[str, Any]:
    request: ResourceRequest = pickle.loads(config["request"])

    def work() -> Outcome:
        if home:
            os.environ["HOME"] = str(home)
        prepare_process(gpu=request.gpus > 0)
        return attempt(pickle.loads(config["job"]), out, gpu=request.gpus > 0)

    if request.workers > 1:
        from orchestrator.cluster.multi_worker import train_on_workers

        outcome = train_on_workers(work, request, scratch)
    else:
        outcome = work()
        if request.gpus and not release_gpu(pickle.loads(config["job"])):
            raise Ended(outcome)
    return {"ended": 1, "outcome": pickle.dumps(outcome)}
