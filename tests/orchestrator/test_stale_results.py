"""That a key, a name and a stored model each go on meaning what they seem to."""

import json
import os
import shutil
import sys
import tarfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch

import sgg as api
from orchestrator import driver
from sgg.data.source import Source
from tests.commands import run_here, sgg, sgg_json
from tests.core.test_prediction import first_test_image
from tests.helpers import GOLDEN, TINY, write_experiment
from tests.orchestrator.test_input import SEEING
from tests.processes.support import command

CONSTANT = """
from pathlib import Path
import sgg
{header}

class Constant(sgg.Objective):
    def __init__(self, counts, file=None):
        super().__init__()
        self.value = float({value})

    def forward(self, logits, targets, draws, step):
        return {{"term": 0 * logits.sum() + self.value}}
"""


@pytest.fixture(autouse=True)
def without_ray_or_mlflow(monkeypatch):
    monkeypatch.setattr(driver, "WriterProcess", Mock())
    monkeypatch.setattr(driver, "connect", lambda *_, **__: nullcontext())
    monkeypatch.setitem(
        sys.modules,
        "orchestrator.cluster.executor",
        Mock(RayExecutor=lambda scheduler, _: driver.InProcessExecutor(scheduler)),
    )


def trained_value(folder, *options, **method):
    methods = {"own": {"objective": "my_parts:Constant", **method}}
    path = write_experiment(folder, matrix={"backbone": "transformer", "method": "own"}, methods=methods)
    result = sgg("run", path, "--out", folder / "out", *options)
    assert result.exit_code == 0, result.stderr
    [row] = sgg_json("report", folder / "out")
    return json.loads((Path(row["model"]) / "metrics.jsonl").read_text().splitlines()[0])["metrics"]["train/term"]


def test_an_edit_to_a_package_on_the_python_path_counts(tmp_path, monkeypatch):
    (package := tmp_path / "elsewhere" / "lab_tools").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    (package / "__init__.py").write_text("from lab_constants import VALUE")
    (tmp_path / "my_parts.py").write_text(CONSTANT.format(header="import lab_tools", value="lab_tools.VALUE"))
    for value in (3, 4):
        (package.parent / "lab_constants.py").write_text(f"VALUE = {value}")
        assert trained_value(tmp_path) == value


@pytest.mark.parametrize("named_in", ["module", "option"])
def test_a_parts_data_file_counts(tmp_path, named_in):
    header, file, options = 'DATA_FILES = ["value.txt"]', 'Path(__file__).with_name("value.txt")', {}
    if named_in == "option":
        header, file, options = "", "Path(file)", {"objective_options.file": str(tmp_path / "value.txt")}
    (tmp_path / "my_parts.py").write_text(CONSTANT.format(header=header, value=f"{file}.read_text()"))
    for value in (3, 4):
        (tmp_path / "value.txt").write_text(str(value))
        assert trained_value(tmp_path, **options) == value


@pytest.mark.parametrize("edited", ["value.txt", "elsewhere/lab_power.py"])
@pytest.mark.parametrize("slot", ["decision", "logit_module"])
def test_a_model_is_refused_once_what_its_part_reads_has_changed(tmp_path, monkeypatch, slot, edited):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_rule.py").write_text(
        "import lab_power, sgg\nDATA_FILES = ['value.txt']\n\nclass Same(sgg.Rule):\n"
        "    def __init__(self, counts):\n        super().__init__()\n"
        "    def forward(self, logits, classes):\n        return logits.softmax(1)\n"
    )
    for name in ("value.txt", "elsewhere/lab_power.py"):
        (tmp_path / name).write_text("1")
    result = api.train("toy:40", tmp_path / "out", settings=TINY | {slot: "my_rule:Same"})
    assert api.Model(result.model).evaluate().scores == result.test
    (tmp_path / edited).write_text("22")
    with pytest.raises(api.InputError, match="has changed or gone"):
        api.Model(result.model)
    assert api.Model(result.model, trust_code=True).evaluate().scores == result.test


def test_rerun_trains_again_keeps_the_earlier_run_and_holds_from_then_on(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(CONSTANT.format(header="import os", value='os.environ["VALUE"]'))
    for value, options, expected in [(3, ["--rerun"], 3), (4, [], 3), (4, ["--rerun"], 4), (5, [], 4)]:
        monkeypatch.setenv("VALUE", str(value))
        assert trained_value(tmp_path, *options) == expected
    assert len(list(tmp_path.glob("out/trials/*/weights.safetensors"))) == 2


def test_new_weights_in_a_local_backbone_count(tmp_path):
    vision = {"backbone": "local-dir:network", "image_size": 64}
    path, rows = write_experiment(tmp_path, datasets="toy:20", features="cached", vision=vision), []
    for seed in (0, 1):
        torch.manual_seed(seed)
        timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path / "network", safe_serialization=True)
        rows.append(run_here(path, tmp_path / "out")["baseline", 0])
    logs = [json.loads((Path(row["model"]) / "metrics.jsonl").read_text().splitlines()[0]) for row in rows]
    assert logs[0]["metrics"] != logs[1]["metrics"]
    assert "is not the backbone" in sgg("evaluate", rows[0]["model"], "toy:20").stderr
    moved = (tmp_path / "network").rename(tmp_path / "moved")
    assert (
        sgg_json("evaluate", rows[1]["model"], "toy:20", "--set", f"vision.backbone=local-dir:{moved}")
        == rows[1]["test"]
    )


def test_a_model_keeps_its_name(tmp_path):
    path, out = write_experiment(tmp_path, matrix={"backbone": "transformer", "seed": [0, 1]}), tmp_path / "out"

    def names_after(command, *options):
        said = sgg(command, path, "--out", out, *options).stderr
        return {link.name: link.resolve() for link in out.glob("models/tiny/*")}, said

    first, _ = names_after("run")
    name = "toy-transformer-predcls-baseline-0"
    assert names_after("run", "--set", "train.lr=1e30")[0] == first
    tried, said = names_after("trial", "--only", "seed=0", "--set", "train.steps=5")
    [own] = tried.keys() - first.keys()
    assert first.items() < tried.items() and f"The new one is {own}" in said

    other = shutil.copytree(Source.parse("toy:40").root, tmp_path / "toy")
    replaced, said = names_after("run", "--data", f"coco:{other}", "--only", "seed=0")
    [kept] = (each for each, model in replaced.items() if model == first[name])
    assert f"{name} now names the new model. The earlier one is {kept}" in said
    assert set(tried.values()) < set(replaced.values())


def test_the_api_and_a_file_resolve_settings_alike(tmp_path):
    settings = TINY | {"model": TINY["model"] | {"frequency_bias": "trained"}}
    path = write_experiment(tmp_path, matrix={"backbone": "transformer", "method": "bayes"}, **settings)
    row = run_here(path, tmp_path / "out")["bayes", 0]
    assert api.train("toy:60", tmp_path / "out", method="bayes", settings=settings).model == Path(row["model"])


def test_a_stored_model_holds_only_its_own_settings(tmp_path):
    (tmp_path / "list.json").write_text("[[1, 1, 1]]")
    methods = {"first": {"decision": "bayes", "bayes.gamma": 0.1, "evaluation.zero_shot": "list.json"}}
    matrix = {"backbone": "transformer", "method": ["first", "baseline", "usual"]}
    path = write_experiment(tmp_path, matrix=matrix, methods=methods | {"usual": {"decision": "bayes"}})
    rows = run_here(path, tmp_path / "out")
    for method in ("first", "baseline", "first (plain rule)"):
        assert sgg_json("evaluate", rows[method, 0]["model"], "toy:60") == rows[method, 0]["test"]
    assert (
        sgg_json("evaluate", rows["baseline", 0]["model"], "toy:60", "--set", "decision=bayes")
        == rows["usual", 0]["test"]
    )


def test_a_model_in_a_read_only_folder_is_scored(tmp_path, monkeypatch):
    model = api.train("toy:20", tmp_path / "out", settings=TINY | SEEING).model
    before, access = sorted(tmp_path.rglob("*")), os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and not (mode == os.W_OK and tmp_path in Path(path).parents)
    )
    assert sgg_json("evaluate", model, "toy:20", "--split", "train")["R@100"] > 0
    assert sorted(tmp_path.rglob("*")) == before


def test_stray_files_beside_the_experiments_records_are_passed_over(tmp_path):
    run_here(write_experiment(tmp_path), tmp_path)
    for name, text in {"a": "[1]", "b": '{"format": 1}', "c": "{", "d": '{"lr": 1}'}.items():
        (tmp_path / "experiments" / f"{name}.json").write_text(text)
    assert [row["status"] for row in sgg_json("status", tmp_path)] == ["done"]
    refused = sgg("run", tmp_path / "tiny.yaml", "--out", tmp_path, "--set", "name=d")
    assert refused.exit_code == 2 and (tmp_path / "experiments" / "d.json").read_text() == '{"lr": 1}'


def test_a_folder_of_release_0_2_0_opens_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(GOLDEN / "release-0.2.0.tar.xz") as archive:
        archive.extractall()
    out, (image, boxes, labels) = tmp_path / "out", first_test_image("toy:40")
    rows, text = sgg_json("report", out), sgg("report", out).stdout
    assert [row["status"] for row in rows] == ["done"] * 7
    assert "2 of 2 points scored" in text and "not on equal terms" in text
    assert [line.split()[2:5] for line in text.splitlines() if line.startswith("PredCls")] == [
        ["eicr", "baseline", "2"],
        ["bayes", "baseline", "2"],
    ]
    for row in rows:
        assert sgg_json("evaluate", row["model"], "toy:40").items() >= row["test"].items()
        assert api.Model(row["model"]).predict(image, boxes, labels)["relations"]
    assert api.Model(rows[0]["model"], {"decision": "bayes"}).config.bayes.gamma == 0.7
    # In a process of its own, since MLflow keeps the first folder's store that a process opens.
    assert command("sync", out).stdout == "MLflow is up to date with old: 11 runs.\n"

    models = {link.resolve() for link in out.glob("models/old/*")}
    assert sgg("run", out / "old.yaml", "--out", out, "--only", "seed=1", "--only", "method=baseline").exit_code == 0
    assert models < {link.resolve() for link in out.glob("models/old/*")}
