"""What only the pretend GPU can show: counts, exact repeats and faults. test_pretend_gpu.py runs these."""

import sys
from unittest.mock import Mock

import pytest
import torch

import sgg
from orchestrator import driver
from sgg.errors import OutOfMemory
from sgg.io.files import read_record
from sgg.io.tensor_files import load_tensors
from sgg.runtime.device import Hardware
from sgg.training.learner import Learner
from sgg.training.loop import Trainer
from sgg.trial.data import TrialData
from tests.commands import sgg as command
from tests.gpu import pretend_cuda
from tests.gpu.test_cuda import BOTH_METHODS, TRIALS, run
from tests.helpers import TINY, write_experiment


def test_the_device_refuses_what_cuda_refuses():
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    for mistake in (lambda: here + there, there.numpy, lambda: here[there.long()], lambda: here.add_(there.sum())):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()


# For a step: the most operators, and where the host waits, apart from reading the losses for the log.
MOTIFS = {"models.backbones.motifs upload", "models.backbones.motifs upload for indexing"}
VCTREE = {"models.backbones.vctree download", "models.backbones.trees upload"}
CAMODULE, LIVE = {"methods.camodule.module _unique2"}, {"models.features.live _unique2"}
STEPS = {
    "none-motifs": (660, MOTIFS | CAMODULE),
    "none-vctree": (2450, VCTREE),
    "none-transformer": (400, set()),
    "cached-motifs": (1090, MOTIFS),
    "cached-vctree": (4250, VCTREE | CAMODULE),
    "cached-transformer": (475, set()),
    "live-motifs": (1500, MOTIFS | LIVE),
    "live-vctree": (3550, VCTREE | LIVE),
    "live-transformer": (1430, CAMODULE | LIVE),
}


@pytest.mark.parametrize("case", TRIALS)
def test_a_steps_operators_and_waits(config, out, device, case):
    settings, (most_operators, waits) = config(**TRIALS[case]), STEPS[case]
    trainer = Trainer(settings, TrialData.load(settings), Hardware.choose(True, "mixed"), out)
    trainer.train_until(1)
    device.operators.clear()
    device.waits.clear()
    trainer.train_until(2)
    assert set(device.waits) - {"training.learner download"} == waits
    assert device.operators.total() <= most_operators


@pytest.mark.parametrize(("bfloat16", "optimizer"), [(True, "adamw"), (False, "sgd")])
def test_a_run_resumes_exactly(config, tmp_path, monkeypatch, device, bfloat16, optimizer):
    device.bfloat16, losses = bfloat16, Learner.losses
    settings = config(train__optimizer=optimizer, train__steps=12, backbone="motifs", **BOTH_METHODS)
    _, whole = run(settings, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Learner, "losses", lambda self, batch: losses(self, batch) if batch.step < 10 else sys.exit())
        run(settings, tmp_path)
    _, resumed = run(settings, tmp_path)
    starts = [(each["from_step"], each["precision"]) for each in read_record(resumed.environment)["starts"]]
    assert starts == [(step, "bfloat16" if bfloat16 else "float16") for step in (0, 8)]
    assert [each["metrics"] for each in resumed.log.read()] == [each["metrics"] for each in whole.log.read()]
    torch.testing.assert_close(load_tensors(resumed.weights)[0], load_tensors(whole.weights)[0], rtol=0, atol=0)


def test_only_the_gpu_in_use_is_asked_for_its_random_state(config, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_rng_state", asked.append)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", asked.append)
    run(config(), tmp_path / "cpu", gpu=False)
    assert asked == []
    sgg.train("toy:20", tmp_path, settings=TINY)
    assert asked == [0]


@pytest.mark.parametrize("error", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"])
@pytest.mark.parametrize(("features", "activity"), [("none", "building"), ("cached", "extracting")])
def test_a_gpu_that_a_neighbour_has_filled(config, tmp_path, error, features, activity):
    pretend_cuda.fail(error)
    with pytest.raises(OutOfMemory, match=rf"while {activity} .* raise resources\.gpus"):
        run(config(features), tmp_path)


def test_a_card_that_is_too_old_is_refused_with_torchs_reason(config, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "WriterProcess", Mock())
    model = run(config(), tmp_path)[1].model
    pretend_cuda.fail(reason := "CUDA error: no kernel image is available for execution on the device")
    for attempt in (lambda: sgg.Model(model), lambda: sgg.train("toy:20", tmp_path, settings=TINY)):
        with pytest.raises(sgg.InputError, match=reason):
            attempt()
    refused = command("trial", write_experiment(tmp_path), "--out", tmp_path / "out")
    assert refused.exit_code == 2
    assert reason in refused.stderr and "resources.gpus to 0" in refused.stderr
