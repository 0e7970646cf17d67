"""An agenda as one Ray Tune run, fed by a searcher that hands out extraction, search points and matrix trials alike.

Import this only within `cluster.connect`, which sets the variables that Ray reads as it loads.
"""

import os
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune

from orchestrator.agenda import Agenda
from orchestrator.worker import Job, attempt

RETRIES = 2  # for a trial whose process is lost. An error within a trial is caught there, and not retried.


class Feeder(tune.search.Searcher):
    def __init__(self, agenda: Agenda, finish: Callable[[Job], None]) -> None:
        super().__init__(metric="ended", mode="max")
        self._agenda, self._finish = agenda, finish
        self._jobs: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if job := self._agenda.take():
            self._jobs[trial_id] = job
            return {"job": pickle.dumps(job)}  # as bytes, which Tune neither copies deeply nor searches for ranges
        return self.FINISHED if self._agenda.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._finish(self._jobs.pop(trial_id))

    def __getstate__(self) -> dict[str, Any]:
        """Tune snapshots its searcher. Ours has nothing to keep: its state is the output folder."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


def tune_agenda(
    agenda: Agenda, finish: Callable[[Job], None], *, cpus: int, gpus: float, slots: int, home: Path | None
) -> None:
    """`cpus` and `gpus` are for each trial. `home` is the user's, where Ray's daemons have another."""
    out, scratch = agenda.out, agenda.out / ".tune"

    def work(config: dict[str, Any]) -> dict[str, int]:
        if home:
            os.environ["HOME"] = str(home)
        attempt(pickle.loads(config["job"]), out, gpu=gpus > 0, threads=cpus)
        return {"ended": 1}

    tuner = tune.Tuner(
        tune.with_resources(work, {"cpu": cpus, "gpu": gpus}),
        tune_config=tune.TuneConfig(
            search_alg=Feeder(agenda, finish),
            num_samples=-1,
            max_concurrent_trials=slots,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="trials", storage_path=str(scratch), verbose=0, failure_config=tune.FailureConfig(RETRIES)
        ),
    )
    try:
        tuner.fit()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
