"""MLflow as a mirror of the files, with one writer: a process of its own, so that training never waits for it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from orchestrator import privacy
from orchestrator.manifest import Manifest
from orchestrator.mirror import View, metric_name, views
from orchestrator.mlflow_store import artifact_root, open_own_store, outside_store

SYNC_SECONDS = 3
KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its pages for language models
# By default, one call to a server that is down blocks for four minutes.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


@contextmanager
def mirroring(out: Path, name: str) -> Iterator[None]:
    """Keep MLflow up to date within the block. The writer catches up once more at the end, even if we are killed."""
    writer = subprocess.Popen(
        [sys.executable, "-Pm", "orchestrator.tracking", str(out), name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env={**IMPATIENT, "MLFLOW_LOGGING_LEVEL": "ERROR", **os.environ, **privacy.MLFLOW},
        start_new_session=True,  # out of Ctrl-C's reach
    )
    try:
        yield
    finally:
        writer.communicate()


class Mirrored(NamedTuple):
    """What MLflow holds of a view. Its tags keep this, so that any later writer goes on from there."""

    run_id: str
    status: str = "RUNNING"
    version: str = ""
    step: int = -1
    current: bool = True
    deleted: bool = False


class Writer:
    def __init__(self, out: Path, name: str) -> None:
        from mlflow import MlflowClient

        self.out, self.name = out, name
        self.client = MlflowClient(outside_store() or open_own_store(out))
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":  # its name stays taken, and it refuses writes
            self.client.restore_experiment(experiment.experiment_id)
        location = None if outside_store() else artifact_root(out)
        self.experiment = (
            experiment.experiment_id if experiment else self.client.create_experiment(name, location, KIND)
        )
        self.folder_id = Manifest.open(out, name).id
        self.runs = dict(self._existing())

    def sync(self, *, active: bool) -> None:
        current = list(views(Manifest.open(self.out, self.name), self.out, active=active))
        for view in current:
            run = self.runs.get(view.id) or self._create(view)
            if not run.deleted and (run.status, run.version, run.current) != (view.status, view.version, True):
                self.runs[view.id] = self._update(run, view)
        for id_ in self.runs.keys() - {view.id for view in current}:
            if (run := self.runs[id_]).current and not run.deleted:
                self.client.set_tag(run.run_id, "sgg.current", False)
                status = "KILLED" if run.status == "RUNNING" else run.status
                self.client.update_run(run.run_id, status)
                self.runs[id_] = run._replace(current=False, status=status)

    def _existing(self) -> Iterator[tuple[str, Mirrored]]:
        from mlflow.entities import ViewType

        query, token = f"tags.`sgg.folder_id` = '{self.folder_id}'", None
        while True:
            page = self.client.search_runs([self.experiment], query, ViewType.ALL, page_token=token)
            for run in page:
                tags, info = run.data.tags, run.info
                state = tags.get("sgg.version", ""), int(tags.get("sgg.step", -1)), tags.get("sgg.current") != "False"
                yield tags["sgg.id"], Mirrored(info.run_id, info.status, *state, info.lifecycle_stage == "deleted")
            if not (token := page.token):
                return

    def _create(self, view: View) -> Mirrored:
        tags = {"sgg.id": view.id, "sgg.folder_id": self.folder_id}
        if view.parent:
            tags["mlflow.parentRunId"] = self.runs[view.parent].run_id
        self.runs[view.id] = Mirrored(self.client.create_run(self.experiment, None, tags, view.name).info.run_id)
        return self.runs[view.id]

    def _update(self, run: Mirrored, view: View) -> Mirrored:
        """Points keep the times in the files, so one that is sent again after a crash is not doubled."""
        from mlflow.entities import Metric, Param, RunTag

        content = view.content()
        fresh = [points for points in content.curves if points.step > run.step]
        metrics = [
            Metric(metric_name(name), value, int(1000 * points.time), points.step)
            for points in (*fresh, *content.final)
            for name, value in points.metrics.items()
            if value is not None
        ]
        params = [Param(key, str(value)) for key, value in content.params.items()]
        self.client.log_batch(run.run_id, metrics, params, synchronous=True)
        for file_name, text in content.artifacts.items():
            self.client.log_text(run.run_id, text, file_name)
        step = max((points.step for points in fresh), default=run.step)
        tags = content.tags | {"sgg.version": view.version, "sgg.step": step, "sgg.current": True}
        self.client.log_batch(run.run_id, tags=[RunTag(k, str(v)) for k, v in tags.items()], synchronous=True)
        if view.status != run.status:
            (self.client.update_run if view.status == "RUNNING" else self.client.set_terminated)(
                run.run_id, view.status
            )
        return Mirrored(run.run_id, view.status, view.version, step)


def follow(out: Path, name: str) -> None:
    """Sync until standard input closes, and once more. An error is never fatal: the next round starts afresh."""
    closed = threading.Event()

    def await_close() -> None:
        sys.stdin.read()
        closed.set()

    threading.Thread(target=await_close, daemon=True).start()
    writer, warned, active = None, False, True
    with FileLock(out / ".mlflow.lock"):
        while active:
            active = not closed.is_set()
            try:
                writer = writer or Writer(out, name)
                writer.sync(active=active)
            except Exception as error:
                if not (warned and active):
                    cause = re.sub(r"//[^/\s]*@", "//", f"{error!s:.300}")  # an address may hold a password
                    cure = "Training goes on." if active else "Run the same command again to catch up."
                    print(f"MLflow is behind the files. {cure} ({cause})", file=sys.stderr)
                writer, warned = None, True
            closed.wait(SYNC_SECONDS)


if __name__ == "__main__":
    follow(Path(sys.argv[1]), sys.argv[2])
