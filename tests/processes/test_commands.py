"""The commands as users run them, with real Ray and MLflow processes."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from sgg.store import TrialFiles
from tests.helpers import ROOT, TINY, eicr_search, sgg_json, write_experiment

pytestmark = pytest.mark.slow

SGG = [sys.executable, "-m", "orchestrator"]
MATRIX = {"backbone": ["motifs", "transformer"], "method": ["baseline", "camodule+eicr"]}
SEARCH = {"s": eicr_search(when={"method": "camodule+eicr"}, run_on={"backbone": "transformer"})}
LONGER = TINY["train"] | {"steps": 2000, "validate_every": 50, "log_every": 50}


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


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """An experiment that has run on Ray, with an empty home and working directory, into a folder with an odd name."""
    folder = tmp_path_factory.mktemp("ran")
    path, out = write_experiment(folder, matrix=MATRIX, search=SEARCH), folder / "résumé 100%41?"
    (folder / "home").mkdir()
    result = command("run", path, "--out", out, cwd=folder / "home", env=os.environ | {"HOME": str(folder / "home")})
    assert result.returncode == 0, result.stderr
    return path, out


def test_a_run_finishes_logs_to_mlflow_and_writes_nowhere_else(ran):
    path, out = ran
    assert [row["status"] for row in sgg_json("report", out)] == ["done"] * 4
    assert [status for *_, status in mlflow_runs(out / "mlflow.db")] == ["FINISHED"] * (1 + 4 + 1 + 4)
    assert {each.name for each in path.parent.iterdir()} == {path.name, out.name, "home"}
    assert list((path.parent / "home").iterdir()) == []


def test_running_again_trains_nothing_and_adds_no_mlflow_run(ran):
    path, out = ran
    before = trial_files(out), mlflow_runs(out / "mlflow.db")
    assert command("run", path, "--out", out).returncode == 0
    assert (trial_files(out), mlflow_runs(out / "mlflow.db")) == before


def test_a_reused_worker_gives_what_a_fresh_process_gives(ran, tmp_path):
    path, out = ran
    only = ["--only", "backbone=motifs", "--only", "method=camodule+eicr", "--set"]
    on_ray = sgg_json("report", out)[1]
    winner = [f"eicr={json.dumps({key.removeprefix('eicr.'): value for key, value in on_ray['searched'].items()})}"]
    assert command("trial", path, "--out", tmp_path, *only, *winner).returncode == 0
    [alone] = sgg_json("report", tmp_path)
    assert (alone["key"], alone["test"]) == (on_ray["key"], on_ray["test"])
    logs = [TrialFiles(folder, alone["run_key"], alone["key"]).log.read() for folder in (out, tmp_path)]
    assert [entry["metrics"] for entry in logs[0]] == [entry["metrics"] for entry in logs[1]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_the_ui_serves_runs_and_artifacts_on_loopback(ran):
    _, out = ran
    port = free_port()
    server = start("ui", out, "--port", port)

    def get(route):
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{route}") as reply:
            return reply.read().decode()

    try:
        wait_for(lambda: get("health"))
        run_id = next(id_ for id_, name, _ in mlflow_runs(out / "mlflow.db") if "baseline" in name)
        assert "test/mR_at_100" in get(f"api/2.0/mlflow/runs/get?run_id={run_id}")
        assert json.loads(get(f"get-artifact?run_uuid={run_id}&path=result.json"))["test"]["R@100"] > 0
        family = psutil.Process(server.pid).children(recursive=True)
        assert {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.communicate()


@pytest.mark.skipif(not (shutil.which("strace") or os.environ.get("CI")), reason="needs strace")
def test_a_default_run_talks_to_this_machine_alone(tmp_path):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-yy",
        "-e",
        "trace=connect,sendto,sendmsg,listen",
        "-o",
        tmp_path / "calls",
    ]
    result = command("run", write_experiment(tmp_path), "--out", tmp_path / "out", under=trace)
    assert result.returncode == 0, result.stderr
    calls = (tmp_path / "calls").read_text()
    contacted = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    listening = set(re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([\w:.]+?)\]?:\d+\]", calls))
    assert contacted
    assert listening
    assert contacted | listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_run_joins_a_cluster_that_is_already_there(tmp_path):
    """The cluster is a local one of ours, whose switches and token the second driver inherits."""
    host = (
        "import subprocess, sys; from orchestrator.cluster import connect, Resources\n"
        "with connect(Resources(), None):\n"
        "    import ray\n"
        "    sys.exit(subprocess.call([*sys.argv[1:], '--address', ray.get_runtime_context().gcs_address]))"
    )
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    arguments = "run", write_experiment(tmp_path), "--out", tmp_path / "out"
    result = command(*arguments, under=[sys.executable, "-c", host], env=environment)
    assert result.returncode == 0, result.stderr
    assert sgg_json("report", tmp_path / "out")[0]["status"] == "done"


def test_one_failed_trial_never_stops_the_others(tmp_path):
    overrides = [{"when": {"seed": 0}, "set": {"train.lr": 1e30}}]
    path = write_experiment(tmp_path, matrix={"backbone": "motifs", "seed": [0, 1, 2]}, overrides=overrides)
    result = command("run", path, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert [row["status"] for row in sgg_json("report", tmp_path / "out")] == ["failed", "done", "done"]


def test_a_killed_worker_and_an_interrupted_driver_lose_nothing(tmp_path):
    path, out = write_experiment(tmp_path, train=LONGER), tmp_path / "out"
    driver = start("run", path, "--out", out)
    checkpoint = wait_for(lambda: next(out.glob("trials/*/checkpoint.safetensors"), None))
    family = psutil.Process(driver.pid).children(recursive=True)
    [worker] = [
        p
        for p in family
        if str(checkpoint.with_name(".lock")) in [f.path for f in p.open_files()] and "ray::" in p.name()
    ]
    worker.kill()
    worker.wait()
    written = checkpoint.stat().st_mtime_ns
    wait_for(lambda: checkpoint.stat().st_mtime_ns > written)  # another worker has taken over

    family = psutil.Process(driver.pid).children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    _, errors = driver.communicate(timeout=120)
    assert (driver.returncode, "Traceback" in errors) == (130, False), errors
    wait_for(lambda: not alive(family), 30)
    assert [status for *_, status in mlflow_runs(out / "mlflow.db")] == ["KILLED"] * 2
    assert sgg_json("status", out)[0]["status"] == "interrupted"

    assert command("run", path, "--out", out).returncode == 0
    assert command("trial", path, "--out", tmp_path / "calm").returncode == 0
    assert sgg_json("report", out)[0]["test"] == sgg_json("report", tmp_path / "calm")[0]["test"]
    assert [status for *_, status in mlflow_runs(out / "mlflow.db")] == ["FINISHED"] * 2


def test_another_mlflow_store_is_used_when_named_and_its_absence_stops_nothing(tmp_path):
    path = write_experiment(tmp_path)

    def trial(uri):
        return command(
            "trial", path, "--out", tmp_path / "out", cwd=tmp_path, env=os.environ | {"MLFLOW_TRACKING_URI": uri}
        )

    down = trial(f"http://user:secret@127.0.0.1:{free_port()}")
    assert (down.returncode, "MLflow is behind" in down.stderr) == (0, True)
    assert "secret" not in down.stdout + down.stderr
    assert trial("sqlite:///other.db").returncode == 0
    assert [status for *_, status in mlflow_runs(tmp_path / "other.db")] == ["FINISHED"] * 2
    assert not (tmp_path / "out" / "mlflow.db").exists()


def test_the_quickstart(tmp_path):
    result = command("run", ROOT / "experiments" / "quickstart.yaml", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Synthetic" in result.stdout
    assert "features: cached from test_resnet with random weights" in result.stdout
    assert f"sgg ui {tmp_path}" in result.stdout
    recall = {
        (row["backbone"], row["mode"], row["method"]): row["test"]["mR@100"] for row in sgg_json("report", tmp_path)
    }
    assert len(recall) == 27
    assert all(recall[backbone, mode, "eicr"] > recall[backbone, mode, "baseline"] > 10 for backbone, mode, _ in recall)


def test_the_real_experiment_shrunk(real_data, tmp_path):
    changes = ["train.steps=700", "search.eicr.trials=2", "search.eicr.random_starts=1"]
    options = ["--only", "method=baseline,eicr", *(part for change in changes for part in ("--set", change))]
    environment = os.environ | {"SGG_DATA": str(real_data)}
    result = command("run", ROOT / "experiments" / "gqa200-mini.yaml", "--out", tmp_path, *options, env=environment)
    assert result.returncode == 0, result.stderr
    assert "not comparable with published" in result.stdout
    assert [row["test"]["R@100"] > 30 for row in sgg_json("report", tmp_path)] == [True] * 6
