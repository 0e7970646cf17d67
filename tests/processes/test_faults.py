"""What goes wrong in a long local run: killed processes, full disks, bad trials and changes."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from orchestrator import driver as driving
from orchestrator.scheduling.manifest import Manifest
from sgg.data.source import Source
from tests.commands import run_here, sgg, sgg_json
from tests.conftest import lacking
from tests.helpers import TINY, edit_json, eicr_search, write_experiment
from tests.processes.pause import Pause
from tests.processes.support import (
    SGG,
    alive,
    command,
    holder,
    mlflow_runs,
    outcomes,
    start,
    starts,
    wait_for,
)

pytestmark = pytest.mark.slow

STATUS = {signal.SIGKILL: -9, signal.SIGTERM: 143, signal.SIGINT: 130}


def first(folder, pattern):
    return wait_for(lambda: next(folder.glob(pattern), None))


def times(out, *patterns):
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in out.glob(pattern)}


def stop(driver, number):
    """Ctrl-C reaches the terminal's whole group, and the others the driver alone. Nothing may outlive it."""
    family = psutil.Process(driver.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
    _, errors = driver.communicate(timeout=120)
    assert driver.returncode == STATUS[number], errors
    assert "Traceback" not in errors
    wait_for(lambda: not alive(family), 30)


def points(out):
    return [search.record(out)["points"] for search in Manifest.open(out, "tiny").searches]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    pause = Pause(folder)
    path = write_experiment(folder, **pause.entries())
    run_here(path, folder / "out")
    return path, outcomes(folder / "out"), pause


@pytest.fixture
def pausing_trial(undisturbed):
    """An experiment with one trial, what it gives when left alone, and its pause, which has begun."""
    *_, pause = undisturbed
    pause.begin()
    yield undisturbed
    pause.end()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Extraction, a search and its final trial, and what they give when left alone."""
    folder = tmp_path_factory.mktemp("sweep")
    path = write_experiment(
        folder,
        datasets="toy:200",
        matrix={"backbone": "transformer", "method": "eicr"},
        features="cached",
        vision={"backbone": "test_resnet", "pretrained": False, "image_size": 400},
        train=TINY["train"] | {"steps": 150, "validate_every": 50, "log_every": 50},
        search={"s": eicr_search(trials=6)},
    )
    assert command("trial", path, "--out", folder / "out").returncode == 0
    return path, folder / "out"


def test_a_killed_trial_resumes_exactly_and_a_second_driver_is_refused(pausing_trial, tmp_path):
    path, calm, pause = pausing_trial
    driver = start("run", path, "--out", tmp_path)
    pause.wait_for()
    second = command("run", path, "--out", tmp_path)
    assert second.returncode == 2, second.stderr
    assert f"in use by process {driver.pid} on" in second.stderr
    [folder] = tmp_path.glob("trials/*")
    holder(folder / ".lock", psutil.Process(driver.pid).children(recursive=True)).kill()
    pause.end()
    _, errors = driver.communicate(timeout=300)
    assert driver.returncode == 0, errors
    assert "lost its process" in errors
    assert outcomes(tmp_path) == calm
    assert [start["from_step"] > 0 for start in starts(folder)] == [False, True]


def test_retries_are_bounded(pausing_trial, tmp_path):
    path, _, pause = pausing_trial
    driver = start("run", path, "--out", tmp_path, "--set", "resources.retries=1")
    folder = first(tmp_path, "trials/*/checkpoint.safetensors").parent
    for count in (1, 2):
        pause.wait_for(count)
        holder(folder / ".lock", psutil.Process(driver.pid).children(recursive=True)).kill()
    _, errors = driver.communicate(timeout=300)
    assert driver.returncode == 1, errors
    assert "Traceback" not in errors
    assert len(starts(folder)) == 2, errors
    assert "process died" in sgg_json("report", tmp_path)[0]["error"]


def test_a_driver_that_is_stopped_mid_extraction_and_mid_search_loses_nothing(sweep, tmp_path):
    """The test of a checkpoint that is cut short has the third signal."""
    (path, calm), finished = sweep, {}
    work = "features/*/0*.safetensors", "trials/*/*/result.json"
    for pattern, number in zip(work, (signal.SIGTERM, signal.SIGKILL), strict=True):
        driver = start("run", path, "--out", tmp_path)
        first(tmp_path, pattern)
        stop(driver, number)
        assert len(times(tmp_path, pattern)) < len(times(calm, pattern)) - 1
        assert "RUNNING" not in [status for *_, status in mlflow_runs(tmp_path / "mlflow.db")]
        finished = times(tmp_path, *work) | finished
    assert command("run", path, "--out", tmp_path).returncode == 0
    assert finished.items() <= times(tmp_path, *work).items()
    assert (points(tmp_path), outcomes(tmp_path)) == (points(calm), outcomes(calm))
    assert len(list(tmp_path.glob("trials/*"))) == 6
    runs = [sorted(run[1:] for run in mlflow_runs(out / "mlflow.db")) for out in (tmp_path, calm)]
    assert runs[0] == runs[1]
    assert {status for _, status in runs[0]} == {"FINISHED"}


def test_a_checkpoint_that_is_cut_short_gives_way_to_the_one_before(pausing_trial, tmp_path):
    path, calm, pause = pausing_trial
    driver = start("run", path, "--out", tmp_path)
    folder = first(tmp_path, "trials/*/previous-checkpoint.safetensors").parent
    stop(driver, signal.SIGINT)
    pause.end()
    whole = (folder / "previous-checkpoint.safetensors").read_bytes()
    (folder / "checkpoint.safetensors").write_bytes(whole[: len(whole) // 2])
    result = command("trial", path, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "checkpoint.safetensors is damaged" in result.stderr
    assert outcomes(tmp_path) == calm
    assert starts(folder)[-1]["from_step"] > 0


@pytest.fixture
def small_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", tmp_path / "disk"]).returncode:
        lacking("the right to mount a small file system")
    yield tmp_path / "disk"
    subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)


def test_a_full_disk_stops_the_run_and_loses_nothing(pausing_trial, small_disk):
    (path, calm, pause), out = pausing_trial, small_disk / "out"
    driver = start("run", path, "--out", out)
    folder = first(out, "trials/*/previous-checkpoint.safetensors").parent

    def fill():
        subprocess.run(f"cat /dev/zero >> {small_disk}/filler", shell=True, capture_output=True)
        pause.end()
        return driver.poll() is not None

    wait_for(fill)
    still_full = command("run", path, "--out", out)
    for status, errors in ((driver.returncode, driver.communicate()[1]), (still_full.returncode, still_full.stderr)):
        assert status == 1, errors
        assert "The disk is full" in errors
        assert "Traceback" not in errors
    assert sgg_json("report", out)[0]["status"] == "interrupted"

    (small_disk / "filler").unlink()
    assert command("trial", path, "--out", out).returncode == 0
    assert outcomes(out) == calm
    assert starts(folder)[-1]["from_step"] > 0
    assert [status for *_, status in mlflow_runs(out / "mlflow.db")] == ["FINISHED"] * 2


def test_trials_that_diverge_or_run_out_of_memory_fail_once_and_stop_no_other(tmp_path):
    changes = [{"train.lr": 1e30}, {"train.batch_size": 10**15}, {"model.pair": 10**13}]
    overrides = [{"when": {"seed": seed}, "set": change} for seed, change in enumerate(changes)]
    path = write_experiment(tmp_path, matrix={"backbone": "motifs", "seed": [0, 1, 2, 3]}, overrides=overrides)
    result = command("run", path, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    rows = sgg_json("report", tmp_path / "out")
    assert [row["status"] for row in rows] == ["failed", "failed", "failed", "done"]
    for row, words in zip(rows, ["'cross_entropy' is nan at step 2", "train.batch_size", "model.pair"], strict=False):
        assert words in row["error"]
        assert words in result.stderr
    assert all(len(starts(folder)) <= 1 for folder in tmp_path.glob("out/trials/*") if any(folder.glob("env*")))


def test_a_change_of_the_spec_or_the_data_runs_only_what_it_affects(tmp_path, monkeypatch):
    monkeypatch.setattr(driving, "run_on_ray", lambda plan, out, address: driving.run_in_process(plan, out))
    out, results = tmp_path / "out", "trials/*/*/result.json"
    shutil.copytree(Source.parse("toy:60").root, tmp_path / "mine")
    matrix = {"backbone": "motifs", "method": ["baseline", "eicr"]}
    path = write_experiment(tmp_path, datasets={"fixed": "toy:40", "mine": "coco:mine"}, matrix=matrix)

    def keys_after(*options):
        before = times(out, results)
        assert sgg("run", path, "--out", out, *options).exit_code == 0
        assert before.items() <= times(out, results).items()
        return [row["key"] for row in sgg_json("report", out)], len(times(out, results)) - len(before)

    original, _ = keys_after()
    respecified, added = keys_after("--set", "eicr.lambda_max=0.6")
    assert ([a != b for a, b in zip(original, respecified, strict=True)], added) == ([False, True] * 2, 2)
    edit_json(tmp_path / "mine" / "train" / "_annotations.coco.json", lambda file: file["rel_annotations"].pop())
    edited, added = keys_after()
    assert (edited[:2], set(edited[2:]) & {*original, *respecified}, added) == (original[:2], set(), 2)
    assert len(mlflow_runs(out / "mlflow.db")) == 1 + 6 + 2


def test_pruning_on_ray_is_recorded_and_equals_a_lone_process(tmp_path):
    space = {"train.lr": {"low": 1e-6, "high": 0.03, "log": True}}
    search = {"when": {"method": "baseline"}, "space": space, "trials": 10, "random_starts": 3, "prune_after": 0.2}
    train = TINY["train"] | {"steps": 60, "validate_every": 15}
    path = write_experiment(tmp_path, train=train, search={"s": search})
    result = command("run", path, "--out", tmp_path / "out")
    assert result.returncode == command("trial", path, "--out", tmp_path / "alone").returncode == 0, result.stderr
    [found] = points(tmp_path / "out")
    pruned = [point for point in found if point["pruned"]]
    assert [found] == points(tmp_path / "alone")
    assert f"{len(pruned)} pruned" in result.stdout
    for point in pruned:
        folder = tmp_path / "out" / "trials" / point["run_key"]
        assert (point["score"], list(folder.glob("*.safetensors"))) == (None, [])
    assert [status for *_, status in mlflow_runs(tmp_path / "out" / "mlflow.db")].count("KILLED") == len(pruned)
    assert subprocess.run([*SGG, "run", path, "--out", tmp_path / "out"], capture_output=True).stderr == b""
