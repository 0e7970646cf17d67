"""The CUDA path, on a real GPU. Without one, test_pretend_gpu.py runs these on the pretend GPU."""

import numpy as np
import pytest
import torch
from PIL import Image

import sgg
from sgg.config.plugins import find_code
from sgg.io.files import read_record
from sgg.runtime.device import Hardware
from sgg.training.loop import Trainer
from sgg.training.run import run_extraction, run_trial
from sgg.trial.cache_specs import cache_spec
from sgg.trial.data import TrialData
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from sgg.vision.feature_cache import CacheReader
from tests.helpers import NEEDS_CUDA

pytestmark = NEEDS_CUDA

BOTH_METHODS = {"logit_module": "camodule", "objective": "eicr"}
TRIALS = {
    f"{features}-{backbone}": {"features": features, "backbone": backbone, **method}
    for features, backbone, method in [
        ("none", "motifs", BOTH_METHODS),
        ("none", "vctree", {"objective": "resampling", "decision": "bayes"}),
        ("none", "transformer", {"objective": "reweighting", "train__optimizer": "sgd"}),
        ("cached", "motifs", {"decision": "additive", "train__optimizer": "sgd"}),
        ("cached", "vctree", BOTH_METHODS),
        ("cached", "transformer", {"decision": "multiplicative"}),
        ("live", "motifs", {"decision": "bayes"}),
        ("live", "vctree", {"train__optimizer": "sgd"}),
        ("live", "transformer", BOTH_METHODS),
    ]
}


def run(config, out, gpu=True):
    trial = Trial.of(config)
    return run_trial(trial, out, gpu=gpu), TrialFiles(out, trial.run_key, trial.key)


@pytest.mark.parametrize("case", TRIALS)
def test_a_trial_and_its_model(config, out, case):
    settings = config(**TRIALS[case])
    result, files = run(settings, out)
    [start] = read_record(files.environment)["starts"]
    assert start["device"] == torch.cuda.get_device_name()
    assert start["precision"] == ("bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16")
    model = sgg.Model(files.model)
    assert model.evaluate().scores == result["test"]
    boxes = [[5, 5, 40, 40], [30, 10, 90, 50]]
    given = {"none": (boxes, [1, 2]), "cached": (boxes,), "live": ()}[settings.features]
    assert model.predict(Image.new("RGB", (100, 80), "red"), *given)["relations"]


@pytest.mark.parametrize(("half", "tolerance"), [(None, 1e-3), (torch.bfloat16, 0.05), (torch.float16, 0.05)], ids=str)
@pytest.mark.parametrize("case", TRIALS)
def test_a_steps_losses_are_the_cpus(config, out, case, half, tolerance):
    settings, losses = config(**TRIALS[case], vision__half=half is not None), []
    for hardware in (Hardware(torch.device("cpu")), Hardware(torch.device("cuda", 0), half)):
        trainer = Trainer(settings, TrialData.load(settings), hardware, out)
        trainer.learner.model.eval()  # since dropout draws differently on each device
        with torch.no_grad(), hardware.arithmetic():
            losses.append({name: loss.item() for name, loss in trainer.learner.losses(trainer.loader[1]).items()})
    assert losses[1] == pytest.approx(losses[0], rel=tolerance)


def test_a_users_logit_module_that_ends_in_a_linear_layer(config, tmp_path):
    (tmp_path / "mixing.py").write_text(
        "from torch import nn\n\nclass Mix(nn.Linear):\n"
        "    def __init__(self, counts):\n        super().__init__(len(counts.predicates), len(counts.predicates))\n"
        "    def forward(self, logits, classes):\n        return super().forward(logits)\n"
    )
    own = {"logit_module": "mixing:Mix", "code": {"mixing": find_code("mixing", [tmp_path])}}
    on_gpu, on_cpu = (
        run(config(decision="bayes", model__dropout=0, **own), tmp_path / str(gpu), gpu)[1] for gpu in (True, False)
    )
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

    on_cpu = outputs(logits.bfloat16().float(), classes, targets)
    for part in (camodule, bayes, eicr):
        part.cuda()
    logits, classes, targets = logits.cuda().bfloat16(), classes.cuda(), targets.cuda()
    exact = [each.cpu() for each in outputs(logits.float(), classes, targets)]
    with torch.autocast("cuda", torch.bfloat16):
        mixed = [each.cpu() for each in outputs(logits, classes, targets)]
    torch.testing.assert_close(mixed, exact)
    torch.testing.assert_close(exact[:2], list(on_cpu[:2]))  # EICR draws differently on each device


def test_a_cache_key_has_one_arithmetic_and_the_callers_settings_stay(config, tmp_path, monkeypatch):
    settings, seen, convolve = config("live"), set(), torch.nn.Conv2d.forward
    views, convolutions = cache_spec(settings, "val"), torch.backends.cudnn.conv
    run_extraction(views.shards[0], tmp_path / "cpu")
    convolutions.fp32_precision = "tf32"
    monkeypatch.setattr(
        torch.nn.Conv2d, "forward", lambda *given: seen.add(convolutions.fp32_precision) or convolve(*given)
    )
    run_extraction(views.shards[0], tmp_path / "gpu", gpu=True)
    on_gpu, on_cpu = (CacheReader(views, tmp_path / name).read(np.arange(3)) for name in ("gpu", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu)
    run(config("live", mode="predcls", train__precision="float32"), tmp_path)
    assert (seen, convolutions.fp32_precision) == ({"ieee"}, "tf32")
    convolutions.fp32_precision = "ieee"
    Hardware.choose(True, "mixed")
    assert convolutions.fp32_precision == "ieee"
