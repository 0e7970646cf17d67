"""A unit of work, and running it so that its failure is recorded and stops nothing else."""

import traceback
from pathlib import Path
from typing import NamedTuple, Self

from sgg.errors import InputError
from sgg.features.cache import Shard
from sgg.files import read_record, write_record
from sgg.store import TrialFiles
from sgg.trial import Trial


class Job(NamedTuple):
    """A trial, or a shard of the feature cache."""

    label: str
    task: Trial | Shard
    claim: str  # two jobs with the same claim never run at once
    result: Path
    failure: Path

    @classmethod
    def of_trial(cls, label: str, trial: Trial, out: Path) -> Self:
        files = TrialFiles(out, trial.run_key, trial.key)
        return cls(label, trial, trial.run_key, files.result, files.failure)

    @classmethod
    def of_shard(cls, shard: Shard, out: Path) -> Self:
        return cls(str(shard), shard, shard.key, shard.file(out), shard.file(out).with_suffix(".failure.json"))

    def error(self) -> str | None:
        return read_record(self.failure)["error"] if self.failure.exists() else None


def attempt(job: Job, out: Path, *, gpu: bool, threads: int) -> None:
    try:
        from sgg.training.run import run_extraction, run_trial

        if isinstance(job.task, Shard):
            run_extraction(job.task, out, gpu=gpu, threads=threads)
        else:
            run_trial(job.task, out, gpu=gpu, threads=threads)
    except Exception as error:
        diverged = isinstance(error, FloatingPointError)
        message = str(error) if diverged or isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        write_record(job.failure, {"error": message, "diverged": diverged, "traceback": traceback.format_exc()})
