"""The files of a training run and of its trials. They are the record; docs/outputs.md describes each."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np
from filelock import FileLock, Timeout

from sgg.data.scenes import Dataset
from sgg.errors import InputError
from sgg.io.files import atomic, has_record, open_arrays, read_record, stamp, unstamp

Status = Literal["pending", "running", "interrupted", "failed", "done"]
CONFIG, WEIGHTS, STATISTICS = "config.json", "weights.safetensors", "statistics.safetensors"  # together, a model
ANNOTATED = "annotated_triplets"  # among a relabelled run's statistics: zero-shot means absent from these


Scores = dict[str, float | None]


class TrainingRecord(TypedDict):
    """How a run's weights came about."""

    selected_by: str
    selected_step: int
    steps: int
    train_seconds: float
    train_seconds_per_image: NotRequired[float]


class ResultRecord(TrainingRecord):
    """What result.json holds."""

    key: str
    run_key: str
    finished: float
    features: str
    extractor: str | None
    synthetic: bool
    caveat: str | None
    images: dict[str, int]  # by split
    zero_shot: str  # which triplets counted as such
    usual_zero_shot_list: NotRequired[bool]  # 0.2.0 did not store it
    without_word_vector: list[str] | None
    decision: str
    relation_nms: bool
    test_seconds_per_image: float | None
    val: Scores
    test: NotRequired[Scores]
    predicates: list[str]  # without background
    per_predicate: dict[str, dict[str, list[float | None]]]  # by split and metric


@dataclass(frozen=True)
class MetricLog:
    """One line for each logged step: {"step", "time", "metrics"}."""

    path: Path

    def read(self) -> list[dict[str, Any]]:
        if not self.path.exists():
            return []
        whole_lines = self.path.read_text().split("\n")[:-1]  # the last one may be half written
        return [unstamp(json.loads(line), self.path) for line in whole_lines]

    def append(self, entry: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            file.write(stamp(entry) + "\n")

    def rewind(self, step: int) -> None:
        """Forget what came after a step, which a resumed run is about to repeat."""
        with atomic(self.path) as partial:
            partial.write_text("".join(stamp(entry) + "\n" for entry in self.read() if entry["step"] <= step))


class TrialFiles:
    def __init__(self, out: Path, run_key: str, key: str) -> None:
        self.out, self.folder = out, out / "trials" / run_key
        self.config = self.folder / CONFIG
        self.environment = self.folder / "environment.json"
        self.log = MetricLog(self.folder / "metrics.jsonl")
        self.checkpoint = self.folder / "checkpoint.safetensors"
        self.previous_checkpoint = self.folder / "previous-checkpoint.safetensors"
        self.weights = self.folder / WEIGHTS  # marks the end of training
        self.statistics = self.folder / STATISTICS
        self.relabelled = self.folder / "relabelled.safetensors"
        self.logits = self.folder / "validation-logits"
        self.ranks = self.folder / key / "ranks.safetensors"
        self.predictions = self.folder / key / "predictions.jsonl"
        self.failure = self.folder / key / "failure.json"
        self.result = self.folder / key / "result.json"  # marks the end of the trial

    @property
    def model(self) -> Path:
        """The folder that stands for the trained model. A trial with its own rule or protocol has one."""
        return self.result.parent if (self.result.parent / CONFIG).exists() else self.folder

    @property
    def has_model(self) -> bool:
        return self.weights.exists() and self.statistics.exists()

    def read_result(self) -> ResultRecord:
        return cast(ResultRecord, read_record(self.result))

    def lock(self) -> FileLock:
        """The lock that is held by the process that works in this folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def status(self) -> Status:
        if has_record(self.result):
            return "done"
        if has_record(self.failure):
            return "failed"
        if not self.config.exists():
            return "pending"
        try:
            with self.lock().acquire(blocking=False):
                return "pending" if self.weights.exists() else "interrupted"
        except Timeout:
            return "running"
        except OSError:  # a folder that is only readable
            return "interrupted"

    def error(self) -> str | None:
        return read_record(self.failure)["error"] if self.status() == "failed" else None


def training_triplets(model: Path, dataset: Dataset) -> np.ndarray:
    """[T, 3] the annotated triplets that the model in this folder was trained on."""
    file = next(filter(Path.exists, (model / STATISTICS, model.resolve().parent / STATISTICS)), model / STATISTICS)
    with open_arrays(file, "Give a trained model's folder.") as stored:
        if json.loads(stored.metadata()["sgg"])["classes"] != list(dataset.classes):
            raise InputError(f"{model} was trained on other classes than this dataset has.")
        names = stored.keys()
        return stored.get_tensor(ANNOTATED if ANNOTATED in names else "triplets")[:, :3]
