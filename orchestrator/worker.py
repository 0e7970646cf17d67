"""Running one trial so that its failure is recorded and stops nothing else."""

import traceback
from pathlib import Path

from sgg.errors import InputError
from sgg.files import write_record
from sgg.store import TrialFiles
from sgg.trial import Trial


def attempt(trial: Trial, out: Path, *, gpu: bool, threads: int) -> None:
    try:
        from sgg.training.run import run_trial

        run_trial(trial, out, gpu=gpu, threads=threads)
    except Exception as error:
        diverged = isinstance(error, FloatingPointError)
        message = str(error) if diverged or isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        failure = {"error": message, "diverged": diverged, "traceback": traceback.format_exc()}
        write_record(TrialFiles(out, trial.run_key, trial.key).failure, failure)
