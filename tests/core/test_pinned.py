"""Seeded results, pinned to the versions that are in the keys.

A change that moves these moves users' results. Raise the version, and pin the new figures under it.
"""

import numpy as np
import pytest
import torch

from sgg import CORE_VERSION
from sgg.inference.saved_model import SavedModel
from sgg.io.files import read_record
from sgg.training.run import run_extraction, run_trial
from sgg.trial.cache_specs import cache_spec
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from sgg.vision import feature_cache
from sgg.vision.feature_cache import CacheReader
from tests.helpers import tiny_config, write_detector

BOTH_METHODS = {"logit_module": "camodule", "objective": "eicr"}

# By backbone, mode, features, frozen model, objective and schedule.
LOSSES = {
    2: {
        "motifs predcls none - both cosine": [1.1985, 1.1261, 1.0932, 1.1245, 0.99539, 0.9554],
        "vctree predcls none - both cosine": [2.0573, 1.8791, 1.7527, 1.7426, 1.6214, 1.5742],
        "transformer predcls none - both cosine": [27.975, 17.76, 15.867, 13.429, 10.133, 11.205],
        "transformer predcls none - reweighting plateau": [21.176, 12.965, 10.442, 9.4273, 8.9352, 5.4659],
        "transformer predcls none - resampling constant": [4.3797, 3.7431, 4.5429, 6.4667, 8.8622, 11.644],
        "motifs sgcls cached timm both cosine": [4.3266, 3.4739, 3.4746],
        "vctree sgcls cached detector cross_entropy plateau": [6.0734, 4.7474, 4.4761],
        "transformer sgdet cached timm cross_entropy cosine": [6.6433, 4.7425, 4.9479],
        "vctree sgdet cached detector both cosine": [3.7157, 3.3805, 3.2621],
        "motifs sgdet cached timm cross_entropy plateau": [3.3965, 2.9549, 2.9449],
        "motifs predcls live detector cross_entropy plateau": [30.878, 6.4279, 2.1004],
        "transformer sgcls live timm both cosine": [1075.6, 228.57, 14.889],
        "motifs sgdet live timm cross_entropy cosine": [3.3554, 3.1077, 3.1041],
        "transformer sgdet live detector both cosine": [20008.0, 3824.3, 5240.2],
    }
}
SCORES = {
    2: {
        "plain": [2.7737, 3.4923, 3.9778, 2.8203, 60.585, 10.698],
        "additive": [0.0001746, 1.7419, 6.0417, 3.2214, 55.623, 10.678],
        "multiplicative": [2.5171, 1.3726, 4.8905, 2.2891, 33.499, 8.5305],
        "bayes": [2.7737, 3.6306, 10.873, 4.863, 58.582, 11.138],
    }
}
VIEWS = {
    2: {
        "timm sgcls train": {"appearance": 0.76054, "boxes": 341.97, "count": 214},
        "timm sgdet train": {
            "appearance": 0.76062,
            "assigned": 3.9945,
            "boxes": 338.58,
            "count": 364,
            "labels": 0.0,
            "scores": 0.99997,
        },
        "timm sgdet val": {"appearance": 0.76191, "boxes": 330.17, "count": 28, "labels": 0.0, "scores": 0.97932},
        "detector sgcls val": {"appearance": 2.0696, "boxes": 330.54, "count": 28, "logits": 8.4228},
        "detector sgdet train": {
            "appearance": 2.1355,
            "assigned": 0.26562,
            "boxes": 340.25,
            "count": 384,
            "logits": 10.084,
        },
        "detector sgdet val": {
            "appearance": 2.1538,
            "boxes": 394.83,
            "class_boxes": 399.87,
            "count": 48,
            "logits": 9.5518,
        },
    }
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    detector = write_detector(tmp_path_factory.mktemp("detector") / "model_final.pth", 16)
    small = {"data": "toy:20", "vision__image_size": 64, "vision__max_detections": 16, "train__steps": 6}
    visions = {
        "timm": {"vision__backbone": "test_resnet", "vision__pretrained": False, "vision__flip": True, **small},
        "detector": {"vision__detector": detector, "vision__flip": True, **small},
        "-": {},
    }
    return lambda vision, **changes: tiny_config(**{"train__lr": 0.001, **visions[vision], **changes})


def run(config, out):
    trial = Trial.of(config)
    run_trial(trial, out)
    return TrialFiles(out, trial.run_key, trial.key)


def losses(case, config, out):
    backbone, mode, features, vision, objective, schedule = case.split()
    method = BOTH_METHODS if objective == "both" else {"objective": objective}
    axes = {"backbone": backbone, "mode": mode, "features": features, "train__schedule": schedule}
    return [entry["metrics"]["train/loss"] for entry in run(config(vision, **axes, **method), out).log.read()]


def scores(decision, config, out):
    """What the rule makes of fixed logits, and the trial's recalls."""
    settings = config("-", decision=decision)
    files = run(settings, out)
    random = torch.Generator().manual_seed(0)
    logits, classes = torch.randn(200, 11, generator=random), torch.randint(1, 16, (200, 2), generator=random)
    decided, test = (
        SavedModel.of_folder(files.folder).rule(settings)(logits, classes),
        read_record(files.result)["test"],
    )
    return [*decided.square().sum(dim=0)[::3].tolist(), test["R@100"], test["mR@100"]]


def views(case, config, out):
    """The number of boxes, and the mean size of each column's values."""
    vision, mode, split = case.split()
    wanted = cache_spec(config(vision, mode=mode, features="cached"), split, training=split == "train")
    for shard in wanted.shards:
        run_extraction(shard, out)
    stored = CacheReader(wanted, out)
    columns = stored.read(np.flatnonzero(stored.counts[:, -1]), flipped=split == "train")
    return {"count": stored.counts.sum().item()} | {k: np.abs(v).mean(dtype=float).item() for k, v in columns.items()}


@pytest.mark.parametrize(("case", "pinned"), LOSSES[CORE_VERSION].items(), ids=LOSSES[CORE_VERSION])
def test_losses(config, out, case, pinned):
    assert losses(case, config, out) == pytest.approx(pinned, rel=2e-3)


@pytest.mark.parametrize(("decision", "pinned"), SCORES[CORE_VERSION].items(), ids=SCORES[CORE_VERSION])
def test_decision_rules(config, out, decision, pinned):
    assert scores(decision, config, out) == pytest.approx(pinned, rel=2e-3)


@pytest.mark.parametrize(("case", "pinned"), VIEWS[feature_cache.VERSION].items(), ids=VIEWS[feature_cache.VERSION])
def test_extracted_views(config, out, case, pinned):
    assert views(case, config, out) == pytest.approx(pinned, rel=2e-3)
