import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from sgg.config.trial import TrialConfig
from sgg.data.formats import coco
from sgg.data.scenes import BACKGROUND, Scene
from sgg.utils.dotted_keys import flatten, nest

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]

TINY = {
    "model": {"hidden": 16, "pair": 24, "heads": 2, "feed_forward": 16, "object_layers": 1, "edge_layers": 1},
    "camodule": {"width": 8, "heads": 2, "feed_forward": 8},
    "train": {
        "optimizer": "adamw",
        "lr": 0.01,
        "batch_size": 4,
        "steps": 12,
        "warmup_steps": 2,
        "schedule": "cosine",
        "validate_every": 4,
        "log_every": 2,
    },
}
CLASSES = [BACKGROUND, "cat", "mat", "hat"]
PREDICATES = [BACKGROUND, "on", "under"]


def tiny_config(**changes):
    """A trial that takes a moment. In a key, __ stands for a dot."""
    settings = flatten(TINY) | {"data": "toy:60", "backbone": "transformer", "mode": "predcls", "seed": 0}
    return TrialConfig.parse(nest(settings | {key.replace("__", "."): value for key, value in changes.items()}))


def write_experiment(folder, **entries):
    """A tiny experiment file, with some entries replaced."""
    path = folder / "tiny.yaml"
    path.write_text(yaml.safe_dump({"datasets": "toy:60", "matrix": {"backbone": "transformer"}, **TINY, **entries}))
    return path


def eicr_search(**changes):
    space = {"eicr.lambda_max": {"low": 0.5, "high": 0.99}, "eicr.T": {"low": 0.1, "high": 0.5}}
    return {"when": {"method": "eicr"}, "space": space, "trials": 4, "random_starts": 2, **changes}


def scene(name, shift=0, relations=((0, 1, 1), (2, 0, 1))):
    """A hat on a cat on a mat."""
    boxes = [[10 + shift, 20, 50 + shift, 60], [0, 50, 90, 79], [20, 5, 40, 25]]
    return Scene(name, (100, 80), boxes, [1, 2, 3], [list(row) for row in relations])


def write_coco(root, splits, classes=CLASSES, predicates=PREDICATES):
    for split, scenes in splits.items():
        (root / split).mkdir(parents=True)
        (root / split / coco.FILE_NAME).write_text(json.dumps(coco.document(scenes, classes, predicates)))
    return f"coco:{root}"


def write_gqa(root, train, test):
    root.mkdir(exist_ok=True)
    (root / "GQA_200_ID_Info.json").write_text(json.dumps({"ind_to_classes": CLASSES, "ind_to_predicates": PREDICATES}))
    for name, scenes in (("Train", train), ("Test", test)):
        content = {
            "filenames_all": [each.name for each in scenes],
            "img_info_all": [{"width": each.size[0], "height": each.size[1]} for each in scenes],
            "gt_boxes_all": [each.boxes for each in scenes],
            "gt_classes_all": [each.labels for each in scenes],
            "relationships_all": [each.relations for each in scenes],
        }
        (root / f"GQA_200_{name}.json").write_text(json.dumps(content))
    return f"gqa200:{root}"


def draw_images(folder, scenes, first_seed=0):
    """Seeded noise, of each scene's size."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, each in enumerate(scenes, first_seed):
        noise = np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(noise).resize(tuple(each.size)).save(folder / each.name)


def write_detector(path, num_classes, zipped=True):
    """The small golden detector as the reference saves one, with its 11 classes repeated to fill a vocabulary."""
    weights = load_file(GOLDEN / "models" / "detector.weights.safetensors")
    rows = [0, *(1 + label % 11 for label in range(num_classes - 1))]
    for name in [name for name in weights if ".box.predictor." in name]:
        weights[name] = weights[name].unflatten(0, (12, -1))[rows].flatten(0, 1)
    weights["roi_heads.box.predictor.cls_score.bias"] += 3 * torch.arange(num_classes).le(11)  # so that some pass 0.01
    path.parent.mkdir(exist_ok=True)
    saved = {"model": {f"module.{name}": value for name, value in weights.items()}, "iteration": 0}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    return path


def examples(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def example(page, language):
    return examples(page, language)[0]


def write_shapes(root, images=300):
    """Synthetic: 4 classes, and 3 predicates that follow from where two boxes are. The test images are drawn."""
    random, splits = np.random.default_rng(0), {"train": [], "test": []}
    for number in range(images):
        boxes, relations = [], []
        for pair, left in enumerate((0, 220, 440)):
            x, y, kind = left + int(random.integers(20)), int(random.integers(10, 100)), int(random.integers(1, 4))
            subject = {
                1: (x + 20, y, x + 60, y + 40),
                2: (x + 30, y + 80, x + 55, y + 105),
                3: (x + 110, y + 70, x + 150, y + 115),
            }
            boxes += [subject[kind], (x, y + 50, x + 100, y + 140)]
            relations.append((2 * pair, 2 * pair + 1, kind))
        each = Scene(f"{number}.jpg", (640, 260), boxes, random.integers(1, 5, 6).tolist(), relations)
        splits["train" if number % 5 else "test"].append(each)
    write_coco(root, splits, [BACKGROUND, "cup", "box", "book", "lamp"], [BACKGROUND, "above", "inside", "beside"])
    draw_images(root / "test", splits["test"])
    return splits


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
