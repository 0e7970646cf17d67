"""An experiment's stored results, with the seeds of each method together."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.planning.config import Swept
from orchestrator.report.listing import Split, reported_split
from orchestrator.scheduling.manifest import Manifest
from sgg.io.files import open_arrays, read_record
from sgg.metrics.bootstrap import Truth
from sgg.metrics.names import KS
from sgg.metrics.recall import over_present
from sgg.trial.outputs import ResultRecord, TrialFiles

AVERAGES = {"AVG20-100": KS, "AVG50-100": KS[1:]}  # CAModule's two AVG columns


@dataclass(frozen=True)
class TrialResult:
    """A finished trial, on one split."""

    files: TrialFiles
    split: Split

    @cached_property
    def result(self) -> ResultRecord:
        return self.files.read_result()

    @cached_property
    def record(self) -> dict[str, Any]:
        """The stored config.json of the trial's training run."""
        return read_record(self.files.config)

    @cached_property
    def scores(self) -> dict[str, float]:
        seconds = {"train": self.result.get("train_seconds_per_image"), "test": self.result["test_seconds_per_image"]}
        scores = self.result[self.split]
        if "mR_ceiling" not in scores:  # 0.2.0 did not store it
            truth, _ = self.ranks()
            scores = scores | over_present(scores, len(np.unique(truth.triplet[:, 2])) / truth.num_predicates)
        return with_averages(scores | {f"{part} ms": s and 1000 * s for part, s in seconds.items()})

    @cached_property
    def truth_digest(self) -> bytes:
        """A hash of what the trial was scored against: the split's relations, and which of them are zero-shot."""
        return hashlib.sha256(b"".join(np.asarray(column).tobytes() for column in self.ranks()[0])).digest()

    def ranks(self) -> tuple[Truth, np.ndarray]:
        """The rank at which each relation was hit, with the graph constraint."""
        image, triplet, zero_shot, ranks = read_arrays(
            self.files.ranks, *(f"{self.split}/{name}" for name in ("image", "triplet", "zero_shot", "constrained"))
        )
        return Truth(image, triplet, zero_shot, len(self.result["predicates"])), ranks


@dataclass(eq=False)
class MethodResults:
    """All seeds of a method, for one dataset, backbone and mode."""

    dataset: str
    backbone: str
    mode: str
    method: str
    swept: Swept | None
    trials: dict[int, TrialResult] = field(default_factory=dict)  # by seed
    lacking: list[str] = field(default_factory=list)  # why each other seed has no scores

    @property
    def any_trial(self) -> TrialResult:
        return next(iter(self.trials.values()))

    def values(self, metric: str) -> list[float]:
        return [run.scores[metric] for run in self.trials.values() if metric in run.scores]

    def mean(self, metric: str) -> float:
        return float(np.mean(self.values(metric) or np.nan))

    def deviation(self, metric: str) -> float | None:
        """The sample standard deviation over seeds."""
        return float(np.std(values, ddof=1)) if len(values := self.values(metric)) > 1 else None


class Results:
    def __init__(self, manifest: Manifest, out: Path) -> None:
        self.manifest, self.out, rows = manifest, out, manifest.shown_rows()
        statuses = [row.status(out) for row in rows]
        stored = [row.files(out) if s == "done" else None for row, s in zip(rows, statuses, strict=True)]
        self.split = reported_split(files.read_result() for files in stored if files)
        entries: dict[tuple[str, ...], MethodResults] = {}
        for row, status, files in zip(rows, statuses, stored, strict=True):
            entry = entries.setdefault(row.cell[:4], MethodResults(*row.cell[:4], row.swept))
            if files and self.split in (run := TrialResult(files, self.split)).result:
                entry.trials[row.cell.seed] = run
            else:
                entry.lacking.append("failed" if status == "failed" else "missing")
        self.entries = list(entries.values())

    @property
    def split_name(self) -> str:
        return "test" if self.split == "test" else "validation"


def grouped(entries: list[MethodResults], *axes: str) -> dict[tuple[str, ...], list[MethodResults]]:
    groups: dict[tuple[str, ...], list[MethodResults]] = {}
    for entry in entries:
        groups.setdefault(tuple(getattr(entry, axis) for axis in axes), []).append(entry)
    return groups


def with_averages(given: dict[str, float | None]) -> dict[str, float]:
    """The scores that there are, and each family's averages over K."""
    scores = {name: score for name, score in given.items() if score is not None}
    for family in {name.partition("@")[0] for name in scores}:
        for average, ks in AVERAGES.items():
            if all(f"{family}@{k}" in scores for k in ks):
                scores[f"{family} {average}"] = sum(scores[f"{family}@{k}"] for k in ks) / len(ks)
    return scores


def read_arrays(path: Path, *names: str) -> list[np.ndarray]:
    with open_arrays(path, "Delete its folder, and run the experiment again.") as file:
        return [file.get_tensor(name) for name in names]
