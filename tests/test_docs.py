import re

import yaml

from orchestrator.spec import SETTING_KEYS
from orchestrator.structure import Limits
from sgg.data import coco
from tests.helpers import ROOT, sgg_json


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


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
    page = "".join((ROOT / "docs" / name).read_text() for name in ("experiments.md", "features.md", "cluster.md"))
    keys = [*SETTING_KEYS, *(f"resources.{name}" for name in Limits.model_fields)]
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
