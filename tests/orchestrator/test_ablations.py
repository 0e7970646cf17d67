import json
import shutil
from pathlib import Path

import pytest

from sgg.models.relation_model import RelationModel
from sgg.utils.dotted_keys import flatten
from tests.commands import run_here, sgg, sgg_json
from tests.helpers import ROOT, TINY, write_experiment

ABLATIONS = sorted((ROOT / "experiments" / "ablations").glob("*.yaml"))
SMALL = ["datasets=toy:60", "features=none", "word_vectors=null", "recipe=adamw", "matrix.backbone=transformer"]
SMALL += [f"{key}={value}" for key, value in flatten(TINY).items()]


@pytest.fixture(scope="module")
def ablated(tmp_path_factory):
    out = tmp_path_factory.mktemp("ablations")
    return out, {path.stem: run_here(path, out, *SMALL) for path in ABLATIONS}


def test_every_ablation_runs_small_and_shared_runs_train_once(ablated):
    out, experiments = ablated
    rows = [row for each in experiments.values() for row in each.values()]
    assert len(experiments) == 10 and {row["status"] for row in rows} == {"done"}
    starts = [json.loads(path.read_text())["starts"] for path in out.glob("trials/*/environment.json")]
    assert {len(each) for each in starts} == {1} and len(starts) == len({row["run_key"] for row in rows}) < len(
        rows
    ) - 25
    assert len({row["run_key"] for row in rows if row["method"] in ("baseline", "additive", "baseline-nms")}) == 2


def test_every_switch_that_trains_gives_other_losses(ablated):
    _, experiments = ablated
    names = ("eicr-environments", "eicr-curriculum", "eicr-sweeps", "eicr-rebalancing")
    methods = {method: row for name in names for (method, _), row in experiments[name].items()}
    assert methods.pop("eicr lambda_max=0.9")["key"] == methods.pop("eicr T=0.25")["key"] == methods["eicr"]["key"]
    methods |= {method: experiments["camodule-pairs"][method, 0] for method in ("camodule-no-rules", "camodule-cosine")}
    methods["camodule"] = experiments["camodule-pairs"]["camodule", 0]
    logs = [(Path(row["model"]) / "metrics.jsonl").read_text().splitlines() for row in methods.values()]
    assert len({json.loads(log[-1])["metrics"]["train/loss"] for log in logs}) == len(methods) == 23


def test_beta_decides_how_many_pairs_are_inferred_and_times_are_recorded(ablated):
    _, experiments = ablated
    sweep = [
        row["test"]["inferred_pairs"] for (name, _), row in experiments["camodule-sweeps"].items() if "beta" in name
    ]
    assert sweep == sorted(sweep, reverse=True) and sweep[0] > sweep[-1] == 0
    assert experiments["camodule-pairs"]["camodule-no-rules", 0]["test"]["inferred_pairs"] == 0
    timed = experiments["camodule-time"].values()
    assert all(row["train_seconds_per_image"] > 0 and row["test_seconds_per_image"] > 0 for row in timed)


def test_every_rule_gives_other_scores_from_the_same_weights(ablated):
    _, experiments = ablated
    rows = [experiments["camodule-adjustment"][name, 0] for name in ("baseline", "additive", "multiplicative")]
    assert len({row["run_key"] for row in rows}) == 1 and len({str(row["test"]) for row in rows}) == 3
    rows = [experiments["bayes"][name, 0] for name in ("baseline", "bayes", "bayes-no-counts", "bayes gamma=0.0")]
    assert len({row["run_key"] for row in rows}) == 1 and len({str(row["test"]) for row in rows}) == 4
    assert [row["relation_nms"] for row in experiments["eicr-evaluation"].values()] == [False, False, True, True]


def test_a_rule_is_searched_from_stored_logits_and_its_model_stands_alone(tmp_path, monkeypatch):
    passes, encode = [], RelationModel.encode
    monkeypatch.setattr(
        RelationModel, "encode", lambda model, batch: passes.append(model.training) or encode(model, batch)
    )
    search = {"when": {"method": "bayes"}, "trials": 5, "space": {"bayes.gamma": {"low": 0, "high": 1}}}
    matrix = {"backbone": "transformer", "method": ["bayes", "baseline"]}
    path = write_experiment(tmp_path, matrix=matrix, search={"rule": search})
    rows = run_here(path, tmp_path / "out", "model.frequency_bias=none")
    # A split is one batch. Training validates three times, the five points need two passes, and two trials two each.
    assert passes.count(False) == 3 + 2 + 2 * 2
    [run], [record] = tmp_path.glob("out/trials/*"), tmp_path.glob("out/searches/*")
    assert not (run / "validation-logits").exists()
    assert max(point["score"] for point in json.loads(record.read_text())["points"]) == rows["bayes", 0]["val"]["F@100"]

    assert sgg_json("evaluate", run, "toy:60") == rows["baseline", 0]["test"] != rows["bayes", 0]["test"]
    copy = shutil.copytree(rows["bayes", 0]["model"], tmp_path / "copy")
    shutil.rmtree(tmp_path / "out")
    assert sgg_json("evaluate", copy, "toy:60") == rows["bayes", 0]["test"]
    assert sgg_json("evaluate", copy, "toy:60", "--set", "decision=plain") == rows["baseline", 0]["test"]


def test_a_sweep_takes_its_methods_overrides_but_keeps_its_own_value(tmp_path):
    sweeps = {"l": {"method": "eicr", "setting": "eicr.lambda_max", "values": [0.6, 0.7]}}
    overrides = [{"when": {"method": "eicr"}, "set": {"eicr.lambda_max": 0.8, "train.lr": 0.5}}]
    path = write_experiment(tmp_path, sweeps=sweeps, overrides=overrides)
    _, *trials = sgg_json("plan", path)["trials"]
    found = [(each["method"], each["settings"]["eicr.lambda_max"], each["settings"]["train.lr"]) for each in trials]
    assert found == [("eicr l=0.6", 0.6, 0.5), ("eicr l=0.7", 0.7, 0.5)]
    for change, message in {
        "eicr.lambda_max=0.9": "would flatten sweeps.l",
        "sweeps.l.method=camodule": "does not use eicr.lambda_max",
        "sweeps.l.values=[2]": "sweeps.l: eicr.lambda_max",
        "sweeps.l.setting=eicr.lamda": "Did you mean 'eicr.lambda_max'",
    }.items():
        refusal = sgg("plan", path, "--set", change)
        assert refusal.exit_code == 2 and message in refusal.stderr
