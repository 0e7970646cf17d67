import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from sgg import ragged
from sgg.data.batch import Batch, resized
from sgg.data.scenes import Scenes
from sgg.data.statistics import Statistics
from sgg.features.base import Features
from sgg.models.relation import RelationModel
from sgg.models.trees import grow_trees
from sgg.models.vctree import link_loss
from sgg.training.build import build_backbone, build_head
from tests.core.reference_weights import load_reference_weights
from tests.helpers import GOLDEN, tiny_config

BACKBONES = ["motifs", "vctree", "transformer"]
CPU = torch.device("cpu")


class GivenFeatures(Features):
    object_width = 48

    def __init__(self, visual, union):
        super().__init__()
        self.visual, self.union = visual, union

    def objects(self, batch):
        return self.visual

    def pairs(self, batch, pairs):
        return self.union


def golden_case(backbone, images):
    """The reference's model, a batch of its images, and a function that joins their stored tensors."""
    case = load_file(GOLDEN / "models" / f"{backbone}-predcls.safetensors")

    def joined(key):
        return torch.cat([case[f"{image}.{key}"] for image in images])

    widths = {"hidden": 32, "pair": 48, "heads": 4, "feed_forward": 40, "object_layers": 4, "edge_layers": 2}
    config = tiny_config(backbone=backbone, **{f"model__{name}": width for name, width in widths.items()})
    counts = Statistics(Scenes.of([]), 12, 8)
    model = RelationModel(
        GivenFeatures(joined("in.visual"), joined("in.union")),
        build_backbone(config, counts, torch.zeros(12, 16), visual_width=48),
        build_head(config, counts),
        nn.Parameter(torch.zeros(12, 12, 8)),
        None,
    )
    load_reference_weights(model, backbone, load_file(GOLDEN / "models" / f"{backbone}-weights.safetensors"))
    sizes = np.array([len(case[f"{image}.in.boxes"]) for image in images])
    boxes, frames, labels = (joined(f"in.{key}").numpy() for key in ("boxes", "size", "labels"))
    return model.eval(), Batch.of(boxes, frames.reshape(-1, 2), labels, sizes, CPU), joined


@pytest.mark.parametrize("images", [[0], [1], [2], [0, 1, 2], [2, 0, 2, 1]], ids=str)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_logits_are_the_references(backbone, images):
    model, batch, joined = golden_case(backbone, images)
    edges = model.backbone(batch, joined("in.visual")).edges
    logits = model(model.encode(batch), torch.from_numpy(ragged.ordered_pairs(batch.counts)))
    torch.testing.assert_close(edges, joined("mid.edge_context"), atol=1e-4, rtol=0)
    torch.testing.assert_close(logits, joined("out.predicate_logits"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("image", [0, 1, 2])
def test_trees_are_the_references(image):
    model, batch, joined = golden_case("vctree", [image])
    link_logits = model.encode(batch).link_logits.detach()
    trees = grow_trees(link_logits.sigmoid().numpy(), batch.counts)
    torch.testing.assert_close(link_logits[0], joined("out.pair_logits"), atol=1e-4, rtol=0)
    assert trees.parent.tolist() == joined("out.binary_parent").tolist()
    assert set(np.flatnonzero(trees.is_right)) == set(joined("out.binary_right").tolist()) - {-1}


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
    batch = Batch.of(np.zeros((5, 4), np.float32), np.ones((2, 2)), np.ones(5, int), np.array([2, 3]), CPU)
    loss = link_loss(torch.full((2, 3, 3), 2.0), batch, torch.tensor([[0, 1], [4, 2], [2, 4]]))
    related, unrelated = np.log1p(np.exp(-2)), np.log1p(np.exp(2))
    assert loss.item() == pytest.approx(((2 * related + 2 * unrelated) / 4 + (2 * related + 7 * unrelated) / 9) / 2)


def test_images_are_resized_as_the_reference_does():
    sizes = np.array([[331, 247], [247, 331], [500, 281], [64, 64], [2000, 100]])
    assert resized(sizes).tolist() == [[804, 600], [600, 804], [1000, 562], [600, 600], [1000, 50]]
