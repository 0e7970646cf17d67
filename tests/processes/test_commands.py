"""The commands as users run them, with real Ray and MLflow processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from PIL import Image

from sgg import Model
from sgg.runtime.gpus import gpu_fault, has_gpu
from sgg.trial.outputs import TrialFiles
from tests.commands import sgg_json
from tests.conftest import lacking
from tests.helpers import ROOT, eicr_search, write_experiment
from tests.processes.support import command, free_port, mlflow_runs, start, starts, trial_files, wait_for

pytestmark = pytest.mark.slow

LISTENING = r"listen\(\d+<TCP(?:v6)?:\[\[?([\w:.]+?)\]?:\d+\]"
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
MATRIX = {"backbone": ["motifs", "transformer"], "method": ["baseline", "camodule+eicr"]}
SMALLEST_SEARCH = "trials=2", "random_starts=1"
SEARCH = {"s": eicr_search(when={"method": "camodule+eicr"}, run_on={"backbone": "transformer"})}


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


def test_the_report_and_the_models_are_in_mlflow(ran, tmp_path):
    _, out = ran
    runs = {name: id_ for id_, name, _ in mlflow_runs(out / "mlflow.db")}
    page = out / "mlflow-artifacts" / runs["tiny"] / "artifacts" / "report.html"
    assert page.read_text() == (out / "report" / "tiny" / "report.html").read_text()
    Image.new("RGB", (100, 80)).save(tmp_path / "a.png")
    given = {"image": str(tmp_path / "a.png"), "boxes": [[5, 5, 30, 30], [40, 20, 90, 70]], "labels": [1, 2]}
    script = "import json, sys, mlflow; model = mlflow.pyfunc.load_model(sys.argv[1])\n"
    script += "print(json.dumps(model.predict(json.loads(sys.argv[2]))))"
    line = [
        sys.executable,
        "-c",
        script,
        f"runs:/{runs['toy motifs predcls baseline seed 0']}/model",
        json.dumps([given]),
    ]
    loaded = subprocess.run(
        line, cwd=out, env=os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}, capture_output=True
    )
    assert loaded.returncode == 0, loaded.stderr.decode()
    ours = Model(out / "models" / "tiny" / "toy-motifs-predcls-baseline-0").predict(**given)
    assert json.loads(loaded.stdout)[0]["relations"] == ours["relations"] != []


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
    listening = set(re.findall(LISTENING, calls))
    assert contacted
    assert listening
    assert contacted | listening <= LOOPBACK


def test_the_quickstart_from_a_wheel_outside_the_checkout(tmp_path):
    """Only the wheel is new: its dependencies are this environment's."""
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "runs", "tests")
    source, python = (
        shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored),
        tmp_path / "venv/bin/python",
    )
    venv.create(tmp_path / "venv", symlinks=True)
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "--python", python, "-q", "--no-deps", source], check=True
    )
    next(tmp_path.glob("venv/lib/*/site-packages")).joinpath("more.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "env": os.environ | {"PYTHONPATH": ""}}
    subprocess.run([python.with_name("sgg"), "init"], check=True, **options)
    assert len(list(tmp_path.glob("experiments/**/*.yaml"))) == len(list(ROOT.glob("experiments/**/*.yaml")))
    one_mode_each = [
        {"backbone": "transformer", "mode": ["sgcls", "sgdet"]},
        {"backbone": "vctree", "mode": ["predcls", "sgdet"]},
        {"backbone": "motifs", "mode": ["predcls", "sgcls"]},
    ]
    shrunk = [f"--set=exclude={json.dumps(one_mode_each)}", "--data=toy:300", "--set=methods.camodule.train.steps=40"]
    shrunk += [f"--set=search.{name}.{change}" for name in ("eicr", "camodule") for change in SMALLEST_SEARCH]
    line = [python.with_name("sgg"), "run", "experiments/quickstart.yaml", "--out", tmp_path, *shrunk]
    result = subprocess.run(line, **options)
    assert result.returncode == 0, result.stderr
    assert "Synthetic" in result.stdout
    assert "features: cached from test_resnet with random weights" in result.stdout
    assert f"sgg ui {tmp_path}" in result.stdout
    recall = {
        (row["backbone"], row["mode"], row["method"]): row["test"]["mR@100"] for row in sgg_json("report", tmp_path)
    }
    assert len(recall) == 9
    assert all(recall[backbone, mode, "eicr"] > recall[backbone, mode, "baseline"] > 10 for backbone, mode, _ in recall)


def test_the_real_experiment_shrunk(real_data, tmp_path):
    changes = ["train.steps=300", *(f"search.eicr.{change}" for change in SMALLEST_SEARCH)]
    options = ["--only=backbone=transformer", "--only=method=baseline,eicr", *(f"--set={each}" for each in changes)]
    environment = os.environ | {"SGG_DATA": str(real_data)}
    result = command("run", ROOT / "experiments" / "gqa200-mini.yaml", "--out", tmp_path, *options, env=environment)
    assert result.returncode == 0, result.stderr
    assert "not comparable with published" in result.stdout
    assert [row["test"]["R@100"] > 30 for row in sgg_json("report", tmp_path)] == [True] * 2


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_run_that_asks_for_an_absent_gpu_is_refused_with_torchs_reason(tmp_path):
    result = command("run", write_experiment(tmp_path, resources={"gpus": 1}), "--out", tmp_path / "out")
    assert result.returncode == 2
    assert gpu_fault() in result.stderr and "resources.gpus to 0" in result.stderr


def test_two_workers_on_a_local_ray_listen_on_loopback_alone(tmp_path):
    if os.geteuid() or not (shutil.which("strace") and shutil.which("ip")):
        lacking("root, strace and iproute2")
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    trace = ["strace", "-f", "--seccomp-bpf", "-yy", "-e", "trace=listen", "-o", tmp_path / "calls"]
    path = write_experiment(tmp_path, resources={"workers": 2, "gpus": 0})
    result = command("run", path, "--out", tmp_path / "out", under=[*isolated, *trace])
    assert result.returncode == 0, result.stderr
    assert [start["workers"] for start in starts(next(tmp_path.glob("out/trials/*")))] == [2]
    listening = set(re.findall(LISTENING, (tmp_path / "calls").read_text()))
    assert listening and listening <= LOOPBACK
