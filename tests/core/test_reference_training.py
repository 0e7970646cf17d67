"""Training against the reference's, through our own sampler, losses, optimiser and schedule."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sgg.config.recipes import on_recipe
from sgg.data.sampling import assign_labels
from sgg.data.scenes import Scene, Scenes
from sgg.io.reference_weights import renamed
from sgg.models.backbones import decoders
from sgg.models.reference_checkpoint import COMMON, PREFIX, RENAMES
from sgg.ops import ragged
from sgg.runtime.device import Hardware
from sgg.training import learner, loader, loop
from tests.core.test_models import BACKBONES, MODES, golden_case
from tests.helpers import DEVICES, GOLDEN, tiny_config

IMAGES = [0, 1, 2]
BRISK = {"train__warmup_steps": 4, "train__weight_decay": 0.05, "train__clip_norm": 2}


def settings(backbone, run):
    """`standard` is the shipped recipe. `brisk` shows decay, clipping and milestones within ten steps."""
    recipe = on_recipe({"backbone": backbone})
    recipe = {key.replace(".", "__"): value for key, value in recipe.items()} | {"train__warmup_steps": 500}
    faster = {"train__milestones": [6, 8]} if backbone == "transformer" else {"train__lr": 0.03}
    return recipe | (BRISK | faster if run == "brisk" else {}) | {"train__batch_size": len(IMAGES)}


class Case:
    """A `Trainer` on the golden model, whose every batch is the three golden images."""

    def __init__(self, backbone, mode, device, monkeypatch, run="standard"):
        self.backbone, self.stored = backbone, load_file(GOLDEN / "training" / f"train-{backbone}-{mode}.safetensors")
        model, batch, _ = golden_case(backbone, mode, IMAGES)
        features = model.features
        features.visual, features.union = (
            each.to(device).requires_grad_() for each in (features.visual, features.union)
        )
        parts = ([self.stored[f"{n}.truth.{key}"].tolist() for key in ("boxes", "labels", "relations")] for n in IMAGES)
        truth = Scenes.of([Scene("", (1, 1), *each) for each in parts])
        targets = truth.labels
        if mode == "sgdet":
            found = zip(
                batch.boxes.split(batch.counts.tolist()), (truth.take(np.array([n])) for n in IMAGES), strict=True
            )
            targets = np.concatenate([assign_labels(boxes.numpy(), each.boxes, each.labels) for boxes, each in found])
        self.batch = replace(batch, class_boxes=None, targets=None if mode == "predcls" else torch.from_numpy(targets))

        views = SimpleNamespace(counts=batch.counts, live_extractor=None, batch=lambda *_: (self.batch, truth))
        views.on_device = lambda batch, device: batch.map(lambda tensor: tensor.to(device))
        monkeypatch.setattr(loop, "open_batch_source", lambda *_, **__: views)
        monkeypatch.setattr(learner, "initial_model", lambda *_: model)
        monkeypatch.setattr(decoders, "DROPOUT", 0)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0
            if isinstance(module, decoders.TreeDecoder):  # so that it passes on its best label
                monkeypatch.setattr(module.eval(), "train", lambda mode=True, module=module: module)
        config = tiny_config(mode=mode, features="live", vision__detector="", **settings(backbone, run))
        inputs = SimpleNamespace()
        self.trainer = loop.Trainer(config, inputs, Hardware(torch.device(device)), None)
        self.train_batch = loader.TrainLoader(config, views, Hardware(torch.device("cpu")))[1]

    def joined(self, key):
        return torch.cat([self.stored[f"{image}.{key}"] for image in IMAGES])

    def by_weight(self, kind, join=torch.cat):
        """The stored tensors of a kind under our names. We keep the query, key and value in one weight."""
        tensors = {
            name.removeprefix(f"{kind}.{PREFIX}"): value
            for name, value in self.stored.items()
            if name.startswith(f"{kind}.{PREFIX}")
        }
        for name in [name for name in tensors if "w_qs" in name]:
            tensors[name] = join([tensors.pop(name.replace("w_qs", part)) for part in ("w_qs", "w_ks", "w_vs")])
        return renamed(tensors, COMMON | RENAMES[self.backbone])


def close(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0, check_dtype=False, check_device=False)


def our_terms(stored, prefix):
    names = {"predicate": "cross_entropy", "object": "objects", "tree": "tree"}
    return {
        ours: stored[key] for name, ours in names.items() if (key := f"{prefix}{name}") in stored and stored[key].any()
    }


@pytest.mark.parametrize("mode", MODES)
def test_the_sampled_pairs_and_targets(monkeypatch, mode):
    case = Case("vctree", mode, "cpu", monkeypatch)
    (pairs, predicates, _, related), firsts = case.train_batch.sample, ragged.offsets_of(case.batch.counts)
    close(pairs, torch.cat([case.stored[f"{n}.sample.pairs"] + firsts[n] for n in IMAGES]), 0)
    close(predicates, case.joined("sample.predicates"), 0)
    matrix = torch.zeros(firsts[-1], firsts[-1]).index_put(tuple(related.T), torch.tensor(1.0))
    close(matrix.maximum(matrix.T), torch.block_diag(*(case.stored[f"{n}.sample.related"] for n in IMAGES)), 0)
    if mode != "predcls":
        close(case.batch.targets, case.joined("sample.labels"), 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_first_steps_losses_gradients_and_statistics(monkeypatch, backbone, mode, device):
    case = Case(backbone, mode, device, monkeypatch)
    model = case.trainer.learner.model.train()
    logits = []
    case.trainer.learner.objective.register_forward_pre_hook(lambda _, given: logits.append(given[0]))
    with case.trainer.hardware.arithmetic():
        terms = case.trainer.learner.losses(case.trainer.loader[1])
        case.trainer.learner.backward(sum(terms.values()))
    close(logits, [case.joined("out.predicate_logits")], 1e-4)
    close(terms, our_terms(case.stored, "loss."), 1e-4)
    gradients = {name: value.grad.flatten() for name, value in model.named_parameters()}
    close(gradients, {name: value.flatten() for name, value in case.by_weight("grad").items()}, 1e-5)
    close(model.features.visual.grad, case.joined("grad.visual"), 1e-5)
    close(model.features.union.grad, case.joined("grad.union"), 1e-5)
    close({name: value for name, value in model.named_buffers() if "running" in name}, case.by_weight("after"), 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("run", ["standard", "brisk"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_ten_steps(monkeypatch, backbone, mode, run, device):
    case, norms, clip = Case(backbone, mode, device, monkeypatch, run), [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *given, **more: norms.append(clip(*given, **more)))
    weights = dict(case.trainer.learner.model.named_parameters())
    start = {name: value.detach().clone() for name, value in weights.items()}
    logged = [case.trainer.train_until(step) for step in range(1, 11)]

    assert [each["train/lr"] for each in logged] == pytest.approx(case.stored[f"{run}.rate"].tolist(), rel=1e-6)
    for name, losses in our_terms(case.stored, f"{run}.loss.").items():
        close(torch.tensor([each[f"train/{name}"] for each in logged]), losses, 1e-4)
    close(torch.stack(norms), case.stored[f"{run}.gradient_norm"], 1e-4)
    moved = case.by_weight(f"{run}.moved", join=lambda parts: torch.stack(parts).norm())
    ours = {name: (value - start[name]).norm() for name, value in weights.items()}
    close(ours, {name: value for name, value in moved.items() if value or name in ours}, 1e-4)
