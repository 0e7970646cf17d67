"""MLflow as a mirror of the files, with one writer: a process of its own, so that training never waits for it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from filelock import FileLock, Timeout

from orchestrator import privacy
from orchestrator.scheduling.manifest import Manifest, is_driven
from orchestrator.tracking.runs import MlflowRun, metric_name, mlflow_runs
from orchestrator.tracking.store import ARTIFACTS, artifact_root, open_own_store, outside_store
from sgg.errors import InputError
from sgg.io.files import digest, link

SYNC_SECONDS = 3
KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its pages for language models
IDLE_PER_BUSY = 10  # so that looking through a long sweep takes the same share of a core as a short one
LOCK_SECONDS = 60
NO_ARTIFACTS = "MLflow has the scores, but its artifact store did not take the files."
# By default, one call to a server that is down blocks for four minutes. A retry could also create a run twice.
SHORT_TIMEOUTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
QUIET = {"MLFLOW_LOGGING_LEVEL": "CRITICAL", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}  # they show addresses


class WriterProcess:
    """The writer's process. Until `begin` it only gets ready. After `end`, or our death, it catches up once more."""

    def __init__(self, out: Path, name: str) -> None:
        self._writer = subprocess.Popen(
            [sys.executable, "-Pm", __name__, str(out), name],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={**os.environ, **_variables()},
            start_new_session=True,  # out of Ctrl-C's reach
        )
        assert self._writer.stdin
        self._pipe = self._writer.stdin

    def begin(self) -> None:
        with suppress(BrokenPipeError):
            self._pipe.write(b"\n")

    def end(self) -> None:
        self._pipe.close()

    def close(self) -> None:
        self.end()
        self._writer.wait()


def catch_up(out: Path) -> dict[str, int]:
    """Bring the store up to date with every experiment in a folder, and count the runs of each."""
    names, counts = [manifest.name for manifest in Manifest.all_in(out)], {}
    unsent = None
    try:
        with privacy.environment(**_variables()), chdir(Path.cwd()), _store_lock(out).acquire(LOCK_SECONDS):
            for name in names:
                writer = Writer(out, name)
                writer.sync(active=is_driven(out))
                unsent = unsent or writer.unsent
                counts[name] = len(writer.runs)
    except Timeout:
        raise InputError(f"A run in {out} is writing to this MLflow store, and keeps it up to date itself.") from None
    except Exception as error:
        raise InputError(f"MLflow could not be brought up to date. {_cause(error)}") from None
    if unsent:
        raise InputError(f"{NO_ARTIFACTS} {_cause(unsent)}")
    return counts


def _variables() -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in SHORT_TIMEOUTS.items()} | QUIET | privacy.MLFLOW


def _store_lock(out: Path) -> FileLock:
    return FileLock(out / f".mlflow-{digest(privacy.redacted(outside_store() or ''))}.lock")


def _cause(error: Exception) -> str:
    return f"{privacy.redacted(str(error)):.300}"


def _milliseconds(seconds: float | None) -> int | None:
    """A time as MLflow wants it. It takes None for the present."""
    return None if seconds is None else int(1000 * seconds)


class SyncedRun(NamedTuple):
    """What MLflow holds of a run. It is read from there, so that any later writer goes on where the last stopped."""

    run_id: str
    status: str = "RUNNING"
    version: str = ""
    steps: Mapping[str, int] = MappingProxyType({})  # the last of each curve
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
        self.runs: dict[str, SyncedRun] = {}
        for id_, run in sorted(self._existing(), key=lambda found: (found[1].deleted, not found[1].version)):
            if self.runs.setdefault(id_, run) is not run and not (run.deleted or run.version):
                self.client.delete_run(run.run_id)  # an empty twin, from a request that timed out and still got through
        self.scan_seconds = 0.0
        self.unsent: Exception | None = None  # why some artifacts are missing; the next writer tries them again

    def sync(self, *, active: bool) -> None:
        started = time.process_time()
        current = list(mlflow_runs(Manifest.open(self.out, self.name), self.out, active=active))
        self.scan_seconds = time.process_time() - started
        for wanted in current:
            run = self.runs.get(wanted.id) or self._create(wanted)
            if not run.deleted and (run.status, run.version, run.current) != (wanted.status, wanted.version, True):
                self.runs[wanted.id] = self._update(run, wanted)
        for id_ in self.runs.keys() - {wanted.id for wanted in current}:
            if (run := self.runs[id_]).current and not run.deleted:
                self.client.set_tag(run.run_id, "sgg.current", False)
                status = "KILLED" if run.status == "RUNNING" else run.status
                self.client.update_run(run.run_id, status)
                self.runs[id_] = run._replace(current=False, status=status)

    def _existing(self) -> Iterator[tuple[str, SyncedRun]]:
        from mlflow.entities import ViewType

        query, token = f"tags.`sgg.folder_id` = '{self.folder_id}'", None
        while True:
            page = self.client.search_runs([self.experiment], query, ViewType.ALL, page_token=token)
            for run in page:
                tags, info = run.data.tags, run.info
                steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
                state = tags.get("sgg.version", ""), steps, tags.get("sgg.current") != "False"
                yield tags["sgg.id"], SyncedRun(info.run_id, info.status, *state, info.lifecycle_stage == "deleted")
            if not (token := page.token):
                return

    def _create(self, wanted: MlflowRun) -> SyncedRun:
        tags = {"sgg.id": wanted.id, "sgg.folder_id": self.folder_id}
        if wanted.parent:
            tags["mlflow.parentRunId"] = self.runs[wanted.parent].run_id
        run = self.client.create_run(self.experiment, _milliseconds(wanted.started()), tags, wanted.name)
        self.runs[wanted.id] = SyncedRun(run.info.run_id)
        return self.runs[wanted.id]

    def _update(self, run: SyncedRun, wanted: MlflowRun) -> SyncedRun:
        """Points go in order of step, and only past a curve's last. So none is doubled, wherever a writer died."""
        from mlflow.entities import Metric, Param, RunTag

        content = wanted.content()
        metrics = [
            Metric(metric_name(name), value, int(1000 * points.time), points.step)
            for points in content.curves
            for name, value in points.metrics.items()
            if value is not None and points.step > run.steps.get(metric_name(name), -1)
        ]
        params = [Param(key, str(value)) for key, value in content.params.items()]
        self.client.log_batch(run.run_id, metrics, params, synchronous=True)
        version = wanted.version
        try:
            for file_name, path in content.files.items():
                if outside_store():
                    self.client.log_artifact(run.run_id, str(path), str(Path(file_name).parent))
                else:  # weights may take gigabytes
                    link(path, self.out / ARTIFACTS / run.run_id / "artifacts" / file_name)
            for file_name, text in content.artifacts.items():
                self.client.log_text(run.run_id, text, file_name)
        except Exception as error:  # an artifact store that cannot be reached must not keep the scores out
            self.unsent, version = error, f"{version} without artifacts"
        tags = content.tags | {"sgg.version": version, "sgg.current": True}
        self.client.log_batch(run.run_id, tags=[RunTag(k, str(v)) for k, v in tags.items()], synchronous=True)
        if wanted.status not in (run.status, "RUNNING"):
            self.client.set_terminated(run.run_id, wanted.status, _milliseconds(content.ended))
        elif wanted.status != run.status:
            self.client.update_run(run.run_id, wanted.status)
        return SyncedRun(run.run_id, wanted.status, wanted.version, {**run.steps, **{m.key: m.step for m in metrics}})


def follow(out: Path, name: str) -> None:
    """Sync from the first line of standard input to its end, and once more. An error only costs a round."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # 'ray job stop' sends it to us too, and the driver's end is to come
    with suppress(Exception):  # while Ray starts, a core is free for the slow parts
        import mlflow  # noqa: F401

        if not outside_store():
            with _store_lock(out):
                open_own_store(out)
    if not sys.stdin.readline():
        return
    closed = threading.Event()

    def await_close() -> None:
        sys.stdin.read()
        closed.set()

    threading.Thread(target=await_close, daemon=True).start()
    writer, warned, active = None, False, True
    with _store_lock(out):
        while active:
            active = not closed.is_set()
            try:
                writer = writer or Writer(out, name)
                writer.sync(active=active)
            except Exception as error:
                if not (warned and active):
                    cure = "Training goes on." if active else "'sgg sync' catches it up."
                    print(f"MLflow is behind the files. {cure} ({_cause(error)})", file=sys.stderr)
                writer, warned = None, True
            closed.wait(max(SYNC_SECONDS, IDLE_PER_BUSY * (writer.scan_seconds if writer else 0)))
    if writer and writer.unsent:
        print(f"{NO_ARTIFACTS} 'sgg sync' tries again. ({_cause(writer.unsent)})", file=sys.stderr)


if __name__ == "__main__":
    follow(Path(sys.argv[1]), sys.argv[2])
