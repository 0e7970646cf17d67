import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from sgg import Model
from sgg.training.run import run_trial
from sgg.trial.keys import Trial
from sgg.trial.outputs import MetricLog
from tests.commands import run_here, sgg, sgg_json
from tests.core.test_prediction import first_test_image
from tests.helpers import ROOT, TINY, example, examples, write_experiment

SCALED = """
import sgg
from my_helper import FACTOR
from torch.nn.functional import cross_entropy

class Scaled(sgg.Objective):
    def forward(self, logits, targets, draws, step):
        return {"term": 0 * cross_entropy(logits, targets) + FACTOR}
"""
RAW = "import sgg\nclass Raw(sgg.Rule):\n    def forward(self, logits, classes): return logits\n"


def own(folder, source=None, backbone="transformer", **method):
    (folder / "my_parts.py").write_text(source or example("extending.md", "python"))
    return write_experiment(
        folder, matrix={"backbone": backbone, "method": ["baseline", "own"]}, methods={"own": method}
    )


def test_an_edit_changes_the_key_and_each_trial_runs_the_text_that_it_was_planned_with(tmp_path):
    path, trials = own(tmp_path, SCALED, objective="my_parts:Scaled"), []
    for factor in (3, 4, 3):
        (tmp_path / "my_helper.py").write_text(f"FACTOR = {factor}\n")
        trials.append([Trial.of(each.template.config) for each in Plan(load_spec(path)).trials])
    baselines, owns = ([trial.key for trial in each] for each in zip(*trials, strict=True))
    assert len(set(baselines)) == 1 and owns[0] == owns[2] != owns[1]
    for (_, trial), factor in zip(trials, (3, 4), strict=False):
        run_trial(trial, tmp_path / "out")
        assert f'"train/term": {factor}.0' in (tmp_path / "out/trials" / trial.run_key / "metrics.jsonl").read_text()


def test_options_can_be_searched_and_a_gain_is_against_the_baseline(tmp_path):
    path = own(tmp_path, decision="my_parts:FavourRare", decision_options={"power": 0.5})
    search = "search.s={when: {method: own}, trials: 3, space: {decision_options.power: {low: 0, high: 1}}}"
    rows = run_here(path, tmp_path / "out", search)
    assert rows["own", 0]["run_key"] == rows["baseline", 0]["run_key"] and rows["own", 0]["searched"]
    assert "own     baseline" in sgg("report", tmp_path / "out").stdout


def test_a_models_code_runs_elsewhere_only_when_trusted(tmp_path, monkeypatch):
    rows = run_here(own(tmp_path, backbone="my_parts:NoContext", objective="my_parts:Focal"), tmp_path / "out")
    model = shutil.copytree(rows["own", 0]["model"], tmp_path / "model")
    (tmp_path / "my_parts.py").unlink()
    assert sgg_json("evaluate", model, "toy:60") == rows["own", 0]["test"]
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "another machine"))
    refusal = sgg("evaluate", model, "toy:60")
    assert refusal.exit_code == 2 and "--trust-code" in refusal.stderr
    assert sgg_json("evaluate", model, "toy:60", "--trust-code") == rows["own", 0]["test"]


@pytest.mark.parametrize(
    ("source", "method", "message"),
    [
        (None, {"objective": "my_part:Focal"}, "There is no my_part.py"),
        (None, {"objective": "my_parts.py:Focal"}, "module:Class"),
        (None, {"objective": "my_parts:Fokal"}, "Did you mean 'Focal'"),
        (None, {"objective": "my_parts:FavourRare"}, "subclass"),
        (None, {"objective": "my_parts:Focal", "objective_options.gama": 1}, "'gama'"),
        (None, {"objective": "eicr", "objective_options.gamma": 1}, "has no effect"),
        (None, {"objective": "os:system"}, "Python keeps the name"),
        (RAW, {"decision": "my_parts:Raw"}, "from 0 to its ceiling"),
        (RAW.replace("return logits", "return logits @ classes"), {"decision": "my_parts:Raw"}, "my_parts.py, line 3"),
        ("def (", {"objective": "my_parts:Focal"}, "my_parts.py, line 1"),
        ("\nimport nowhere", {"objective": "my_parts:Focal"}, "my_parts.py, line 2: ModuleNotFoundError"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_any_training(tmp_path, source, method, message):
    result = sgg("run", own(tmp_path, source, **method), "--out", tmp_path / "out")
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert not ((tmp_path / "out").exists()), result.stderr


def test_the_whole_model_of_the_manual_trains_in_every_mode(tmp_path):
    (tmp_path / "my_model.py").write_text(examples("extending.md", "python")[1])
    (tmp_path / "model.yaml").write_text(examples("extending.md", "yaml")[1])
    small = [f"{key}={json.dumps(TINY[key])}" for key in ("model", "train")]
    run_here(tmp_path / "model.yaml", tmp_path / "out", *small, "datasets=toy:60", "vision.image_size=96")
    rows = sgg_json("report", tmp_path / "out")
    assert [row["status"] for row in rows] == ["done"] * 6, [row["error"] for row in rows]
    for row in (row for row in rows if row["method"] == "prototypes"):
        first, *_, last = (entry["metrics"] for entry in MetricLog(Path(row["model"], "metrics.jsonl")).read())
        assert 0 < last["train/spread"] < first["train/spread"]
        assert last["train/cross_entropy"] < first["train/cross_entropy"]
        assert ("train/objects" in last) == (row["mode"] != "predcls")
        assert sgg_json("evaluate", row["model"], "toy:60") == row["test"]
        assert Model(row["model"]).predict(*first_test_image("toy:60"))["relations"]
    assert "prototypes  baseline" in sgg("report", tmp_path / "out").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sgg.PairOutput(10 * normalize(embedded) @ prototypes.T, extras=prototypes)", "embedded", "sgg.PairOutput"),
        ('{"spread":', '{"logits":', "'logits', a name that is taken"),
        ('{"spread":', '{"cross_entropy":', "'cross_entropy', a name that is taken"),
    ],
)
def test_a_head_that_breaks_its_contract_fails_with_the_cause(tmp_path, old, new, message):
    path = own(tmp_path, examples("extending.md", "python")[1].replace(old, new), head="my_parts:Prototypes")
    assert message in run_here(path, tmp_path / "out")["own", 0]["error"]


CENTRED = """
import sgg, torch

class Centred(sgg.Head):
    def __init__(self, counts, hidden, pair_width):
        super().__init__(len(counts.predicates))
        self.classify, self.steps = torch.nn.Linear(pair_width, self.num_logits), 0
        self.register_buffer("mean", torch.zeros(pair_width))

    def forward(self, contexts, pairs, features):
        if self.training:
            self.mean.lerp_(features.detach().mean(0), 0.5)
        return sgg.PairOutput(self.classify(features - self.mean) + 0 * contexts.sum())

    def losses(self, output, targets):
        self.steps += 1
        terms = [("small", torch.tensor(1.0)), ("large", torch.tensor(100.0)), ("empty", torch.zeros(0))]
        return dict(terms[:: (-1) ** self.steps] + [("odd", torch.tensor(8.0))] * (self.steps % 2))
"""


def test_a_heads_losses_are_logged_by_name_and_its_running_mean_is_kept(tmp_path):
    row = run_here(own(tmp_path, CENTRED, head="my_parts:Centred"), tmp_path / "out")["own", 0]
    log = [entry["metrics"] for entry in MetricLog(Path(row["model"], "metrics.jsonl")).read()]
    assert [log[0][f"train/{name}"] for name in ("small", "large", "empty", "odd")] == [1, 100, 0, 4]
    assert row["val"]["F@100"] == max(metrics.get("val/F@100", 0) for metrics in log)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("if self.training", "if True", "changes head.mean while it is evaluated"),
        ("torch.zeros(pair_width))", "torch.zeros(pair_width), persistent=False)", "once it is saved and loaded"),
        ("features - self.mean", "features - features.mean(0)", "depend on the other pairs"),
        ("torch.tensor(1.0)", "1.0", "'small' must be a tensor"),
    ],
)
def test_a_head_whose_scores_would_be_wrong_fails_with_the_cause(tmp_path, old, new, message):
    path = own(tmp_path, CENTRED.replace(old, new), head="my_parts:Centred")
    assert message in run_here(path, tmp_path / "out")["own", 0]["error"]


def test_a_backbone_may_not_replace_the_labels_that_predcls_gives(tmp_path):
    source = example("extending.md", "python").replace(".relu(), batch.labels)", ".relu(), batch.labels, visual)")
    rows = run_here(own(tmp_path, source, backbone="my_parts:NoContext"), tmp_path / "out")
    assert "object_logits where batch.labels is None" in rows["own", 0]["error"]


def test_a_rule_is_not_in_training_mode(tmp_path):
    source = "import sgg\nclass Same(sgg.Rule):\n"
    source += "    def forward(self, logits, classes): return (-logits if self.training else logits).softmax(1)\n"
    rows = run_here(own(tmp_path, source, decision="my_parts:Same"), tmp_path / "out")
    assert rows["own", 0]["test"] == rows["baseline", 0]["test"]


def test_an_objective_can_declare_its_curriculum(tmp_path):
    path = own(tmp_path, objective="my_parts:Focal", objective_options={"curriculum_end": 50})
    assert [trial.template.config.curriculum_end for trial in Plan(load_spec(path)).trials] == [0, 50]


PROTOTYPES = """
from sgg.methods.part import BuiltInPart

class Config(BuiltInPart):
    slot = "head"

    def build_head(self, counts, hidden, pair_width):
        from sgg.methods.prototypes.head import Prototypes
        return Prototypes(counts, hidden, pair_width)
"""


def test_a_built_in_method_is_one_new_folder(tmp_path):
    package = shutil.copytree(ROOT / "sgg", tmp_path / "sgg")
    shutil.copytree(package / "methods/additive", package / "methods/shifted")
    (package / "methods/prototypes").mkdir()
    (package / "methods/prototypes/__init__.py").write_text(PROTOTYPES)
    (package / "methods/prototypes/head.py").write_text(examples("extending.md", "python")[1])
    script = "import sgg, sys, json; settings = json.loads(sys.argv[1])\n"
    script += "for name in ('additive', 'shifted'):\n"
    script += "    print(sgg.train('toy:40', 'out', method=name, settings=settings | {f'{name}.tau': 3}).test)"
    script += "\nmodel = sgg.train('toy:40', 'out', method='prototypes', settings=settings).model\n"
    script += "print((model / 'metrics.jsonl').read_text())"
    printed = subprocess.check_output([sys.executable, "-c", script, json.dumps(TINY)], cwd=tmp_path, text=True)
    additive, shifted, log, *_ = printed.splitlines()
    assert additive == shifted
    assert "train/spread" in log
