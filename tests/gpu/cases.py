"""The CUDA path on the pretend GPU. test_pretend_gpu.py runs these in a process of their own."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import sgg
from orchestrator import driver
from sgg.errors import OutOfMemory
from sgg.features.cache import StoredViews
from sgg.files import read_record
from sgg.plugins import find_code
from sgg.store import TrialFiles
from sgg.tensors import load_tensors
from sgg.training.device import Hardware
from sgg.training.inputs import Inputs
from sgg.training.loop import Trainer
from sgg.training.run import run_extraction, run_trial
from sgg.trial import Trial, view_set
from tests.gpu import pretend_cuda
from tests.helpers import TINY, tiny_config, write_detector, write_experiment
from tests.helpers import sgg as command

BOTH_METHODS = {"logit_module": "camodule", "objective": "eicr"}
SMALL = {"data": "toy:20", "train__steps": 2, "vision__image_size": 64, "vision__max_detections": 8}
TIMM = {"vision__backbone": "test_resnet", "vision__pretrained": False}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    detector = write_detector(tmp_path_factory.mktemp("detector") / "model_final.pth", 16)
    kinds = {
        "none": {},
        "cached": {"mode": "sgcls", "features": "cached", **TIMM},
        "live": {"mode": "sgdet", "features": "live", "vision__detector": detector},
    }
    return lambda features="none", **changes: tiny_config(**SMALL | kinds[features] | changes)


def run(config, out, gpu=True):
    trial = Trial.of(config)
    return run_trial(trial, out, gpu=gpu), TrialFiles(out, trial.run_key, trial.key)


def test_the_device_refuses_what_cuda_refuses():
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    for mistake in (lambda: here + there, there.numpy, lambda: here[there.long()], lambda: here.add_(there.sum())):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()


# For a step: the most operators, and where the host waits, apart from reading the losses for the log.
MOTIFS = {"models.motifs upload", "models.motifs upload for indexing"}
VCTREE = {"models.vctree download", "models.trees upload"}
CAMODULE, LIVE = {"methods.camodule _unique2"}, {"features.live _unique2"}
CASES = [
    ("none", "motifs", BOTH_METHODS, 660, MOTIFS | CAMODULE),
    ("none", "vctree", {"objective": "resampling", "decision": "bayes"}, 2450, VCTREE),
    ("none", "transformer", {"objective": "reweighting", "train__optimizer": "sgd"}, 400, set()),
    ("cached", "motifs", {"decision": "additive", "train__optimizer": "sgd"}, 1090, MOTIFS),
    ("cached", "vctree", BOTH_METHODS, 4250, VCTREE | CAMODULE),
    ("cached", "transformer", {"decision": "multiplicative"}, 475, set()),
    ("live", "motifs", {"decision": "bayes"}, 1500, MOTIFS | LIVE),
    ("live", "vctree", {"train__optimizer": "sgd"}, 3550, VCTREE | LIVE),
    ("live", "transformer", BOTH_METHODS, 1430, CAMODULE | LIVE),
]


@pytest.mark.parametrize(
    ("features", "backbone", "method", "most_operators", "waits"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES]
)
def test_a_trial_and_its_model(config, out, device, features, backbone, method, most_operators, waits):
    settings = config(features, backbone=backbone, **method)
    result, files = run(settings, out)
    [start] = read_record(files.environment)["starts"]
    assert (start["device"], start["precision"]) == ("pretend", "bfloat16")
    model = sgg.Model(files.model)
    assert model.evaluate().scores == result["test"]
    given = {"none": ([[5, 5, 40, 40], [30, 10, 90, 50]], [1, 2]), "cached": ([[5, 5, 40, 40], [30, 10, 90, 50]],)}
    assert model.predict(Image.new("RGB", (100, 80), "red"), *given.get(features, ()))["relations"]

    losses = []
    for gpu in (False, True):
        trainer = Trainer(settings, Inputs.load(settings), Hardware.choose(gpu, "mixed"), out)
        losses.append(trainer.train_until(1)["train/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    device.operators.clear()
    device.waits.clear()
    trainer.train_until(2)
    assert set(device.waits) - {"training.loop download"} == waits
    assert device.operators.total() <= most_operators


@pytest.mark.parametrize(("bfloat16", "optimizer"), [(True, "adamw"), (False, "sgd")])
def test_a_run_resumes_exactly(config, tmp_path, monkeypatch, device, bfloat16, optimizer):
    device.bfloat16, losses = bfloat16, Trainer.losses
    settings = config(train__optimizer=optimizer, train__steps=12, backbone="motifs", **BOTH_METHODS)
    _, whole = run(settings, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trainer, "losses", lambda self, step: losses(self, step) if step < 10 else sys.exit())
        run(settings, tmp_path)
    _, resumed = run(settings, tmp_path)
    starts = [(each["from_step"], each["precision"]) for each in read_record(resumed.environment)["starts"]]
    assert starts == [(step, "bfloat16" if bfloat16 else "float16") for step in (0, 8)]
    assert [each["metrics"] for each in resumed.log.read()] == [each["metrics"] for each in whole.log.read()]
    torch.testing.assert_close(load_tensors(resumed.weights)[0], load_tensors(whole.weights)[0], rtol=0, atol=0)


def test_a_users_logit_module_that_ends_in_a_linear_layer(config, tmp_path):
    (tmp_path / "mixing.py").write_text(
        "from torch import nn\n\nclass Mix(nn.Linear):\n"
        "    def __init__(self, counts):\n        super().__init__(len(counts.predicates), len(counts.predicates))\n"
        "    def forward(self, logits, classes):\n        return super().forward(logits)\n"
    )
    own = {"logit_module": "mixing:Mix", "code": {"mixing": find_code("mixing", [tmp_path])}}
    on_gpu, on_cpu = (run(config(decision="bayes", **own), tmp_path / str(gpu), gpu)[1] for gpu in (True, False))
    losses = [files.log.read()[0]["metrics"]["train/loss"] for files in (on_gpu, on_cpu)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_the_public_parts_under_a_users_own_autocast():
    counts = sgg.training_counts(sgg.load_dataset("toy:20"))
    torch.manual_seed(0)
    logits, classes, targets = 3 * torch.randn(64, 11), torch.randint(1, 16, (64, 2)), torch.randint(11, (64,))
    camodule, bayes, eicr = sgg.CAModule.of(counts).eval(), sgg.Bayes(counts), sgg.EICR(counts, curriculum_steps=9)

    def outputs(logits, classes, targets):
        torch.manual_seed(0)
        with torch.no_grad():
            return camodule(logits, classes), bayes(logits, classes), eicr.loss(logits, targets, 1)

    expected = outputs(logits.bfloat16().float(), classes, targets)
    for part in (camodule, bayes, eicr):
        part.cuda()
    with torch.autocast("cuda", torch.bfloat16):
        found = outputs(logits.cuda().bfloat16(), classes.cuda(), targets.cuda())
    torch.testing.assert_close([each.cpu() for each in found], list(expected))


def test_only_the_gpu_in_use_is_asked_for_its_random_state(config, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_rng_state", asked.append)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", asked.append)
    run(config(), tmp_path / "cpu", gpu=False)
    assert asked == []
    sgg.train("toy:20", tmp_path, settings=TINY)
    assert asked == [0]


def test_a_cache_key_has_one_arithmetic_and_the_callers_settings_stay(config, tmp_path, monkeypatch):
    settings, seen, convolve = config("live"), set(), torch.nn.Conv2d.forward
    views, convolutions = view_set(settings, "val"), torch.backends.cudnn.conv
    run_extraction(views.shards[0], tmp_path / "cpu")
    convolutions.fp32_precision = "tf32"
    monkeypatch.setattr(
        torch.nn.Conv2d, "forward", lambda *given: seen.add(convolutions.fp32_precision) or convolve(*given)
    )
    run_extraction(views.shards[0], tmp_path / "gpu", gpu=True)
    on_gpu, on_cpu = (StoredViews(views, tmp_path / name).read(np.arange(3)) for name in ("gpu", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu)
    run(config("live", mode="predcls", train__precision="float32"), tmp_path)
    assert (seen, convolutions.fp32_precision) == ({"ieee"}, "tf32")
    convolutions.fp32_precision = "ieee"
    Hardware.choose(True, "mixed")
    assert convolutions.fp32_precision == "ieee"


@pytest.mark.parametrize("error", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"])
@pytest.mark.parametrize(("features", "activity"), [("none", "building"), ("cached", "extracting")])
def test_a_gpu_that_a_neighbour_has_filled(config, tmp_path, error, features, activity):
    pretend_cuda.fail(error)
    with pytest.raises(OutOfMemory, match=rf"while {activity} .* raise resources\.gpus"):
        run(config(features), tmp_path)


def test_a_card_that_is_too_old_is_refused_with_torchs_reason(config, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "Mirroring", Mock())
    model = run(config(), tmp_path)[1].model
    pretend_cuda.fail(reason := "CUDA error: no kernel image is available for execution on the device")
    for attempt in (lambda: sgg.Model(model), lambda: sgg.train("toy:20", tmp_path, settings=TINY)):
        with pytest.raises(sgg.InputError, match=reason):
            attempt()
    refused = command("trial", write_experiment(tmp_path), "--out", tmp_path / "out")
    assert refused.exit_code == 2
    assert reason in refused.stderr and "resources.gpus to 0" in refused.stderr
