from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from sgg.data.batch import Batch
from sgg.data.scenes import Scene, Scenes
from sgg.data.transforms import resized
from sgg.inference.predict import predict
from sgg.io.reference_weights import fill
from sgg.models.backbones import decoders
from sgg.models.backbones.decoders import SequenceDecoder, TreeDecoder
from sgg.models.backbones.trees import Levels, grow_trees
from sgg.models.backbones.vctree import link_losses
from sgg.models.features.base import Features
from sgg.models.labels import late_nms
from sgg.models.reference_checkpoint import convert
from sgg.models.relation_model import RelationModel
from sgg.ops import ragged
from sgg.runtime.device import Hardware
from sgg.runtime.precision import without_tf32
from sgg.trial.build import ModelSpec, build_backbone, build_head
from tests.helpers import DEVICES, GOLDEN, NEEDS_CUDA, tiny_config

BACKBONES = ["motifs", "vctree", "transformer"]
MODES = ["predcls", "sgcls", "sgdet"]
INPUTS = {"labels": "in.labels", "logits": "in.detector_logits", "class_boxes": "in.boxes_per_class"}
CPU = torch.device("cpu")


class GivenFeatures(Features):
    object_width = 48

    def __init__(self, visual, union):
        super().__init__()
        self.visual, self.union = visual, union

    def objects(self, batch):
        return self.visual

    def pairs(self, batch, prepared, pairs):
        known = ragged.ordered_pairs(batch.counts).tolist()
        return self.union[[known.index(pair) for pair in pairs.tolist()]]


def golden_case(backbone, mode, images, device="cpu"):
    """The reference's model, a batch of its images, and a function that joins their stored tensors."""
    case = load_file(GOLDEN / "models" / f"{backbone}-{mode}.safetensors")

    def joined(key):
        return torch.cat([case[f"{image}.{key}"] for image in images])

    weights, settings = convert(load_file(GOLDEN / "models" / f"{backbone}-weights.safetensors"), "")
    widths = {f"model__{name}": width for name, width in (settings["model"] | {"heads": 4}).items()}
    config = tiny_config(backbone=settings["backbone"], mode=mode, features="live", vision__detector="", **widths)
    spec = ModelSpec.of(config, 12, 8, 16)
    model = RelationModel(
        GivenFeatures(joined("in.visual").to(device), joined("in.union").to(device)),
        build_backbone(spec, torch.zeros(12, 16), visual_width=48),
        build_head(spec, None, 48),
        nn.Parameter(torch.zeros(12, 12, 8)),
        None,
    )
    fill(model, weights, "")
    sizes = np.array([len(case[f"{image}.in.boxes"]) for image in images])
    known = {name: joined(key).numpy() for name, key in INPUTS.items() if f"0.{key}" in case}
    return (
        model.eval().to(device),
        Batch.of(sizes, joined("in.boxes").numpy(), joined("in.size").numpy().reshape(-1, 2), **known),
        joined,
    )


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("images", [[0], [1], [2], [0, 1, 2], [2, 0, 2, 1]], ids=str)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_logits_are_the_references(backbone, mode, images):
    model, batch, joined = golden_case(backbone, mode, images)
    encoded = model.encode(batch)
    close(encoded.context.edges, joined("mid.edge_context"))
    close(encoded.context.labels, joined("out.labels"))
    close(model(encoded, torch.from_numpy(ragged.ordered_pairs(batch.counts))), joined("out.predicate_logits"))
    if mode != "predcls":
        close(encoded.context.object_logits, joined("out.object_logits"))


@NEEDS_CUDA
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_logits_are_the_references_on_cuda(backbone, mode):
    model, batch, joined = golden_case(backbone, mode, [0, 1, 2], "cuda")
    pairs = torch.from_numpy(ragged.ordered_pairs(batch.counts)).cuda()
    with without_tf32():
        logits = model(model.encode(batch.map(torch.Tensor.cuda)), pairs)
    close(logits.cpu(), joined("out.predicate_logits"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("image", [0, 1, 2])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_predictions_are_the_references(backbone, mode, image, device):
    model, batch, joined = golden_case(backbone, mode, [image], device)
    scenes = Scenes.of([Scene("", batch.sizes[0].tolist(), batch.boxes.tolist(), [0] * len(batch.boxes), [])])
    views = SimpleNamespace(scenes=scenes, counts=batch.counts, live_extractor=None, batch=lambda _: (batch, scenes))
    views.on_device = lambda batch, _: batch.map(lambda tensor: tensor.to(device))
    [found] = predict(model, views, Hardware(torch.device(device)))
    for name in ("labels", "scores", "boxes"):
        close(torch.from_numpy(getattr(found, name)), joined(f"post.{name}"))
    ranked = found.constrained().ends[0, : len(found.pairs)].tolist()
    assert ranked == joined("post.pairs").tolist()
    close(
        torch.from_numpy(found.probabilities[list(map(found.pairs.tolist().index, ranked))]),
        joined("post.predicate_probs"),
    )


@pytest.mark.parametrize("image", [0, 1, 2])
@pytest.mark.parametrize("mode", MODES)
def test_trees_are_the_references(mode, image):
    model, batch, joined = golden_case("vctree", mode, [image])
    link_logits = model.encode(batch).context.extras.detach()
    trees = grow_trees(link_logits.sigmoid().numpy(), batch.counts)
    close(link_logits[0], joined("out.pair_logits"))
    assert trees.parent.tolist() == joined("out.binary_parent").tolist()
    assert set(np.flatnonzero(trees.is_right)) == set(joined("out.binary_right").tolist()) - {-1}


def test_late_nms_gives_the_weaker_of_two_overlapping_boxes_its_second_class():
    boxes = np.float32([[0, 0, 9, 9], [0, 0, 9, 4], [0, 0, 9, 3]])[:, None].repeat(2, axis=1)  # IoU 0.5, then 0.4
    assert late_nms(np.float32([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]]), boxes, np.array([3])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("backbone", BACKBONES)
def test_only_motifs_is_taught_the_true_labels(backbone):
    model, batch, _ = golden_case(backbone, "sgcls", [0])
    targets = torch.tensor([3, 0, 5, 0, 7, 9])
    context = model.train().encode(replace(batch, targets=targets)).context
    predicted = context.object_logits[:, 1:].argmax(dim=1) + 1
    close(context.labels, torch.where(targets > 0, targets, predicted) if backbone == "motifs" else predicted)


def test_a_taught_label_reaches_only_the_objects_after_it():
    decoder, objects = SequenceDecoder(torch.randn(5, 4), 3, 8).eval(), torch.randn(3, 3)
    first, second = (decoder([objects], [1, 1, 1], torch.tensor([1, label, 1]))[0] for label in (2, 3))
    assert (first != second).any(dim=1).tolist() == [False, False, True]


def test_the_tree_decoder_draws_the_label_that_it_passes_down_in_training(monkeypatch):
    monkeypatch.setattr(decoders, "DROPOUT", 0)
    torch.manual_seed(0)
    decoder, count = TreeDecoder(torch.randn(3, 4), 3, 8), 2000  # so many like trees, each a root and a child
    levels = Levels.of(grow_trees(np.zeros((count, 2, 2), "f"), np.full(count, 2)), CPU)
    nodes = [torch.ones(2 * count, 3)]
    best, drawn = decoder.eval()(nodes, levels), decoder.train()(nodes, levels)
    as_best = torch.isclose(drawn[count:], best[count:]).all(dim=1).float().mean()
    assert as_best.item() == pytest.approx(best[0, 1:].softmax(dim=0).max().item(), abs=0.04)


def test_saturated_scores_give_a_chain_of_siblings_under_the_first_object():
    trees = grow_trees(np.zeros((3, 4, 4), np.float32), np.array([4, 1, 2]))
    assert trees.parent.tolist() == [-1, 0, 1, 2, -1, -1, 5]
    assert trees.is_right.tolist() == [False, False, True, True, False, False, False]
    assert trees.depth.tolist() == [0, 1, 2, 3, 0, 0, 1]


def test_on_a_tie_the_node_that_joined_first_attaches_first():
    # Root 3 takes 2. Then 3 -> 1 ties with 2 -> 0, and 3 goes first; after that 1 -> 0 is the best.
    scores = np.zeros((1, 4, 4), np.float32)
    scores[0, 3, 2], scores[0, 3, 1], scores[0, 2, 0], scores[0, 1, 0] = 0.9, 0.5, 0.5, 0.7
    assert grow_trees(scores, np.array([4])).parent.tolist() == [1, 2, 3, -1]


def test_the_tree_loss_averages_within_images_and_ignores_padding():
    batch = Batch.of(np.array([2, 3]), np.zeros((5, 4), np.float32), np.ones((2, 2)))
    loss = link_losses(torch.full((2, 3, 3), 2.0), batch, torch.tensor([[0, 1], [4, 2], [2, 4]])).mean()
    related, unrelated = np.log1p(np.exp(-2)), np.log1p(np.exp(2))
    assert loss.item() == pytest.approx(((2 * related + 2 * unrelated) / 4 + (2 * related + 7 * unrelated) / 9) / 2)


def test_images_are_resized_as_the_reference_does():
    sizes = np.array([[331, 247], [247, 331], [500, 281], [64, 64], [2000, 100]])
    assert resized(sizes).tolist() == [[804, 600], [600, 804], [1000, 562], [600, 600], [1000, 50]]
