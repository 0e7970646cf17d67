"""An agenda as one Ray Tune run, fed by a searcher that hands out extraction, search points and matrix trials alike.

Import this only within `cluster.connect`, which sets the variables that Ray reads as it loads.
"""

import os
import pickle
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from orchestrator.agenda import Agenda
from orchestrator.capacity import Capacity, Shape
from orchestrator.nodes import check_storage, gpus_are_real, node_resources
from orchestrator.progress import Progress
from orchestrator.storage import appears
from orchestrator.worker import LOST, Job, Outcome, attempt, refresh_gpu

NODES_FRESH_SECONDS = 5
TOKEN = {"memory": 1}  # for a trial that only starts its workers. If it held a CPU, they might never get one.


class OnRay:
    """`home` is the user's, where Ray runs on this machine alone and its daemons have another."""

    def __init__(self, agenda: Agenda, home: Path | None) -> None:
        self.agenda, self.home = agenda, home
        self.capacity = Capacity(node_resources(), agenda.plan.limits.max_concurrent)
        drafts = agenda.unfinished()
        for draft in drafts:
            self.capacity.require(draft.resources, draft.cell)
        if not home:
            check_storage(agenda.out, agenda.plan.inputs())
        self.cuda = any(self.capacity.shape(draft.resources).gpus for draft in drafts) and gpus_are_real()

    def run(self, progress: Progress) -> None:
        agenda, scratch = self.agenda, self.agenda.out / ".tune"
        feeder = Feeder(agenda, self.capacity, progress)
        work = partial(_work, agenda.out, scratch, self.home, self.cuda)
        shutil.rmtree(scratch, ignore_errors=True)
        tuner = tune.Tuner(
            tune.with_resources(lambda config: work(config), _request),
            tune_config=tune.TuneConfig(
                search_alg=feeder,
                num_samples=-1,
                reuse_actors=not agenda.has_teams,  # Tune keeps an idle one, whose resources a team may be waiting for
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=str(scratch),
                verbose=0,
                callbacks=[Retries(feeder)],
                failure_config=tune.FailureConfig(agenda.plan.limits.retries),  # errors within a trial never get here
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


class Feeder(_Stateless, tune.search.Searcher):
    def __init__(self, agenda: Agenda, capacity: Capacity, progress: Progress) -> None:
        super().__init__(metric="ended", mode="max")
        self._agenda, self._capacity, self.progress = agenda, capacity, progress
        self.jobs: dict[str, Job] = {}
        self._surveyed = time.monotonic()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        self._survey_nodes()
        if job := self._agenda.take(self._capacity.admit):
            self.jobs[trial_id] = job
            # As bytes, which Tune neither copies deeply nor searches for ranges.
            return {"job": pickle.dumps(job), "shape": pickle.dumps(self._capacity.shape(job.resources))}
        return self.FINISHED if self._agenda.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        job, outcome = self.jobs.pop(trial_id), LOST if error else pickle.loads(result["outcome"])
        if outcome.kind == "done":
            appears(job.result)
        self.progress.finish(job, outcome)

    def save(self, checkpoint_path: str) -> None:
        pass

    def _survey_nodes(self) -> None:
        if time.monotonic() - self._surveyed > NODES_FRESH_SECONDS:
            self._surveyed, nodes = time.monotonic(), node_resources()
            if len(nodes) != len(self._capacity.nodes):
                self.progress.note(f"Nodes in the cluster: {len(nodes)}. A trial that no longer fits waits for more.")
            self._capacity.nodes = nodes


class Retries(_Stateless, tune.Callback):
    def __init__(self, feeder: Feeder) -> None:
        self._feeder = feeder

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._feeder.progress.note(f"{self._feeder.jobs[trial.trial_id].label}: lost its process, and starts again")


def _request(config: dict[str, bytes]) -> Any:
    shape: Shape = pickle.loads(config["shape"])
    return tune.PlacementGroupFactory([TOKEN if shape.workers > 1 else {"CPU": shape.cpus, "GPU": shape.gpus}])


def _work(out: Path, scratch: Path, home: Path | None, cuda: bool, config: dict[str, bytes]) -> dict[str, Any]:
    shape: Shape = pickle.loads(config["shape"])

    def work() -> Outcome:
        if home:
            os.environ["HOME"] = str(home)
        refresh_gpu()
        return attempt(pickle.loads(config["job"]), out, gpu=cuda and shape.gpus > 0)

    if shape.workers == 1:
        outcome = work()
    else:
        from orchestrator.teams import train_as_team

        outcome = train_as_team(work, shape, scratch, cuda=cuda)
    return {"ended": 1, "outcome": pickle.dumps(outcome)}
