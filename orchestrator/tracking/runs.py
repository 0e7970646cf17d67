"""What MLflow should show of an experiment, worked out from its files alone.

One run stands for the experiment. Under it are a run for each matrix trial and for each search, and under a search a
run for each point.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.mlflow_model import PLACE, descriptions, model_files
from orchestrator.planning.config import Cell
from orchestrator.report.folder import PAGE, report_folder
from orchestrator.report.listing import results_text
from orchestrator.scheduling.manifest import Manifest, SearchRow
from orchestrator.scheduling.search import search_file
from sgg.io.files import digest, has_record, read_record
from sgg.trial.outputs import CONFIG, TrialFiles

ROOT = "experiment"
RUN_STATUS = {"running": "RUNNING", "interrupted": "KILLED", "failed": "FAILED", "done": "FINISHED"}


class StepMetrics(NamedTuple):
    """Metrics at one step."""

    step: int
    time: float
    metrics: Mapping[str, float | None]


@dataclass
class Content:
    params: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    curves: list[StepMetrics] = field(default_factory=list)
    artifacts: dict[str, str] = field(default_factory=dict)  # text, by file name
    files: dict[str, Path] = field(default_factory=dict)  # larger artifacts, which never change
    ended: float | None = None


class MlflowRun(NamedTuple):
    id: str
    parent: str | None
    name: str
    status: str
    version: str  # changes whenever the content does
    content: Callable[[], Content]
    started: Callable[[], float | None] = lambda: None


def metric_name(name: str) -> str:
    """A metric's name in MLflow, which refuses '@'."""
    return name.replace("@", "_at_")


def mlflow_runs(manifest: Manifest, out: Path, *, active: bool) -> Iterator[MlflowRun]:
    """Parents come before their children. A trial appears once it has started. `active`: a driver is at work."""
    unfinished, rows = "RUNNING" if active else "KILLED", manifest.shown_rows()
    statuses = [row.status(out) for row in rows]
    status = unfinished if set(statuses) - {"done", "failed"} else "FAILED" if "failed" in statuses else "FINISHED"
    page = report_folder(out, manifest.name) / PAGE
    written = page.exists() and page.stat().st_mtime_ns
    version = digest([[(row.cell, row.key) for row in rows], status != "RUNNING" and statuses, written])
    yield MlflowRun(ROOT, None, manifest.name, status, version, partial(_experiment, manifest, out, page))

    for search in manifest.searches:
        record = search.record(out)
        status = unfinished if not record["finished"] else "FAILED" if record["best"] is None else "FINISHED"
        id_ = digest([search.cell, search.name, search.key])
        yield MlflowRun(id_, ROOT, str(search), status, digest(record), partial(_search, search, record, out))
        for number, point in enumerate(record["points"]):
            if point["key"]:
                params = {f"searched.{key}": value for key, value in point["values"].items()}
                labels = _labels("point", search.cell, params | {"point": number})
                files = TrialFiles(out, point["run_key"], point["key"])
                name = f"{search.name} point {number}"
                if point["pruned"]:
                    labels.tags["sgg.pruned_at"] = point["pruned"][0]
                    yield MlflowRun(f"{id_}/{number}", id_, name, "KILLED", "pruned", *_of_trial(files, labels))
                else:
                    yield from _trial_run(f"{id_}/{number}", id_, name, files, labels, active)

    for row in rows:
        if stored := row.files(out):
            labels = _labels("trial", row.cell, {})
            yield from _trial_run(digest([row.cell, row.key]), ROOT, str(row.cell), stored, labels, active)


def _labels(kind: str, cell: Cell, params: dict[str, Any]) -> Content:
    return Content(params=cell._asdict() | params, tags={"sgg.kind": kind})


def _trial_run(
    id_: str, parent: str, name: str, files: TrialFiles, labels: Content, active: bool
) -> Iterator[MlflowRun]:
    status = files.status()
    if status == "running" and not active:
        status = "interrupted"  # its process is on its way out
    if status != "pending":
        stamps = [path.stat().st_mtime_ns for path in (files.log.path, files.result) if path.exists()]
        yield MlflowRun(id_, parent, name, RUN_STATUS[status], digest([stamps, PLACE]), *_of_trial(files, labels))


def _of_trial(files: TrialFiles, labels: Content) -> tuple[Callable[[], Content], Callable[[], float | None]]:
    def started() -> float | None:
        return read_record(files.environment)["starts"][0]["started"] if has_record(files.environment) else None

    return partial(_trial, files, labels), started


def _trial(files: TrialFiles, labels: Content) -> Content:
    content = Content(dict(labels.params), labels.tags | {"sgg.key": files.result.parent.name})
    content.tags["sgg.folder"] = files.folder
    if files.config.exists():
        content.params |= read_record(files.model / CONFIG)["used"]
    content.curves = [StepMetrics(**entry) for entry in files.log.read()]
    if has_record(files.result):
        result = files.read_result()
        content.tags |= {f"sgg.{name}": result[name] for name in ("synthetic", "zero_shot", "selected_step")}
        content.tags["mlflow.note.content"] = result["caveat"] or ""
        # MLflow's tables show a curve's last point, so the chosen checkpoint's scores get names of their own.
        groups = {"val_selected": result["val"], "test": result.get("test", {})}
        scores = {f"{group}/{name}": score for group, each in groups.items() for name, score in each.items()}
        content.curves.append(StepMetrics(result["selected_step"], result["finished"], scores))
        if labels.tags["sgg.kind"] == "trial":
            content.files = model_files(files.model)
    content.ended = content.curves[-1].time if content.curves else None
    if files.result.exists() or files.failure.exists():
        stored = files.model / CONFIG, files.environment, files.log.path, files.result, files.failure
        content.artifacts = {path.name: path.read_text() for path in stored if path.exists()}
        content.artifacts |= descriptions() if content.files else {}
    return content


def _search(search: SearchRow, record: dict[str, Any], out: Path) -> Content:
    design = {name: record[name] for name in ("trials", "random_starts", "parallel", "metric")}
    content = _labels("search", search.cell, design)
    best = 0.0
    for number, point in enumerate(record["points"]):
        if point["score"] is not None:
            best = max(best, point["score"])
            finished = TrialFiles(out, point["run_key"], point["key"]).result.stat().st_mtime
            content.curves.append(StepMetrics(number, finished, {"search/score": point["score"], "search/best": best}))
        elif not (point["error"] or point["pruned"]):
            break  # later points wait, so that the curve is sent in order
    if record["finished"] and record["best"] is not None:
        content.tags |= {f"best.{key}": value for key, value in record["points"][record["best"]]["values"].items()}
        content.artifacts = {"search.json": search_file(out, search.key).read_text()}
    return content


def _experiment(manifest: Manifest, out: Path, page: Path) -> Content:
    artifacts = {"results.txt": results_text(manifest, out) + "\n"}
    artifacts |= {PAGE: page.read_text("utf-8")} if page.exists() else {}
    return Content(tags={"sgg.kind": "experiment"}, artifacts=artifacts)
