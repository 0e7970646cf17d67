"""SGCls, SGDet and the feature sources, on drawn images."""

import json
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn.functional import cross_entropy

from sgg.data import image_index as images
from sgg.data.formats import coco
from sgg.data.scenes import Scene
from sgg.data.source import Source
from sgg.inference import predict as inference
from sgg.runtime.device import Hardware
from sgg.training.learner import Learner
from sgg.training.loop import Trainer
from sgg.training.run import run_trial
from sgg.trial.batch_sources import open_batch_source
from sgg.trial.cache_specs import cache_spec
from sgg.trial.data import TrialData
from sgg.trial.inputs import missing_inputs
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from sgg.vision import extract
from sgg.vision.feature_cache import CacheReader
from tests.commands import sgg, sgg_json
from tests.helpers import ROOT, draw_images, edit_json, scene, tiny_config, write_coco, write_detector

BACKBONES = ["motifs", "vctree", "transformer"]
MODES = ["predcls", "sgcls", "sgdet"]
BOTH_METHODS = {"logit_module": "camodule", "objective": "eicr"}
CPU = Hardware(torch.device("cpu"))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One folder for most tests here, so that they share its cache of views."""
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    detector = write_detector(tmp_path_factory.mktemp("detector") / "model_final.pth", 16)

    def make(mode, extractor="timm", **changes):
        timm = {"vision__backbone": "test_resnet", "vision__pretrained": False}
        vision = timm if extractor == "timm" else {"vision__detector": detector}
        small = {"data": "toy:20", "vision__image_size": 64, "vision__max_detections": 16, "train__steps": 4}
        small |= {"vision__flip": True}
        return tiny_config(**{"mode": mode, "features": "cached", **vision, **small, **changes})

    return make


def trainer(config, out, hardware=CPU):
    return Trainer(config, TrialData.load(config), hardware, out)


def predictions(subject, batch_size=None):
    """On validation, by image."""
    found = {}
    for batch in inference.predict(subject.learner.model, subject.validation, CPU, batch_size, every_pair=True):
        counts = batch.box_counts
        objects = (np.split(each, np.cumsum(counts)[:-1]) for each in (batch.boxes, batch.labels, batch.scores))
        pairs = np.split(batch.probabilities, np.cumsum(counts * (counts - 1))[:-1])
        found |= {image: parts for image, *parts in zip(batch.images.tolist(), *objects, pairs, strict=True)}
    return found


@pytest.mark.parametrize(("backbone", "mode"), list(product(BACKBONES, MODES)))
@pytest.mark.parametrize(("features", "extractor"), list(product(["cached", "live"], ["timm", "detector"])))
def test_both_methods_reach_every_weight_in_every_mode(config, out, features, extractor, backbone, mode):
    subject = trainer(config(mode, extractor, features=features, backbone=backbone, **BOTH_METHODS), out)
    terms = subject.learner.losses(subject.loader[1])
    sum(terms.values()).backward()
    assert ("objects" in terms, "tree" in terms) == (mode != "predcls", backbone == "vctree")
    assert [
        name for name, p in subject.learner.model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []
    torch.testing.assert_close(predictions(subject, batch_size=1), predictions(subject), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_mixed_precision_trains_and_predicts_in_sgdet(config, out, backbone):
    half = Hardware(CPU.device, torch.bfloat16)
    subject = trainer(config("sgdet", backbone=backbone, features="live", **BOTH_METHODS), out, half)
    loss = sum(subject.learner.losses(subject.loader[1]).values())
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite().item()
    assert {batch.scores.dtype for batch in inference.predict(subject.learner.model, subject.validation, half)} == {
        np.dtype("f")
    }


@pytest.mark.parametrize("mode", ["sgcls", "sgdet"])
def test_the_losses_are_plain_means_over_objects_and_over_pairs(config, out, monkeypatch, mode):
    subject, seen = trainer(config(mode), out), {}
    subject.learner.model.backbone.register_forward_hook(
        lambda _, inputs, context: seen.update(batch=inputs[0], of=context)
    )
    subject.learner.objective.register_forward_pre_hook(
        lambda _, inputs: seen.update(logits=inputs[0], targets=inputs[1])
    )
    terms, labels = subject.learner.losses(subject.loader[1]), seen["batch"].targets
    assert (labels == 0).any() == (mode == "sgdet")  # stray detections count, as background
    torch.testing.assert_close(
        terms["objects"], -seen["of"].object_logits.log_softmax(1)[range(len(labels)), labels].mean()
    )
    torch.testing.assert_close(terms["cross_entropy"], cross_entropy(seen["logits"], seen["targets"]))


@pytest.mark.parametrize(("mode", "extractor"), list(product(MODES[1:], ["timm", "detector"])))
def test_evaluation_sees_nothing_that_its_mode_withholds(config, out, tmp_path, mode, extractor):
    shutil.copytree(Source.parse("toy:20").root, tmp_path / "data")

    def falsify(file):
        for box in file["annotations"]:
            box.update(category_id=1, bbox=[5, 5, 50, 50] if mode == "sgdet" else box["bbox"])
        for relation in file["rel_annotations"]:
            relation.update(subject_id=relation["object_id"], object_id=relation["subject_id"])

    edit_json(tmp_path / "data" / "val" / coco.FILE_NAME, falsify)
    honest = trainer(config(mode, extractor, backbone="motifs"), out)
    falsified = trainer(config(mode, extractor, backbone="motifs", data=f"coco:{tmp_path / 'data'}"), tmp_path)
    torch.testing.assert_close(predictions(falsified), predictions(honest), atol=0, rtol=0)


@pytest.mark.parametrize("extractor", ["timm", "detector"])
def test_evaluation_never_reads_a_training_view(config, out, tmp_path, extractor):
    trial = Trial.of(config("sgdet", extractor))
    result = run_trial(trial, out)
    training = CacheReader(cache_spec(trial.config, "train", training=True), out)
    assert training.counts.shape[1] == 2
    assert "assigned" in training.columns

    copy = shutil.copytree(out, tmp_path / "out", ignore=shutil.ignore_patterns("training-*"))
    model = TrialFiles(copy, trial.run_key, trial.key).folder
    assert sgg_json("evaluate", model, "toy:20") == result["test"]
    assert sgg_json("evaluate", model / "weights.safetensors", "toy:20", "--split", "val") == result["val"]
    assert sgg_json("evaluate", model, "toy:20", "--split", "train")["zR@100"] is None
    assert list(copy.glob("features/training-*")) == []
    evaluation = CacheReader(cache_spec(trial.config, "train"), copy)
    assert evaluation.counts.shape[1] == 1
    assert "assigned" not in evaluation.columns


def test_training_views_have_the_ground_truth_added_and_mirrored(config, out):
    views = open_batch_source(
        config("sgdet"), "train", out, CPU.device, trainer(config("sgdet"), out).probe, training=True
    )
    for flipped in (False, True):
        batch, truth = views.batch(np.array([0]), flipped)
        assert batch.boxes[: len(truth.boxes)].tolist() == truth.boxes.tolist()
        assert batch.targets[: len(truth.boxes)].tolist() == truth.labels.tolist()
        assert batch.targets[len(truth.boxes) :].any()  # so the detections were mirrored along with it


def test_views_are_extracted_once_and_keyed_by_content(config, tmp_path, monkeypatch):
    data = shutil.copytree(Source.parse("toy:20").root, tmp_path / "data")
    first = config("sgdet", "detector")
    open_batch_source(first, "val", tmp_path, CPU.device, None)
    columns = load_file(cache_spec(first, "val").shards[0].file(tmp_path))
    assert [str(columns[name].dtype) for name in ("appearance", "boxes", "class_boxes")] == [
        "float16",
        *["float32"] * 2,
    ]

    monkeypatch.delattr(extract, "load_extractor")
    moved = config("sgdet", "detector", data=f"coco:{data}", backbone="vctree", seed=3)
    assert open_batch_source(moved, "val", tmp_path, CPU.device, None).counts.sum() == len(columns["boxes"])

    def changed_by(copy):
        """Which of the run, the trial, and the validation views get another key."""
        before = (trial := Trial.of(moved)).run_key, trial.key, cache_spec(moved, "val").key
        shutil.copy(next(data.glob("train/*.png")), copy)
        images._indexes.clear()
        after = (trial := Trial.of(moved)).run_key, trial.key, cache_spec(moved, "val").key
        return [old != new for old, new in zip(before, after, strict=True)]

    assert changed_by(data / "val" / "stray.png") == [False, False, False]
    assert changed_by(next(data.glob("test/*.png"))) == [False, True, False]
    assert changed_by(next(data.glob("val/toy*.png"))) == [True, True, True]
    (lost := next(data.glob("test/*.png"))).unlink()
    images._indexes.clear()
    assert missing_inputs(moved) == [str(lost)]


def test_splits_that_reuse_file_names_have_views_of_their_own(config, tmp_path):
    data = write_coco(
        tmp_path, {split: [scene("0.png", shift)] for shift, split in enumerate(["train", "val", "test"])}
    )
    for count, split in enumerate(["train", "val", "test"], 1):
        draw_images(tmp_path / split, [scene("0.png")] * count)
    assert len({cache_spec(config("sgdet", "detector", data=data), split).key for split in ("val", "test")}) == 2


def test_a_sgdet_run_resumes_exactly(config, tmp_path, monkeypatch):
    out = tmp_path / "whole"  # the shared folder's views were extracted on another number of threads
    trial = Trial.of(config("sgdet", backbone="vctree", train__steps=8))
    whole, losses = run_trial(trial, out), Learner.losses
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "losses", lambda self, batch: losses(self, batch) if batch.step < 6 else sys.exit())
        with pytest.raises(SystemExit):
            run_trial(trial, tmp_path)
    assert run_trial(trial, tmp_path)["test"] == whole["test"]
    logs = [TrialFiles(folder, trial.run_key, trial.key).log.read() for folder in (out, tmp_path)]
    assert [entry["metrics"] for entry in logs[0]] == [entry["metrics"] for entry in logs[1]]


def odd_images(root, classes=15, predicates=2):
    """No box, one box, only off-image boxes, an image in which nothing is detected, and 450 boxes."""
    random = np.random.default_rng(0)

    def split(name):
        corners = random.integers(0, 80, (450, 2))
        boxes = np.hstack([corners, corners + random.integers(2, 40, (450, 2))]).tolist()
        return [
            Scene(f"{name}-none.png", (128, 128), [], [], []),
            Scene(f"{name}-one.png", (128, 128), boxes[:1], [1], [[0, 0, 1]]),
            Scene(f"{name}-off.png", (128, 128), [[200, 0, 300, 9], [0, -50, 9, -5]], [1, 2], [[0, 1, 1]]),
            Scene(f"{name}-unseen.png", (128, 128), boxes[:3], [1, 2, 3], [[0, 1, 1]]),
            Scene(f"{name}-450.png", (128, 128), boxes, random.integers(1, 16, 450).tolist(), [[0, 449, 2], [7, 8, 1]]),
        ]

    splits = {name: split(name) for name in ("train", "val", "test")}
    data = write_coco(root, splits, *(list(map(str, range(count + 1))) for count in (classes, predicates)))
    found = []
    for name, scenes in splits.items():
        draw_images(root / name, scenes)
        for each in (scenes[1], scenes[4]):
            found += [{"file_name": each.name, "bbox": [x, y, r - x, b - y], "score": 0.5} for x, y, r, b in each.boxes]
    (root / "detections.json").write_text(json.dumps(found))
    return data


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return odd_images(tmp_path_factory.mktemp("odd"))


@pytest.mark.parametrize(("backbone", "mode"), list(product(BACKBONES, MODES)))
@pytest.mark.parametrize("extractor", ["timm", "detector"])
def test_odd_images_pass_through_every_mode(config, odd, out, extractor, backbone, mode):
    settings = config(mode, extractor, data=odd, backbone=backbone, train__steps=1, vision__detection_gaps=True)
    result = run_trial(Trial.of(settings), out)
    assert result["images"] == {"train": 3, "val": 3, "test": 3}
    # The images have one box, three boxes and 450. An object is never paired with itself, so the first scores 0.
    if mode == "predcls":  # the second has 12 triplets, which are all in its top 100
        assert 100 / 3 - 1e-6 <= result["test"]["ngR@100"] <= 200 / 3
    elif mode == "sgcls":
        assert result["test"]["ngR@100"] <= 200 / 3
        assert 0 < result["test"]["object_accuracy"] < 100
    elif extractor == "timm":  # the file of detections has the first image's box, and none of the second's
        assert 100 / 3 - 1e-6 <= result["test"]["detected_pairs"] <= 200 / 3
    assert result["test"]["R@100"] <= result["test"].get("detected_pairs", 200 / 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "mode"), [("cached", "sgcls"), ("live", "predcls"), ("live", "sgcls"), ("live", "sgdet")]
)
def test_450_boxes_evaluate_within_4_gb(config, tmp_path, features, mode):
    """With GQA200's vocabulary, and for cached features at the reference's widths."""
    widths = {"model__hidden": 512, "model__pair": 4096} if features == "cached" else {}
    detector = write_detector(tmp_path / "detector.pth", 201)
    changes = {"data": odd_images(tmp_path / "data", 200, 100), "vision__detector": detector, "evaluation__test": False}
    settings = config(mode, "detector", features=features, backbone="vctree", train__steps=1, **changes, **widths)
    script = (
        "import resource, sys, pathlib, sgg.config.trial, sgg.trial.keys, sgg.training.run as run;"
        "trial = sgg.trial.keys.Trial.of(sgg.config.trial.TrialConfig.model_validate_json(sys.argv[1]));"
        "run.run_trial(trial, pathlib.Path(sys.argv[2]), threads=2);"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    peak = subprocess.check_output([sys.executable, "-c", script, settings.model_dump_json(), tmp_path], cwd=ROOT)
    print(f"peak: {int(peak) / 1e6:.2f} GB")
    assert int(peak) * 1024 < 4e9


def test_a_model_is_refused_for_another_vocabulary_mode_or_detector(config, out, odd, tmp_path):
    trial = Trial.of(config("sgcls", "detector"))
    run_trial(trial, out)
    model = TrialFiles(out, trial.run_key, trial.key).folder
    for arguments, message in [
        ([model, odd], "another vocabulary"),
        ([model, "toy:20", "--mode", "sgdet"], "was trained in sgcls"),
        ([model, "toy:20", "--set", "model.hidden=8"], "does not apply"),
        (
            [model, "toy:20", "--set", f"vision.detector={write_detector(tmp_path / 'other.pth', 16)}"],
            "not the detector",
        ),
        ([out, "toy:20"], "not a trained model's folder"),
    ]:
        result = sgg("evaluate", *arguments)
        assert result.exit_code == 2, result.stderr
        assert message in result.stderr
