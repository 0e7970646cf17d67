import os

import pytest
import torch

import sgg
from sgg.config.plugins import find_code
from sgg.io.files import read_record
from sgg.training.run import run_trial
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from tests.helpers import example, tiny_config

pytestmark = pytest.mark.slow


def work(rank, trial, out):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{out}/meeting", world_size=2, rank=rank)
    run_trial(trial, out)


def test_two_workers_train_a_users_backbone_and_write_one_file_of_predictions(tmp_path):
    """The example's backbone leaves a table unused, which workers otherwise wait for."""
    (tmp_path / "my_parts.py").write_text(example("extending.md", "python"))
    own = {"backbone": "my_parts:NoContext", "code": {"my_parts": find_code("my_parts", [tmp_path])}}
    trial = Trial.of(tiny_config(decision="bayes", evaluation__predictions=True, evaluation__batch_size=3, **own))
    torch.multiprocessing.spawn(work, (trial, tmp_path), nprocs=2)
    files, dataset = TrialFiles(tmp_path, trial.run_key, trial.key), sgg.load_dataset("toy:60")
    assert len(files.predictions.read_text().splitlines()) == len(dataset.test) > 3
    assert sgg.score(dataset, files.predictions, "predcls") == read_record(files.result)["test"]
    assert not list(tmp_path.rglob("*.partial"))
