"""Each shortcut against the plain way to the same result, and what makes a step fit for a GPU."""

import threading
from collections import Counter
from dataclasses import fields

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from sgg.data import source
from sgg.data.formats import coco
from sgg.data.scenes import Scene, Scenes
from sgg.data.source import Source
from sgg.inference import predict as inference
from sgg.inference.pair_pruning import top_candidate_pairs
from sgg.metrics import ranking
from sgg.metrics.ranking import Predictions
from sgg.models.backbones.motifs import stepped
from sgg.models.features.convolution import PooledConvolution
from sgg.models.labels import late_nms
from sgg.models.linear import linear_on
from sgg.ops import ragged
from sgg.runtime.device import Hardware
from sgg.runtime.prefetch import Prefetcher
from sgg.training.loop import Trainer
from sgg.trial.data import TrialData
from tests.helpers import draw_images, edit_json, scene, tiny_config, write_coco, write_detector

CPU = Hardware(torch.device("cpu"))
TIMM = {"vision__backbone": "test_resnet", "vision__pretrained": False, "vision__image_size": 64}


def assert_same_with_gradients(ours, plain, inputs):
    weights = torch.randn_like(plain)
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad((each * weights).sum(), inputs) for each in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)


def test_the_pooled_convolution():
    torch.manual_seed(0)
    layer, grids = PooledConvolution(6, 4), torch.randn(5, 6, 7, 7, requires_grad=True)
    assert_same_with_gradients(layer(grids), nn.Conv2d.forward(layer, grids), [grids, *layer.parameters()])
    assert layer(grids[:0]).shape == (0, 4, 7, 7)


def test_a_linear_layer_on_frozen_and_learnt_parts():
    torch.manual_seed(0)
    layer, parts = nn.Linear(25, 4), [torch.randn(3, 2, requires_grad=True), torch.randn(3, 20)]
    parts.append(torch.randn(3, 3, requires_grad=True))
    ours, plain = linear_on(parts, layer.weight, layer.bias), layer(torch.cat(parts, dim=1))
    assert_same_with_gradients(ours, plain, [parts[0], parts[2], *layer.parameters()])


def test_the_stepped_lstm_is_the_one_that_a_gpu_runs():
    torch.manual_seed(0)
    lstm, active, inputs = nn.LSTM(5, 3, bidirectional=True), [4, 3, 3, 1], torch.randn(11, 5, requires_grad=True)
    plain = lstm(PackedSequence(inputs, torch.tensor(active)))[0].data
    assert_same_with_gradients(stepped(lstm, [inputs], active), plain, [inputs, *lstm.parameters()])


def test_late_nms_treats_each_image_of_a_batch_alone():
    random, counts = np.random.default_rng(0), np.array([3, 9, 1, 6])
    scores, corners = random.random((19, 2), np.float32), random.integers(0, 4, (19, 2, 2))
    boxes = np.concatenate([corners, corners + 9], axis=2).astype(np.float32)
    alone = [
        late_nms(scores[rows], boxes[rows], np.array([len(rows)])) for rows in np.split(np.arange(19), [3, 12, 13])
    ]
    assert late_nms(scores, boxes, counts).tolist() == np.concatenate(alone).tolist() != scores.argmax(1).tolist()


def rankings(predictions):
    """With the places that are not filled left out."""
    each = predictions.constrained(), predictions.unconstrained(), predictions.unconstrained(2)
    return [[column[found.predicates > 0].tolist() for column in found] for found in each]


@pytest.mark.parametrize("levels", [None, 4], ids=["distinct", "tied"])
@pytest.mark.parametrize("seed", range(4))
def test_pruned_pairs_rank_as_all_pairs_do(monkeypatch, seed, levels):
    random, counts = np.random.default_rng(seed), np.array([80, 1, 12, 2, 55])
    scores = np.exp(random.uniform(np.log(0.01), 0, counts.sum())).astype(np.float32)
    table = random.dirichlet(np.full(6, 0.3), (counts.sum(), counts.sum())).astype(np.float32)
    if levels:
        scores, table = np.round(scores * levels) / levels, np.round(table * levels) / levels

    def predicted(pairs, probabilities):
        return Predictions(np.arange(5), counts, np.zeros((len(scores), 4)), None, scores, pairs, probabilities)

    every = ragged.ordered_pairs(counts)
    pairs, probabilities = top_candidate_pairs(counts, scores, lambda pairs: table[*pairs.T])
    pruned, sampled = rankings(predicted(pairs, probabilities)), rankings(predicted(every, table[*every.T]))
    monkeypatch.setattr(ranking, "SAMPLE", 10**9)  # and the evaluator's own shortcut is off
    assert pruned == sampled == rankings(predicted(every, table[*every.T]))
    assert len(pairs) < len(every) / 3


def test_a_models_pruned_predictions_rank_as_its_full_ones(tmp_path):
    boxes = [[n, n % 7, 40 + n, 50 + n % 11] for n in range(40)]
    splits = {
        name: [Scene(f"{name}.png", (100, 80), boxes, [1, 2] * 20, [[0, 1, 1]])] for name in ("train", "val", "test")
    }
    config = tiny_config(
        mode="sgcls", features="cached", data=write_coco(tmp_path, splits), model__frequency_bias="none", **TIMM
    )
    for name, scenes in splits.items():
        draw_images(tmp_path / name, scenes)
    trainer = Trainer(config, TrialData.load(config), CPU, tmp_path)
    trainer.learner.model.head.roles.weight.data /= 100  # so that background does not take every pair
    spread = torch.linspace(0, 8, 40)[:, None] * torch.tensor([1, 0, 0, 0])  # more and more like background
    trainer.learner.model.backbone.classify.register_forward_hook(lambda _, given, logits: logits + spread)
    [pruned], [full] = (
        inference.predict(trainer.learner.model, trainer.validation, CPU, every_pair=e) for e in (False, True)
    )
    assert len(pruned.pairs) < len(full.pairs) == (full.box_counts * (full.box_counts - 1)).sum()
    assert [each[:2] for each in rankings(pruned)] == [each[:2] for each in rankings(full)]


@pytest.mark.parametrize("backbone", ["motifs", "vctree", "transformer"])
@pytest.mark.parametrize(
    ("features", "mode", "extractor"),
    [
        ("cached", "predcls", "timm"),
        ("cached", "sgdet", "detector"),
        ("live", "sgcls", "timm"),
        ("live", "sgdet", "detector"),
    ],
)
def test_a_step_calls_no_more_operators_for_more_images(tmp_path, backbone, features, mode, extractor):
    """Reading a tensor on the host is an operator too. The images are alike, so that trees are equally deep."""
    splits = {split: [scene(f"{split}{n}.png") for n in range(3)] for split in ("train", "val", "test")}
    data = write_coco(tmp_path / "data", splits)
    for split, scenes in splits.items():
        for each in scenes:
            draw_images(tmp_path / "data" / split, [each])
    vision = TIMM if extractor == "timm" else {"vision__detector": write_detector(tmp_path / "detector.pth", 4)}
    settings = {"vision__image_size": 64, "vision__flip": False, "vision__max_detections": 6, "camodule__rules": False}
    settings |= vision | {"logit_module": "camodule", "objective": "eicr", "train__lr": 1e-9}

    def calls(images):
        axes = {"data": data, "backbone": backbone, "mode": mode, "features": features}
        config = tiny_config(**axes, train__batch_size=images, **settings)
        trainer = Trainer(config, TrialData.load(config), CPU, tmp_path)
        trainer.train_until(1)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainer.train_until(2)
        called = (event for event in profile.events() if event.name.startswith("aten::"))
        return Counter(e.name for e in called if not (e.cpu_parent and e.cpu_parent.name.startswith("aten::")))

    few = calls(2)
    assert calls(12) == few
    assert few.total() > 100


def test_the_next_steps_load_while_this_one_computes():
    loaded = {number: threading.Event() for number in range(4)}
    ahead = Prefetcher(lambda number: loaded[number].set() or 10 // (3 - number), end=4, threads=2)
    assert ahead[0] == 3
    assert [loaded[1].wait(60), loaded[2].wait(60), loaded[3].is_set()] == [True, True, False]
    assert [ahead[1], ahead[2]] == [5, 10]
    with pytest.raises(ZeroDivisionError):
        ahead[3]


def test_loading_ahead_changes_no_result(tmp_path, monkeypatch):
    config = tiny_config(mode="sgdet", features="live", data="toy:20", **TIMM)

    def outcome():
        trainer = Trainer(config, TrialData.load(config), CPU, tmp_path)
        losses = trainer.train_until(4)
        return losses, [rankings(each) for each in inference.predict(trainer.learner.model, trainer.validation, CPU, 1)]

    plain = outcome()
    monkeypatch.setattr(Hardware, "loaders", 3)
    assert outcome() == plain


def test_a_dataset_is_parsed_once_for_all_processes_and_again_when_it_changes(tmp_path, monkeypatch):
    data = Source.parse(write_coco(tmp_path, {"train": [scene(f"é{n}", n) for n in range(4)], "test": [scene("a")]}))

    def as_a_new_process():
        source._load.cache_clear()
        return data.load()

    def plain(value):
        arrays = (getattr(value, field.name) for field in fields(Scenes))
        return [(array.dtype, array.tolist()) for array in arrays] if isinstance(value, Scenes) else value

    parsed = as_a_new_process()
    with monkeypatch.context() as patch:
        patch.delattr(coco, "load")
        again = as_a_new_process()
    assert {k: plain(v) for k, v in vars(again).items()} == {k: plain(v) for k, v in vars(parsed).items()}
    edit_json(tmp_path / "test" / coco.FILE_NAME, lambda file: file["rel_annotations"].pop())
    assert len(as_a_new_process().test.relations) == 1
