"""The shipped experiments that read images, shrunk only through --set and $SGG_DATA."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sgg.data.scenes import Scene
from sgg.data.source import Source
from tests.commands import sgg_json
from tests.helpers import ROOT, draw_images, write_detector, write_gqa
from tests.processes.support import command

pytestmark = pytest.mark.slow

SHRUNK = [
    *("train.steps=2", "train.batch_size=2", "vision.image_size=64", "vision.max_detections=8", "resources.gpus=0"),
    *("model={hidden: 16, pair: 16, heads: 2, feed_forward: 16}", "camodule={width: 4, heads: 1, feed_forward: 4}"),
]


@pytest.fixture
def tiny_world(golden_data, real_data, tmp_path):
    """The folder that docs/table1.md describes, with tiny datasets and tiny detectors, two in the old format."""
    root = tmp_path / "data"
    for name in ("vg150", "oiv6"):
        shutil.copytree(golden_data / name, root / name, copy_function=shutil.copyfile)
        for folder in filter(os.path.isdir, [root / name, *(root / name).iterdir()]):
            folder.chmod(0o755)
    shutil.copyfile(
        real_data / "vg150-vocabulary" / "zeroshot_triplet.pytorch", root / "vg150" / "zeroshot_triplet.pytorch"
    )
    boxes = np.array([[5, 5, 40, 40], [30, 10, 80, 50], [50, 40, 85, 65]])
    scenes = [Scene(f"{n}.jpg", (100, 80), (boxes + n).tolist(), [1, 2, 3], [[0, 1, 1 + n % 2]]) for n in range(12)]
    write_gqa(root / "gqa200", scenes[:10], scenes[10:])
    (root / "glove").mkdir()
    shutil.copyfile(real_data / "glove" / "glove.6B.50d.subset.txt", root / "glove" / "glove.6B.200d.txt")
    for name, folders in {"vg150": ["VG_100K", "VG_100K_2"], "gqa200": ["images"], "oiv6": ["images"]}.items():
        dataset = Source(name, str(root / name)).load()
        write_detector(root / "detectors" / f"{name}.pth", len(dataset.classes), zipped=name == "gqa200")
        for number, split in enumerate(dataset.splits.values()):
            images = [
                Scene(each, size, [], [], []) for each, size in zip(split.names, split.sizes.astype(int), strict=True)
            ]
            draw_images(root / name / folders[number % len(folders)], images, first_seed=1000 * number)
    return root


def run(name, data, out, *changes, only=()):
    options = [part for flag, values in (("--set", changes), ("--only", only)) for v in values for part in (flag, v)]
    environment = os.environ | {"SGG_DATA": str(data)}
    result = command("run", ROOT / "experiments" / name, "--out", out, *options, env=environment)
    assert result.returncode == 0, result.stderr
    return sgg_json("report", out), result.stderr


def test_table1(tiny_world, tmp_path):
    """Every dataset meets every backbone, mode and method, and every backbone every mode, in a third of the cells."""
    axes = {
        "dataset": ("vg150", "gqa200", "oiv6"),
        "backbone": ("motifs", "vctree", "transformer"),
        "mode": ("predcls", "sgcls", "sgdet"),
    }
    places = (place for place in np.ndindex(3, 3, 3) if sum(place) % 3)
    left_out = [{axis: axes[axis][n] for axis, n in zip(axes, place, strict=True)} for place in places]
    rows, _ = run("table1.yaml", tiny_world, tmp_path / "out", *SHRUNK, f"exclude={json.dumps(left_out)}")
    assert [(row["status"], row["features"]) for row in rows] == [("done", "live")] * 36
    for row in rows:
        assert ({"wmAP_rel", "wmAP_phr", "score_wtd"} <= set(row["test"])) == (row["dataset"] == "oiv6")
        assert ("listed_zR@100" in row["test"]) == (row["dataset"] == "vg150")


def test_search_extracts_once_and_again_only_what_is_lost(tiny_world, tmp_path):
    changes, only = (*SHRUNK, "search.eicr.trials=2", "search.camodule.trials=2"), ["dataset=gqa200", "backbone=vctree"]
    out = tmp_path / "out"
    rows, progress = run("search.yaml", tiny_world, out, *changes, only=only)
    assert [(row["status"], row["features"]) for row in rows] == [("done", "cached")] * 12
    assert progress.count("extract ") == len(list(out.glob("features/*/0*.safetensors"))) == 6
    assert len({json.dumps(row["searched"]) for row in rows}) == 3  # none, and one winner for each method

    next(out.glob("features/training-*/0*.safetensors")).unlink()
    _, progress = run("search.yaml", tiny_world, out, *changes, "matrix.seed=1", only=[*only, "method=baseline"])
    assert progress.count("extract ") == 1


def test_pretrained_models_on_real_photographs(real_data, hub, tmp_path):
    root = tmp_path / "data" / "gqa200-pixels"
    root.mkdir(parents=True)
    (root.parent / "glove").symlink_to(real_data / "glove")
    for name in ("images", "GQA_200_ID_Info.json"):
        (root / name).symlink_to(real_data / "gqa200-pixels" / name)
    for name in ("GQA_200_Train.json", "GQA_200_Test.json"):
        whole = json.loads((real_data / "gqa200-pixels" / name).read_text())
        (root / name).write_text(json.dumps({key: column[:8] for key, column in whole.items()}))
    only = ["backbone=transformer", "mode=sgdet", "method=baseline"]
    [row], _ = run(
        "gqa200-pixels.yaml", root.parent, tmp_path / "out", "train.steps=20", "vision.image_size=320", only=only
    )
    assert row["status"] == "done"

    views = [load_file(path) for path in (tmp_path / "out").glob("features/training-*/0*.safetensors")]
    [detected] = [view for view in views if "assigned" in view]
    confident = (detected["scores"] > 0.9) & (detected["scores"] < 1)
    assert torch.mean((detected["assigned"][confident] > 0).float()) > 0.3  # its boxes lie on annotated objects
