"""Real trials in this process, and what the report and MLflow make of their files."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock
from urllib.request import url2pathname

import pytest
from filelock import FileLock

from orchestrator import driver
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from orchestrator.tracking.store import open_own_store
from orchestrator.tracking.writer import Writer
from sgg.io.files import read_record
from tests.commands import sgg, sgg_json
from tests.helpers import eicr_search, write_experiment


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A baseline, a searched EICR and a trial that diverges."""
    folder = tmp_path_factory.mktemp("finished")
    matrix = {"backbone": "transformer", "method": ["baseline", "eicr", "[red]wild"]}
    path = write_experiment(
        folder, matrix=matrix, methods={"[red]wild": {"train.lr": 1e30}}, search={"s": eicr_search()}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "WriterProcess", lambda *_: Mock())
        assert driver.run_in_process(Plan(load_spec(path)), folder / "out").failed
    return path


@pytest.fixture
def out(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "WriterProcess", lambda *_: Mock())
    return shutil.copytree(finished.parent / "out", tmp_path / "out")


def test_the_report(out):
    baseline, eicr, wild = sgg_json("report", out)
    assert [row["status"] for row in (baseline, eicr, wild)] == ["done", "done", "failed"]
    assert {"dataset": "toy", "backbone": "transformer", "mode": "predcls", "seed": 0}.items() <= baseline.items()
    assert (set(eicr["searched"]), wild["test"]) == ({"eicr.T", "eicr.lambda_max"}, None)
    text = sgg("report", out).stdout
    assert f"{baseline['test']['R@100']:.1f}" in text.splitlines()[2].split()
    for words in ("Synthetic", "features: none", "4 of 4 points", "[red]wild seed 0 failed: The loss term"):
        assert words in text
    assert "tiny: 2 done, 1 failed" in sgg("status", out).stdout


def test_the_plan_shows_what_is_done_and_the_disk_needed(finished, out):
    shown = sgg_json("plan", finished, "--out", out)
    assert [trial["key"] for trial in shown["trials"]] == [row["key"] for row in sgg_json("report", out)]
    assert [trial["status"] for trial in shown["trials"]] == ["done", "done", "failed"]
    assert shown["disk_bytes"] == pytest.approx(next(out.glob("trials/*/weights.*")).stat().st_size, rel=0.2)


def test_the_trial_command_exits_with_its_outcome(finished, out):
    done, failed = (sgg("trial", finished, "--out", out, "--only", f"method={m}") for m in ("eicr", "[red]wild"))
    assert (done.exit_code, failed.exit_code) == (0, 1)
    assert f"sgg ui {out}" in done.stdout
    assert "[red]wild seed 0: failed" in failed.stderr


def test_a_second_driver_is_refused(finished, out):
    with FileLock(out / ".driver.lock"):
        result = sgg("trial", finished, "--out", out, "--only", "method=baseline")
    assert result.exit_code == 2
    assert "is in use by process" in result.stderr


@pytest.mark.parametrize("command", ["report", "status", "ui"])
def test_a_folder_without_an_experiment_is_bad_input(tmp_path, command):
    assert sgg(command, tmp_path).exit_code == 2


def test_mlflow_mirrors_the_files_once(finished, out, monkeypatch):
    monkeypatch.chdir(out)  # so that it is undone: a writer works from within the folder

    def synced():
        writer = Writer(out, "tiny")
        writer.sync(active=False)
        return writer.client, writer.client.search_runs([writer.experiment])

    client, runs = synced()
    named = {run.info.run_name: run for run in runs}
    names = {run.info.run_id: run.info.run_name for run in runs}
    search = "search s on toy transformer predcls eicr seed 0"
    assert {
        name: (names.get(run.data.tags.get("mlflow.parentRunId")), run.info.status) for name, run in named.items()
    } == {
        "tiny": (None, "FAILED"),
        search: ("tiny", "FINISHED"),
        **{f"s point {number}": (search, "FINISHED") for number in range(4)},
        "toy transformer predcls baseline seed 0": ("tiny", "FINISHED"),
        "toy transformer predcls eicr seed 0": ("tiny", "FINISHED"),
        "toy transformer predcls [red]wild seed 0": ("tiny", "FAILED"),
    }
    final, row = named["toy transformer predcls eicr seed 0"], sgg_json("report", out)[1]
    assert final.data.metrics["test/mR_at_100"] == row["test"]["mR@100"]
    assert final.data.params["eicr.lambda_max"] == str(row["searched"]["eicr.lambda_max"])
    assert final.data.tags["sgg.synthetic"] == "True"
    started = read_record(out / "trials" / row["run_key"] / "environment.json")["starts"][0]["started"]
    assert (final.info.start_time, final.info.end_time) == (int(1000 * started), int(1000 * row["finished"]))
    assert "result.json" in [artifact.path for artifact in client.list_artifacts(final.info.run_id)]
    assert not any(name.startswith("test/") for name in named["s point 0"].data.metrics)

    for run in runs:  # as if a writer had died before noting what it had sent
        client.delete_tag(run.info.run_id, "sgg.version")
    client, runs = synced()
    assert len(runs) == 9
    assert [point.step for point in client.get_metric_history(final.info.run_id, "val/R_at_100")] == [4, 8, 12]
    assert len(client.get_metric_history(named[search].info.run_id, "search/best")) == 4

    sgg("trial", finished, "--out", out, "--only", "method=[red]wild", "--set", "methods.[red]wild.train.lr=0.02")
    _, runs = synced()
    superseded = [run.info.run_name for run in runs if run.data.tags["sgg.current"] == "False"]
    assert (len(runs), superseded) == (10, ["toy transformer predcls [red]wild seed 0"])

    copy = shutil.copytree(out, out.with_name("copy"))
    with closing(sqlite3.connect(copy / "mlflow.db")) as store:
        open_own_store(copy)
        locations = [uri for (uri,) in store.execute("select artifact_uri from runs")]
    assert [uri.startswith(f"{copy.as_uri()}/") and Path(url2pathname(uri[7:])).is_dir() for uri in locations] == [
        True
    ] * 10


def test_sync_sends_the_scores_when_artifacts_fail_and_drops_an_empty_twin(out, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(out)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out}/other.db")
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_text", lambda *_: 1 / 0)
        result = sgg("sync", out)
    assert result.exit_code == 2
    assert "has the scores" in result.stderr
    writer = Writer(out, "tiny")
    runs = writer.client.search_runs([writer.experiment], "metrics.`test/R_at_100` > 0")
    assert [run.info.status for run in runs] == ["FINISHED"] * 2

    identity = {name: runs[0].data.tags[name] for name in ("sgg.id", "sgg.folder_id")}
    writer.client.create_run(writer.experiment, tags=identity)
    assert sgg("sync", out).exit_code == 0
    assert len(writer.client.search_runs([writer.experiment])) == 9
    assert "result.json" in [artifact.path for artifact in writer.client.list_artifacts(runs[0].info.run_id)]
