"""What `sgg plan --out` and a run find before anything starts."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from orchestrator import driver
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from sgg.data.source import Source
from sgg.runtime.gpus import gpu_fault, has_gpu
from tests.commands import sgg, sgg_json
from tests.helpers import ROOT, write_detector, write_experiment


@pytest.mark.parametrize("word_vectors", [None, "glove.6B.50d"])
@pytest.mark.parametrize("damaged", ["detector.pth", "data/zeroshot_triplet.pytorch", "data/detections.json", "image"])
def test_a_plan_finds_the_file_that_a_run_would_refuse(tmp_path, damaged, word_vectors):
    data = shutil.copytree(Source.parse("toy:20").root, tmp_path / "data")
    torch.save(np.array([[1, 2, 3]]), data / "zeroshot_triplet.pytorch", _use_new_zipfile_serialization=False)
    write_detector(tmp_path / "detector.pth", 16, zipped=False)
    vision = {"backbone": "resnet18"} if "detections" in damaged else {"detector": "detector.pth"}
    entries = {"matrix": {"backbone": "motifs", "mode": "sgdet"}, "features": "cached", "vision": vision}
    line = "plan", write_experiment(tmp_path, datasets="coco:data", word_vectors=word_vectors, **entries)
    assert sgg_json(*line, "--out", tmp_path / "out")["missing"] == []

    path = next(data.glob("test/*.png")) if damaged == "image" else tmp_path / damaged
    path.write_bytes(path.read_bytes()[:-100])
    refused = sgg(*line, "--out", tmp_path / "out")
    assert refused.exit_code == 2
    assert str(path) in refused.stderr and "cut short" in refused.stderr


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_asked_for_and_absent_is_refused_with_torchs_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "WriterProcess", Mock())
    refused = sgg("trial", write_experiment(tmp_path, resources={"gpus": 1}), "--out", tmp_path / "out")
    assert refused.exit_code == 2
    assert gpu_fault() in refused.stderr


def test_the_published_matrix_asks_for_gpus():
    assert {
        template.resources.gpus for template in Plan(load_spec(ROOT / "experiments" / "table1.yaml")).templates
    } == {1}
