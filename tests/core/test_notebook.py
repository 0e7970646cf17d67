"""Classes that a notebook defines."""

import linecache
from importlib import import_module
from itertools import count

import pytest

import sgg
from sgg.io.files import read_record
from sgg.trial.outputs import MetricLog
from tests.helpers import TINY, example

CONSTANT = """
class Constant(Base):
    def forward(self, logits, targets, draws, step):
        return {"term": 0 * F.relu(logits).sum() + doubled(VALUE)}
"""
_cells = count()


@pytest.fixture
def notebook():
    """Runs cells as IPython does: in one namespace, with their text known only to linecache."""
    names = {"__name__": "__main__"}

    def run(text):
        cell = f"<cell {next(_cells)}>"
        linecache.cache[cell] = len(text), None, text.splitlines(keepends=True), cell
        exec(compile(text, cell, "exec"), names)
        return names

    run("import sgg, torch\nimport torch.nn.functional as F\nfrom operator import mul")
    run("logits = torch.ones(3)\nVALUE = 2")
    run("def doubled(x):\n    return mul(2, x)")
    run("class Base(sgg.Objective):\n    def curves(self, step): return {'one': 1}")
    return run


def logged(kind, out):
    result = sgg.train("toy:40", out, settings=TINY | {"objective": kind})
    return result.model.name, MetricLog(result.model / "metrics.jsonl").read()[0]["metrics"]


def test_all_that_a_class_uses_counts_in_its_key_and_nothing_else_does(notebook, tmp_path):
    key, metrics = logged(notebook(CONSTANT)["Constant"], tmp_path)
    assert (metrics["train/term"], metrics["train/one"]) == (4, 1)
    assert logged(notebook("unused = 5\nlogits = None" + CONSTANT)["Constant"], tmp_path)[0] == key
    assert logged(notebook("VALUE = 3")["Constant"], tmp_path)[1]["train/term"] == 6
    assert logged(notebook("def doubled(x): return 10 * x")["Constant"], tmp_path)[1]["train/term"] == 30


def test_a_model_from_a_notebook_opens_without_it(notebook, tmp_path, monkeypatch):
    parts = notebook(example("extending.md", "python"))
    settings = TINY | {"objective": parts["Focal"], "objective_options.gamma": 1.0, "decision": parts["FavourRare"]}
    result = sgg.train("toy:40", tmp_path, backbone=parts["NoContext"], settings=settings)
    assert read_record(result.model / "config.json")["used"]["backbone"] == "notebook_NoContext:NoContext"
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "another machine"))
    assert sgg.Model(result.model, trust_code=True).evaluate().scores == result.test


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("VALUE = torch.ones(1)" + CONSTANT, "uses the variable 'VALUE'"),
        ("class Constant(Base): pass", "cannot be found"),
    ],
)
def test_what_cannot_be_stored_is_refused(notebook, tmp_path, cell, message):
    with pytest.raises(sgg.InputError, match=message):
        logged(notebook(cell)["Constant"], tmp_path)


def test_an_attribute_that_a_later_cell_changes_counts(notebook, tmp_path):
    cell = CONSTANT.replace("doubled(VALUE)", "self.value")
    cell += "    value = 1.0\n    @property\n    def other(self): return 1"
    assert logged(notebook(cell)["Constant"], tmp_path)[1]["train/term"] == 1
    assert logged(notebook("Constant.value = 5.0")["Constant"], tmp_path)[1]["train/term"] == 5
    with pytest.raises(sgg.InputError, match=r"Constant\.curves"):
        logged(notebook("Constant.curves = doubled")["Constant"], tmp_path)


def test_an_imported_class_is_not_taken_from_a_namesake_in_the_working_directory(tmp_path, monkeypatch):
    for folder, value in ((tmp_path, 1), (tmp_path / "library", 2)):
        folder.mkdir(exist_ok=True)
        source = CONSTANT.replace("Base", "sgg.Objective").replace("F.relu", "").replace("doubled(VALUE)", str(value))
        (folder / "namesake.py").write_text("import sgg" + source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "library")
    assert logged(import_module("namesake").Constant, tmp_path / "out")[1]["train/term"] == 2
