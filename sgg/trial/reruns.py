"""Training a run again on request. Each rerun has keys of its own, so the earlier results stay as they are."""

from dataclasses import replace
from pathlib import Path

from sgg.io.files import has_record, read_record, write_record
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles


class Reruns:
    """How often each run of an output folder was asked for again. With `again`, those that it meets go up by one."""

    def __init__(self, out: Path, *, again: bool = False) -> None:
        self._out, self._file, self._again = out, out / "reruns.json", again
        self._stored: dict[str, int] = read_record(self._file)["runs"] if has_record(self._file) else {}
        self._counts: dict[str, int] = {}

    def latest(self, trial: Trial) -> Trial:
        """The trial under its present keys. A teacher goes up only if it was met as a trial of its own before."""
        if teacher := trial.teacher:
            count = self._counts.get(teacher.run_key, self._stored.get(teacher.run_key, 0))
            trial = replace(trial, teacher=replace(teacher, rerun=count))
        if trial.run_key not in self._counts:
            last = replace(trial, rerun=self._stored.get(trial.run_key, 0))
            has_started = self._again and TrialFiles(self._out, last.run_key, last.key).config.exists()
            self._counts[trial.run_key] = last.rerun + has_started
        return replace(trial, rerun=count) if (count := self._counts[trial.run_key]) else trial

    def save(self) -> None:
        """Store the counts. From now on the new keys stand for these trials, so a call without `again` resumes them."""
        if (counts := self._stored | {key: count for key, count in self._counts.items() if count}) != self._stored:
            write_record(self._file, {"runs": counts})
            self._stored = counts
