import shutil
import subprocess
import sys
import time

import pytest

from sgg.data.source import Source
from sgg.errors import InputError
from sgg.io import files
from sgg.methods import bayes
from sgg.training.run import run_trial
from sgg.trial.keys import Trial
from sgg.trial.outputs import MetricLog
from tests.helpers import edit_json, tiny_config


def trial(**changes):
    return Trial.of(tiny_config(**changes))


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"eicr__lambda_max": 0.6}),
        ({}, {"camodule__alpha": 0.1}),
        ({}, {"train__log_every": 1}),
        ({}, {"vision__image_size": 64, "evaluation__batch_size": 1}),
        ({"features": "cached", "vision__backbone": "resnet18"}, {"vision__hf_detector": "any/detector"}),
        ({}, {"train__milestones": [3]}),
        ({}, {"train__select_by": "F@100"}),
        ({"backbone": "motifs"}, {"model__object_layers": 3}),
        ({"objective": "eicr", "eicr__T": 0.25}, {"eicr__T": 3}),
        ({"logit_module": "camodule", "camodule__rules": False}, {"camodule__beta": 0.9}),
    ],
    ids=str,
)
def test_what_cannot_move_the_weights_is_not_in_the_key(base, change):
    assert trial(**base).key == trial(**base | change).key


def test_every_setting_that_is_used_is_in_the_key():
    base = {"logit_module": "camodule", "objective": "eicr", "train__schedule": "multistep", "train__milestones": [3]}
    config = tiny_config(mode="sgdet", features="live", vision__backbone="resnet18", validation_images=5, **base)
    ignored = {
        "data",
        "word_vectors",
        "vision.detector",
        "vision.detections",
        "vision.detection_gaps",
        "train.log_every",
    }  # files count by content
    elsewhere = (
        "evaluation.",
        "decision",
        "additive.",
        "bayes.",
        "reweighting.",
        "teacher",
    )
    settings = {
        key for key in config.dotted_keys() if not key.startswith(elsewhere) and "_options" not in key
    }  # the next test has those
    assert set(config.training_settings()) == settings - ignored - {"code"}


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [
        ({"objective": "reweighting"}, "reweighting__beta", 0.9),
        ({"objective": "eicr"}, "eicr__environments", ["normal"]),
        ({"objective": "eicr"}, "eicr__curriculum", "normal"),
        ({"decision": "additive"}, "additive__tau", 0.5),
        *(({"decision": "bayes"}, f"bayes__{name}", 0.123) for name in bayes.Config.model_fields),
    ],
)
def test_a_methods_setting_changes_the_key_of_its_trial_and_no_other(method, setting, value):
    assert trial(**method, **{setting: value}).key != trial(**method).key
    assert trial(**{setting: value}).key == trial().key


def test_data_counts_by_content_and_not_by_path(tmp_path):
    shutil.copytree(Source.parse("toy:60").root, tmp_path / "copy")
    data = f"coco:{tmp_path / 'copy'}"
    planned = trial(data=data)
    assert planned.key == trial().key
    edit_json(tmp_path / "copy" / "train" / "_annotations.coco.json", lambda file: file["rel_annotations"].pop())
    edited = trial(data=data)
    with (tmp_path / "copy" / "word_vectors.txt").open("a") as file:
        file.write("\n")
    assert len({planned.run_key, edited.run_key, trial(data=data).run_key}) == 3
    with pytest.raises(InputError, match="data changed"):
        run_trial(planned, tmp_path)


def test_a_fingerprint_is_remembered_until_its_file_changes(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.write_text("one")
    later = time.time() + 60
    monkeypatch.setattr(files.time, "time", lambda: later)
    first = files.fingerprint(path)
    with monkeypatch.context() as patch:
        patch.delattr(files.hashlib, "file_digest")
        assert files.fingerprint(path) == first
    path.write_text("another")
    assert files.fingerprint(path) != first


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    files.write_record(tmp_path / "record.json", {"value": 1})
    with pytest.raises(ValueError, match="JSON"):
        files.write_record(tmp_path / "record.json", {"value": float("nan")})
    assert files.read_record(tmp_path / "record.json") == {"value": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["record.json"]


def test_a_file_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "record.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format version 99"):
        files.read_record(tmp_path / "record.json")


def test_a_half_written_log_line_is_ignored(tmp_path):
    log = MetricLog(tmp_path / "metrics.jsonl")
    log.append({"step": 1})
    with log.path.open("a") as file:
        file.write('{"format": 1, "st')
    assert log.read() == [{"step": 1}]


def test_planning_and_scoring_import_no_heavy_library():
    light = "orchestrator.cli, orchestrator.driver, orchestrator.cli.plan_preview, sgg.metrics.prediction_file"
    script = f"import sys, {light}; print([m for m in ('torch', 'ray', 'mlflow', 'optuna') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
