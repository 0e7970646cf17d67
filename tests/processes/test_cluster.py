"""A Ray cluster of two test hosts, each with 2 logical CPUs and 1 logical GPU, which torch cannot use."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from orchestrator.scheduling.manifest import Manifest
from sgg.data.source import Source
from sgg.io.files import read_record
from sgg.runtime.gpus import gpu_fault, has_gpu
from tests import helpers
from tests.commands import sgg_json
from tests.conftest import lacking
from tests.helpers import ROOT, TINY, example
from tests.processes.hosts import DASHBOARD, RAY, wired_hosts
from tests.processes.support import SGG, command, holder, mlflow_runs, outcomes, starts, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if os.geteuid() or not shutil.which("ip"):
        lacking("root and iproute2, to make network namespaces")
    head, spare = wired_hosts(tmp_path_factory.mktemp("hosts"))
    try:
        for host in (head, spare):
            host.environment["PYTHONPATH"] = str(ROOT)  # for gradients.py's helpers
            host.start_ray(cpus=2, gpus=1)
        yield head, spare
    finally:
        head.power_off()
        spare.power_off()


@pytest.fixture
def head(hosts):
    return hosts[0]


def write_experiment(folder, resources=(), **entries):
    """By default a trial takes a whole node's CPUs, and no GPU."""
    return helpers.write_experiment(folder, resources={"cpus": 2, "gpus": 0, **dict(resources)}, **entries)


def run_on_pretend_gpus(head, path, out):
    hook = json.dumps({"worker_process_setup_hook": "tests.gpu.on_ray.install"})
    job = RAY, "job", "submit", "--address", DASHBOARD, "--runtime-env-json", hook
    return head.run(*job, "--", *SGG, "run", path, "--out", out)


def run(head, path, out, *options):
    return head.run(*SGG, "run", path, "--out", out, "--address", "auto", *options)


def begin(head, path, out):
    line = [*head.enter, *SGG, "run", str(path), "--out", str(out), "--address", "auto"]
    return subprocess.Popen(line, env=head.environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def spans(out):
    """When each trial began and ended, and its first start."""
    rows = sgg_json("report", out)
    begun = [starts(out / "trials" / row["run_key"])[0] for row in rows]
    return [(start["started"], row["finished"], start) for start, row in zip(begun, rows, strict=True)]


def test_submit_ships_the_experiment_follows_the_log_and_gives_the_exit_status(head, tmp_path):
    folder = tmp_path / "it's $HOME; true"
    shutil.copytree(Source.parse("toy:60").root, folder / "data")
    path = write_experiment(
        folder,
        datasets="coco:data",
        word_vectors="$VECTORS/word_vectors.txt",
        matrix={"backbone": "motifs", "method": ["own", "wild"]},
        methods={"own": {"objective": "my_parts:Focal"}, "wild": {"train.lr": 1e30}},
    )
    (folder / "my_parts.py").write_text(example("extending.md", "python"))
    out, secret = tmp_path / "out", "hunter2-hunter2"
    result = head.run(
        *(*SGG, "submit", path, "--out", out, "--address", DASHBOARD, "--set", "train.milestones=[3, 4]"),
        VECTORS=str(Source.parse("toy:60").root),
        MLFLOW_TRACKING_URI=f"http://me:{secret}@127.0.0.1:1",
    )
    assert result.returncode == 1, result.stdout + result.stderr
    assert "wild seed 0: failed: The loss term" in result.stdout
    assert [row["status"] for row in sgg_json("report", out)] == ["done", "failed"]
    assert sorted(status for *_, status in mlflow_runs(out / "mlflow.db")) == ["FAILED", "FAILED", "FINISHED"]
    [failure] = out.glob("trials/*/*/failure.json")
    assert "working_dir_files" in read_record(failure)["traceback"]  # the code that ran is the copy that was sent
    assert "holds a credential" in result.stderr
    for text in (secret, head.environment["RAY_AUTH_TOKEN"]):
        assert text not in result.stdout + result.stderr
        assert head.run("grep", "-rlF", "--devices=skip", text, "/tmp/ray", out).stdout == ""


def test_submit_needs_the_token_and_a_detached_job_stops_cleanly(head, tmp_path, pause):
    path = write_experiment(tmp_path, **pause.entries())
    line = *SGG, "submit", path, "--out", tmp_path / "out", "--detach"
    for token in (None, "0" * 64):
        refused = head.run(*line, RAY_AUTH_TOKEN=token)
        assert refused.returncode == 2, refused.stderr
        assert "token is missing or wrong" in refused.stderr
    result = head.run(*line)
    assert result.returncode == 0, result.stderr

    def statuses():
        return (tmp_path / "out" / "mlflow.db").exists() and [run[2] for run in mlflow_runs(tmp_path / "out/mlflow.db")]

    wait_for(lambda: statuses() == ["RUNNING"] * 2)
    assert head.run(RAY, "job", "stop", "--address", DASHBOARD, result.stdout.strip()).returncode == 0
    assert statuses() == ["KILLED"] * 2
    wait_for(lambda: sgg_json("status", tmp_path / "out")[0]["status"] == "interrupted")


def test_the_plain_ray_job_submit_line(head, tmp_path):
    (tmp_path / "work").mkdir()
    write_experiment(tmp_path / "work")
    line = (
        RAY,
        "job",
        "submit",
        "--address",
        DASHBOARD,
        "--working-dir",
        tmp_path / "work",
        "--",
        *SGG,
        "run",
        "tiny.yaml",
    )
    refused = head.run(*line)
    assert refused.returncode == 1, refused.stdout
    assert "absolute path on shared storage" in refused.stdout
    result = head.run(*line, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stdout + result.stderr
    assert sgg_json("report", tmp_path / "out")[0]["status"] == "done"


def test_storage_that_a_node_lacks_and_trials_that_cannot_fit_are_refused(head, tmp_path):
    path, out = write_experiment(tmp_path), tmp_path / "out"
    head.shell(f"cp -r {Source.parse('toy:60').root} /mnt/data")
    for result, words in [
        (run(head, path, "/mnt/out"), "does not see the driver's /mnt/out"),
        (run(head, path, out, "--data", "coco:/mnt/data"), "cannot read /mnt/data/train"),
    ]:
        assert result.returncode == 2, result.stderr
        assert words in result.stderr
        assert "node spare" in result.stderr
        assert "node head" not in result.stderr
    result = run(head, path, out, "--set", "resources.workers=3")
    assert result.returncode == 2, result.stderr
    assert "does not fit" in result.stderr
    assert not (out / "trials").exists()


def test_fractions_share_a_gpu_and_the_long_trial_with_a_whole_one_starts_first(head, tmp_path, pause):
    overrides = [{"when": {"seed": 3}, "set": {"resources.gpus": 1, "train.steps": 16}}]
    entries = pause.entries(seed=[0, 1, 2, 3])
    path = write_experiment(tmp_path, resources={"cpus": 1, "gpus": 0.5}, overrides=overrides, **entries)
    with ThreadPoolExecutor() as background:
        running = background.submit(run_on_pretend_gpus, head, path, tmp_path / "out")
        pause.wait_for(3)
        pause.end()
    result = running.result()
    assert result.returncode == 0, result.stdout + result.stderr
    first, second, third, whole = spans(tmp_path / "out")
    assert {(each[2]["gpus"], each[2]["device"]) for each in (first, second, third, whole)} == {("0", "pretend")}
    assert first[2]["host"] == second[2]["host"] != whole[2]["host"]
    assert max(first[0], second[0], whole[0]) < min(first[1], second[1], whole[1]) < third[0]


@pytest.mark.skipif(has_gpu(), reason="this machine's GPU may be usable")
def test_gpus_that_ray_counts_and_torch_cannot_use_are_refused(head, tmp_path):
    result = run(head, write_experiment(tmp_path, resources={"gpus": None}), tmp_path / "out")
    assert result.returncode == 2, result.stderr
    assert result.stderr.count(f"where Ray counts 1: {gpu_fault()}") == 2
    assert not (tmp_path / "out" / "trials").exists()


def test_a_cuda_error_ends_its_process_and_costs_the_next_trial_nothing(head, tmp_path):
    (tmp_path / "faulty.py").write_text(  # an import would get a fresh copy of the device's module
        "import sys, sgg\npretend_cuda = sys.modules.get('tests.gpu.pretend_cuda')\n\nclass Loss(sgg.Objective):\n"
        "    def forward(self, logits, *_):\n        pretend_cuda.fail('CUDA error: device-side assert triggered')\n"
        "        return {'sum': logits.sum()}\n"
    )
    methods = {
        "faulty": {"objective": "faulty:Loss", "train.steps": 99},
        "on-cpu": {"resources.gpus": 0, "train.steps": 4},
    }
    matrix = {"backbone": "transformer", "method": ["faulty", "baseline", "on-cpu"]}
    resources = {"gpus": 1, "retries": 0, "max_concurrent": 1}
    path = write_experiment(tmp_path, matrix=matrix, methods=methods, resources=resources)
    result = run_on_pretend_gpus(head, path, tmp_path / "out")
    faulty, baseline, on_cpu = sgg_json("report", tmp_path / "out")
    assert "device-side assert" in faulty["error"] and "process died" not in faulty["error"], result.stdout
    begun = [starts(tmp_path / "out" / "trials" / row["run_key"]) for row in (baseline, on_cpu)]
    assert [[start["gpus"] for start in each] for each in begun] == [["0"], [""]]
    assert "Traceback" not in result.stdout


def test_two_workers_compute_what_one_does(head, tmp_path):
    result = head.run(sys.executable, "-m", "tests.processes.gradients", tmp_path)
    assert result.returncode == 0, result.stderr
    found = json.loads((tmp_path / "found.json").read_text())
    print(found)
    for case, (first, second) in found.items():
        for worker in (first, second):
            assert worker["error"] < 1e-5 < 1e-2 < worker["largest"], case
            assert worker["same_scores"], case
            assert worker["seen"], case
        assert sorted(first["seen"] + second["seen"]) == list(range(first["images"])), case
    assert any(worker["empty"] for worker in found["empty environment"])


def test_more_worker_groups_than_fit_queue_and_one_that_fails_stops_no_other(head, tmp_path):
    overrides = [
        {"when": {"seed": 0}, "set": {"train.lr": 1e30}},
        {"when": {"seed": 2}, "set": {"resources.workers": 1, "train.steps": 4}},
    ]
    matrix = {"backbone": "motifs", "method": "eicr", "seed": [0, 1, 2]}
    train = TINY["train"] | {"batch_size": 1}  # so one worker's batch is always empty
    path = write_experiment(tmp_path, matrix=matrix, train=train, resources={"workers": 2}, overrides=overrides)
    result, out = run(head, path, tmp_path / "out"), tmp_path / "out"
    assert result.returncode == 1, result.stderr
    rows = sgg_json("report", out)
    assert [row["status"] for row in rows] == ["failed", "done", "done"], result.stderr
    assert "The loss term" in rows[0]["error"]
    begun = [starts(row.files(out).folder) for row in Manifest.open(out, "tiny").rows]
    assert [[start["workers"] for start in each] for each in begun] == [[2], [2], [1]]  # and none was retried
    assert all(a[0]["started"] < b[0]["started"] for a, b in pairwise(begun))
    assert rows[1]["finished"] < begun[2][0]["started"]


def test_a_worker_group_that_loses_a_worker_resumes_exactly(hosts, tmp_path, pause):
    head, _ = hosts
    path = write_experiment(tmp_path, resources={"workers": 2}, **pause.entries("motifs"))
    driver = begin(head, path, tmp_path / "out")
    pause.wait_for(2)
    checkpoint = wait_for(lambda: next(tmp_path.glob("out/trials/*/checkpoint.safetensors"), None))
    workers = [p for host in hosts for p in host.processes() if "RayTrainWorker" in " ".join(p.cmdline())]
    [follower] = set(workers) - {holder(checkpoint.with_name(".lock"), workers)}
    follower.kill()
    pause.end()
    _, errors = driver.communicate(timeout=400)
    assert driver.returncode == 0, errors
    assert "lost its process" in errors
    assert len(starts(checkpoint.parent)) == 2
    assert run(head, path, tmp_path / "calm").returncode == 0
    assert outcomes(tmp_path / "out") == outcomes(tmp_path / "calm")


def test_the_trials_of_a_node_that_dies_finish_on_the_other(hosts, tmp_path, pause):
    """The last test here, since it ends a host."""
    head, spare = hosts
    path, out = write_experiment(tmp_path, **pause.entries("motifs", seed=[0, 1])), tmp_path / "out"
    driver = begin(head, path, out)

    def on_the_spare():
        folders = (path.parent for path in out.glob("trials/*/checkpoint.safetensors"))
        return next((folder for folder in folders if starts(folder)[0]["host"] == "spare"), None)

    moved = wait_for(on_the_spare)
    spare.power_off()
    pause.end()
    _, errors = driver.communicate(timeout=400)
    assert driver.returncode == 0, errors
    assert [start["host"] for start in starts(moved)] == ["spare", "head"]
    assert [status for *_, status in mlflow_runs(out / "mlflow.db")] == ["FINISHED"] * 3
    seed = read_record(moved / "config.json")["used"]["seed"]
    assert command("trial", path, "--out", tmp_path / "calm", "--only", f"seed={seed}").returncode == 0
    assert outcomes(tmp_path / "calm") == [outcomes(out)[seed]]
