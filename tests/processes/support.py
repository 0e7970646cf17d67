"""Starting the command line as a real process, and watching what it does."""

import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import psutil

from sgg.io.files import read_record
from sgg.trial.outputs import MetricLog
from tests.commands import sgg_json

SGG = [sys.executable, "-m", "orchestrator"]


def command(*arguments, under=(), **options):
    return subprocess.run([*under, *SGG, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)


def start(*arguments):
    """As from a terminal. A test run in the background of a script would pass on that it ignores Ctrl-C."""
    hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    line = [*SGG, *map(str, arguments)]
    return subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=hear)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def mlflow_runs(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("select run_uuid, name, status from runs order by 1").fetchall()


def trial_files(out):
    return {path: path.stat().st_mtime_ns for path in (out / "trials").rglob("*.*") if path.name != ".lock"}


def alive(processes):
    with suppress(psutil.NoSuchProcess):
        return [process for process in processes if process.is_running() and process.status() != "zombie"]
    return alive(processes)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def holder(lock, processes):
    """The worker that has a trial's lock open."""
    for process in processes:
        with suppress(psutil.Error):
            if "ray::" in process.name() and str(lock) in [file.path for file in process.open_files()]:
                return process
    return None


def starts(folder):
    """Each time that a training run was started."""
    return read_record(folder / "environment.json")["starts"]


def outcomes(out):
    """The scores and curves of each matrix trial."""
    rows = sgg_json("report", out)
    logs = (MetricLog(out / "trials" / row["run_key"] / "metrics.jsonl").read() for row in rows)
    return [(row["key"], row["test"], [each["metrics"] for each in log]) for row, log in zip(rows, logs, strict=True)]
