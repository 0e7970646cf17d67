"""An outside MLflow server that comes and goes."""

import os
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

import pytest

from orchestrator import privacy
from orchestrator.tracking.runs import metric_name
from sgg.trial.outputs import MetricLog
from tests.commands import sgg_json
from tests.helpers import write_experiment
from tests.processes.support import command, free_port, mlflow_runs, start, wait_for

pytestmark = pytest.mark.slow

SECRET = "hunter2-hunter2"


@contextmanager
def server(folder, port):
    line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    line += ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", folder / "artifacts"]
    environment = os.environ | privacy.MLFLOW | {"PATH": privacy.path_without_docker()}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(line, cwd=folder, env=environment, start_new_session=True, **quiet)

    def answers():
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health"):
            return True

    try:
        wait_for(answers)
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def curves_in(database):
    with closing(sqlite3.connect(database, timeout=60)) as store:
        return Counter(
            store.execute("select key, step, value from metrics where key like 'train/%' or key like 'val/%'")
        )


def assert_mirrored_once(out, database, trials):
    entries = [entry for path in out.glob("trials/*/metrics.jsonl") for entry in MetricLog(path).read()]
    logged = Counter((metric_name(name), e["step"], value) for e in entries for name, value in e["metrics"].items())
    assert curves_in(database) == logged
    assert [status for *_, status in mlflow_runs(database)] == ["FINISHED"] * (1 + trials)


def assert_no_secret(folder, *texts):
    assert not any(SECRET in text for text in texts)
    assert [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


@pytest.fixture
def port(monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@127.0.0.1:{port}")
    return port


def test_a_server_that_is_down_all_along_is_caught_up_by_sync(tmp_path, port, monkeypatch):
    path, out = write_experiment(tmp_path, matrix={"backbone": "motifs", "seed": [0, 1]}), tmp_path / "out"
    ran, unsynced = command("run", path, "--out", out), command("sync", out)
    assert ran.returncode == 0, ran.stderr
    assert "'sgg sync' catches it up" in ran.stderr
    assert unsynced.returncode == 2
    assert "could not be brought up to date" in unsynced.stderr
    assert not (out / "mlflow.db").exists()
    with server(tmp_path, port):
        synced = [command("sync", out) for _ in range(2)]
    assert [each.stdout for each in synced] == ["MLflow is up to date with tiny: 3 runs.\n"] * 2
    assert_mirrored_once(out, tmp_path / "server.db", 2)
    assert len(list(tmp_path.glob("artifacts/**/result.json"))) == 2
    assert_no_secret(tmp_path, *(each.stdout + each.stderr for each in (ran, unsynced, *synced)))

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert command("sync", out).returncode == 0
    assert_mirrored_once(out, out / "mlflow.db", 2)


def test_training_ends_while_the_server_hangs(tmp_path, port, pause):
    path, out = write_experiment(tmp_path, **pause.entries()), tmp_path / "out"
    with server(tmp_path, port) as process:
        driver = start("trial", path, "--out", out)
        wait_for(lambda: curves_in(tmp_path / "server.db"))
        os.killpg(process.pid, signal.SIGSTOP)  # it takes connections, and answers none
        assert sgg_json("report", out)[0]["status"] == "running"
        pause.end()
        _, errors = driver.communicate(timeout=300)
        assert driver.returncode == 0, errors
        assert "MLflow is behind" in errors
        os.killpg(process.pid, signal.SIGCONT)
        assert command("sync", out).returncode == 0
    assert_mirrored_once(out, tmp_path / "server.db", 1)
    assert_no_secret(tmp_path, errors)
