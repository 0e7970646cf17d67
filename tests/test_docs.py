import json
import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml

from orchestrator import driver
from orchestrator.cli import app
from orchestrator.planning.config import ResourceLimits
from orchestrator.planning.spec import SETTING_KEYS
from sgg.data.formats import coco
from tests.commands import run_here, sgg, sgg_json
from tests.helpers import ROOT, TINY, example, examples, write_shapes


def test_the_example_experiment_plans(tmp_path):
    (tmp_path / "example.yaml").write_text(example("experiments.md", "yaml"))
    shown = sgg_json("plan", tmp_path / "example.yaml")
    assert (len(shown["trials"]), len(shown["searches"]), shown["notices"]) == (24, 1, [])


def test_the_example_annotations_load(tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "test" / coco.FILE_NAME).write_text(example("datasets.md", "json"))
    assert sgg_json("data", "check", f"coco:{tmp_path}")["splits"]["test"] == {
        "images": 1,
        "objects": 2,
        "relations": 1,
    }


def test_every_setting_is_documented():
    page = "".join(
        (ROOT / "docs" / name).read_text() for name in ("experiments.md", "features.md", "cluster.md", "extending.md")
    )
    keys = [*SETTING_KEYS, *(f"resources.{name}" for name in ResourceLimits.model_fields)]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_cluster_examples():
    from ray.autoscaler._private.util import validate_config

    launcher, job = (yaml.safe_load((ROOT / "examples" / name).read_text()) for name in ("cluster.yaml", "rayjob.yaml"))
    validate_config(
        launcher
        | {"cluster_synced_files": [], "max_workers": 2}
        | {"available_node_types": {"node": {"node_config": {}, "resources": {}}}, "head_node_type": "node"}
    )
    assert f'=={job["spec"]["rayClusterSpec"]["rayVersion"]}"' in (ROOT / "pyproject.toml").read_text()


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(text):
    """The arguments of each line that runs sgg."""
    lines = (
        shlex.split(line, comments=True)
        for line in text.replace("\\\n", " ").splitlines()
        if re.search(r"\bsgg \w", line.partition("#")[0])
    )
    return [words[[Path(word).name for word in words].index("sgg", "=" in words[0]) + 1 :] for words in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_is_accepted_and_every_link_leads_somewhere(page):
    text = page.read_text()
    for arguments in commands("".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))):
        arguments, command = [each for each in arguments if "[@]" not in each], typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        experiment = command.make_context("sgg", arguments[: arguments.index(">")] if ">" in arguments else arguments)
        if str(given := experiment.params.get("experiment")).startswith("experiments/") and "$" not in str(given):
            changes = [f"--set={change}" for change in experiment.params["changes"] or ()]
            assert sgg("plan", ROOT / given, *changes).exit_code == 0, arguments
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
        assert linked.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings),
        ]


def test_the_first_hour_as_its_page_gives_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "run_on_ray", lambda plan, out, address: driver.run_in_process(plan, out))
    write_shapes(tmp_path / "data")
    (tmp_path / "data" / "test" / "0.jpg").rename("photo.jpg")
    Path("boxes.json").write_text(example("own-data.md", "json"))
    for arguments in commands("".join(examples("own-data.md", "sh")[:3])):
        result = sgg(*arguments, *(["--set", "train.steps=400"] if arguments[0] == "run" else []))
        assert result.exit_code == 0, result.stderr
    assert [row["test"]["R@20"] >= 90 for row in sgg_json("report", "runs/own-data")] == [True] * 3
    graphs = json.loads(Path("predictions/photo.graph.json").read_text())
    best = [[graph["relations"][0][key] for key in ("subject_class", "predicate", "object_class")] for graph in graphs]
    assert best == [["cup", "above", "box"]] * 2 and Path("predictions/photo.graph.png").exists()


def test_the_api_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "data")
    (tmp_path / "data" / "test" / "0.jpg").rename("photo.jpg")
    names = {}
    for block in examples("api.md", "python")[:2]:
        exec(block, names)
    assert names["scores"] == names["result"].test and names["scores"]["R@20"] >= 90
    assert names["graph"]["relations"][0]["predicate"] == "above" and Path("photo.graph.png").exists()
    assert names["logits"].grad.abs().sum() > 0 and names["ranked"].shape == names["logits"].shape


def test_the_example_of_own_parts(tmp_path):
    (tmp_path / "my_parts.py").write_text(example("extending.md", "python"))
    (tmp_path / "own.yaml").write_text(example("extending.md", "yaml") + yaml.safe_dump(TINY))
    run_here(tmp_path / "own.yaml", tmp_path / "out", "datasets=toy:60")
    rows = sgg_json("report", tmp_path / "out")
    assert [row["status"] for row in rows] == ["done"] * 6 and len({str(row["test"]) for row in rows}) == 6


def test_the_version_is_the_changelogs_first():
    [newest, *_] = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
    assert sgg("--version").stdout == f"sgg {newest}\n"
