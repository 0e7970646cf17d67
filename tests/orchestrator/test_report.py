import base64
import csv
import re
import shutil
import subprocess
from statistics import mean, stdev
from xml.etree import ElementTree

import pytest

from sgg.data.scenes import BACKGROUND
from tests.commands import run_here, sgg, sgg_json
from tests.conftest import lacking
from tests.helpers import ROOT, edit_json, eicr_search, scene, write_coco, write_detector, write_experiment

HOSTILE = r"=1+1<script>$\input{x}$ 5%_a|b&é"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    methods = {"slow": {"train.lr": 0.001}, "slow-eicr": {"train.lr": 0.001, "objective": "eicr"}}
    methods |= {"broken": {"train.lr": 1e30}}
    matrix = {"backbone": "motifs", "method": ["baseline", "eicr", "bayes", *methods], "seed": [0, 1]}
    exclude = [{"method": "slow", "seed": 1}]
    sweeps = {"gamma": {"method": "bayes", "setting": "bayes.gamma", "values": [0.1, 0.9]}}
    entries = {"methods": methods, "exclude": exclude, "sweeps": sweeps, "search": {"eicr": eicr_search()}}
    path = write_experiment(folder, datasets="toy:200", matrix=matrix, **entries)
    return folder / "out", run_here(path, folder / "out")


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out"), finished[1]


def table(out, name, *options):
    assert sgg("report", out, *options).exit_code == 0
    with (out / "report" / "tiny" / "csv" / f"dataset1-{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["Method"]: row for row in csv.DictReader(file)}


def test_tables_hold_means_deviations_averages_and_what_is_lacking(copied):
    out, rows = copied
    next(out.glob(f"trials/*/{rows['bayes', 1]['key']}/result.json")).unlink()
    found = table(out, "mR")
    averages = [mean(rows["eicr", seed]["test"][f"mR@{k}"] for k in (20, 50, 100)) for seed in (0, 1)]
    assert float(found["eicr"]["PredCls mR AVG20-100"]) == pytest.approx(mean(averages))
    assert float(found["eicr"]["PredCls mR AVG20-100 sd"]) == pytest.approx(stdev(averages))
    assert [found[name]["PredCls mR@50 remark"] for name in ("broken", "bayes", "eicr")] == [
        "failed",
        "1 of 2 seeds",
        "",
    ]
    assert not any("published" in method for method in found)


def test_a_gain_is_only_against_the_baseline_of_its_recipe(finished):
    out, rows = finished
    found = table(out, "gains100")
    against = {method: (row["Against"], row["Seeds"]) for method, row in found.items() if "=" not in method}
    assert against == {
        "eicr": ("baseline", "2"),
        "slow-eicr": ("slow", "single seed"),
        "bayes": ("bayes (plain rule)", "2"),
    }
    expected = mean(rows["eicr", seed]["test"]["F@100"] - rows["baseline", seed]["test"]["F@100"] for seed in (0, 1))
    value, low, high = (float(found["eicr"][f"F@100{part}"]) for part in ("", " low", " high"))
    assert value == pytest.approx(expected, abs=1e-4) and low < value < high
    assert table(out, "gains100", "--against", "bayes")["bayes gamma=0.9"]["Against"] == "bayes"
    assert sgg("report", out, "--against", "bayse").exit_code == 2


def test_the_page_is_self_contained_and_has_every_plot(finished):
    out, _ = finished
    assert "report.html" in sgg("report", out).stdout
    page = (out / "report" / "tiny" / "report.html").read_text()
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    plots = sorted(path.stem for path in out.glob("report/tiny/plots/*"))
    assert plots == ["frontier1", "predicates1", "search1", "sweep1", "training1"] and page.count("<img") == 5
    assert "Cross-validated" in page and "broken seed 0 failed" in page and "Synthetic data" in page


def test_published_numbers_stand_beside_full_datasets_with_their_footnotes(copied):
    out, _ = copied
    for path in out.glob("trials/*/config.json"):
        edit_json(path, lambda record: record["config"].update(data="vg150:/data"))
    for path in out.glob("trials/*/*/result.json"):
        edit_json(path, lambda result: result.update(caveat=None))
    assert not any("published" in method for method in table(out, "mR"))
    for path in out.glob("trials/*/*/result.json"):
        edit_json(path, lambda result: result["images"].update(train=57_723, test=26_446))
    [ours, theirs] = (row for method, row in table(out, "mR").items() if "published" in method)
    assert (ours["PredCls mR@100"], theirs["PredCls mR@100"], theirs["PredCls mR@20"]) == ("16.8", "37.0", "")
    notes = dict(re.findall(r"\((\w)\) ([^(]+)", theirs["notes"]))
    ours, theirs = (" ".join(notes[mark] for mark in re.findall(r"\b\w\b", row["Method"])) for row in (ours, theirs))
    assert "Second-hand" in theirs and "NMS" in theirs and "features 'none'" in ours and "Second-hand" not in ours
    assert "departs from the paper's settings in model.hidden" in theirs
    assert "field's list" in next(iter(table(out, "zR").values()))["notes"]


def test_names_stay_text_and_the_latex_compiles(tmp_path):
    splits = {split: [scene(f"{split}{n}.jpg", n) for n in range(9)] for split in ("train", "test")}
    data = write_coco(tmp_path / "data", splits, predicates=[BACKGROUND, HOSTILE, "under"])
    matrix = {"backbone": "motifs", "method": ["baseline", HOSTILE, "[1]*"]}
    methods = {HOSTILE: {"objective": "eicr"}, "[1]*": {"decision": "bayes"}}
    run_here(write_experiment(tmp_path, datasets={HOSTILE: data}, matrix=matrix, methods=methods), tmp_path)
    found, folder = table(tmp_path, "summary"), tmp_path / "report" / "tiny"
    assert found[f"'{HOSTILE}"]["notes"].startswith("'=")
    page = (folder / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert r"\<script\>" in (folder / "tables.md").read_text() and r"a\|b" in (folder / "tables.md").read_text()
    frontier = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', page)[1]))
    assert HOSTILE in map(str.strip, frontier.itertext())
    if not shutil.which("pdflatex"):
        lacking("pdflatex")
    built = subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd=folder, capture_output=True, input=b"")
    assert built.returncode == 0, built.stdout.decode(errors="replace")


def test_a_decision_rule_has_its_own_weights_under_the_plain_rule_beside_it(finished):
    out, rows = finished
    assert rows["bayes (plain rule)", 0]["run_key"] == rows["bayes", 0]["run_key"] != rows["baseline", 0]["run_key"]
    plain = sgg_json("evaluate", rows["bayes", 0]["model"], "toy:200", "--set", "decision=plain")
    assert rows["bayes (plain rule)", 0]["test"] == plain
    assert [method for method in table(out, "zR") if "plain" in method] == ["bayes (plain rule)"]
    assert "bayes (plain rule)" in sgg("report", out).stdout.partition("gains")[0]


def test_every_method_chooses_its_checkpoint_by_one_rule(finished, tmp_path):
    assert {row["selected_by"] for row in finished[1].values() if row["status"] == "done"} == {"F@100"}
    matrix, methods = {"backbone": "motifs", "method": ["baseline", "eicr"]}, {"baseline": {"train.select_by": "R@100"}}
    run_here(write_experiment(tmp_path, matrix=matrix, methods=methods), tmp_path)
    assert table(tmp_path, "gains100")["eicr"]["Against"] == "none"
    assert "not on equal terms" in table(tmp_path, "summary")["eicr"]["notes"]
    for path in [ROOT / "experiments" / "table1.yaml", *ROOT.glob("experiments/ablations/*.yaml")]:
        assert {trial["settings"]["train.select_by"] for trial in sgg_json("plan", path)["trials"]} == {"last"}


def test_a_moved_project_keeps_its_gains(tmp_path):
    (here := tmp_path / "here").mkdir()
    (here / "list.json").write_text("[[1, 1, 1]]")
    run_here(write_experiment(here, evaluation={"zero_shot": "list.json"}), here / "out")
    there = here.rename(tmp_path / "there")
    run_here(there / "tiny.yaml", there / "out", "matrix.method=[baseline, eicr]")
    assert table(there / "out", "gains100")["eicr"]["Against"] == "baseline"


def test_every_difference_from_the_published_protocol_is_named(tmp_path):
    vision = {"detector": str(write_detector(tmp_path / "detector.pth", 16)), "image_size": 64, "max_detections": 8}
    matrix, methods = {"backbone": "motifs", "mode": "sgdet", "method": "camodule-cosine"}, {"camodule.beta": 0.6}
    methods = {"camodule-cosine": methods | {"logit_module": "camodule", "camodule.alpha": 1}}
    entries = {"matrix": matrix, "methods": methods, "vision": vision, "features": "live", "datasets": "toy:20"}
    run_here(write_experiment(tmp_path, **entries), tmp_path, "train.select_by=last")
    for path in tmp_path.glob("trials/*/config.json"):
        edit_json(path, lambda record: record["config"].update(data="vg150:/data"))
    for path in tmp_path.glob("trials/*/*/result.json"):
        edit_json(path, lambda result: result.update(caveat=None, images={"train": 57_723, "test": 26_446}))
    notes = next(iter(table(tmp_path, "mR").values()))["notes"]
    named = ["vision.image_size", "vision.max_detections", "vision.flip", "camodule.beta", "word_vectors.txt, at 16"]
    assert [each for each in (*named, "train.steps", "train.schedule") if each not in notes] == []
    assert "camodule.alpha" not in notes and "validates best" not in notes
