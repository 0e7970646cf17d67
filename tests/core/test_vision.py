"""The frozen models and the live features, against the reference's outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.ops import roi_align

from sgg.data.batch import Batch
from sgg.data.image_io import open_image
from sgg.data.scenes import Scene, Scenes
from sgg.data.transforms import in_frame
from sgg.errors import InputError
from sgg.io.reference_weights import fill, renamed
from sgg.models import reference_checkpoint as reference
from sgg.models.features.live import LiveFeatures, box_masks
from sgg.runtime.precision import without_tf32
from sgg.vision import faster_rcnn
from sgg.vision.config import VisionConfig
from sgg.vision.extract import load_extractor
from sgg.vision.extractor import FeatureMaps, ImageStack
from sgg.vision.faster_rcnn import FasterRCNN
from sgg.vision.linear_probe import Probe
from sgg.vision.roi_pooling import Pooler
from tests.helpers import DEVICES, GOLDEN

MODELS = GOLDEN / "models"
SIZE = np.array([331, 247])


def close(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected.to(actual), atol=tolerance, rtol=0)


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    with without_tf32():
        yield request.param


@pytest.fixture(scope="module")
def detector(device):
    return FasterRCNN.load(MODELS / "detector.weights.safetensors").eval().requires_grad_(False).to(device)


@pytest.fixture(scope="module")
def expected(device):
    return load_file(MODELS / "detector.outputs.safetensors", device)


@pytest.fixture(scope="module")
def seen(detector):
    """The golden image's maps, and what passed through the body on the way."""
    passed = {}
    hooks = [detector.body.conv1.register_forward_pre_hook(lambda _, inputs: passed.update(image=inputs[0][0]))]
    hooks.append(detector.pyramid.register_forward_pre_hook(lambda _, inputs: passed.update(inputs[0])))
    [stack] = detector.stacks([detector.picture(open_image(MODELS / "detector.png"), SIZE, 600)])
    maps = detector.extract_maps(stack)
    for hook in hooks:
        hook.remove()
    return maps, passed


def test_the_input_and_the_feature_maps(seen, expected):
    maps, passed = seen
    assert list(maps.size) == expected["image.size"].tolist()
    assert list(passed["image"].shape[:0:-1]) == expected["image.padded_size"].tolist()
    close(passed["image"][:, ::7, ::7], expected["image.sample"], 1e-4)
    for number, (level, step) in enumerate(zip(maps.levels, (8, 4, 2, 1, 1), strict=True), 2):
        assert list(level.shape[1:]) == expected[f"P{number}.shape"].tolist()
        close(level[0, :, ::step, ::step], expected[f"P{number}.sample"], 1e-3)
        close(level[0].mean(dim=(1, 2)), expected[f"P{number}.mean"], 1e-4)
        close(level[0].square().mean(dim=(1, 2)).sqrt(), expected[f"P{number}.rms"], 1e-4)
        if number < 6:
            close(passed[f"layer{number - 1}"][0, :8, ::step, ::step], expected[f"C{number}.sample"], 1e-3)


def test_proposals_and_detections(detector, seen, expected):
    maps, _ = seen
    boxes, scores = detector.propose(maps)
    distances, rows = torch.cdist(expected["proposals.boxes"], boxes, p=torch.inf).min(dim=1)
    assert (len(boxes), len(rows.unique())) == (1000, 1000)
    assert distances.max() < 0.05
    close(scores[rows], expected["proposals.scores"], 1e-4)
    close(detector.classify(detector.box_features(maps, boxes[rows])), expected["proposals.class_logits"], 1e-2)

    found = detector.detect(maps, boxes, 80)
    close(found.proposals, expected["proposals.boxes"][expected["detections.proposal_index"]], 0.05)
    close(found.boxes, expected["detections.boxes"], 0.1)
    close(found.class_boxes, expected["detections.boxes_per_class"], 0.1)
    close(found.logits, expected["detections.logits"], 1e-2)
    assert torch.equal(found.class_boxes[range(80), expected["detections.labels"]], found.boxes)
    close(found.logits.softmax(dim=1)[range(80), expected["detections.labels"]], expected["detections.scores"], 2e-3)


def test_given_boxes(detector, seen, expected, device):
    maps, _ = seen
    scene = Scenes.of([Scene("", SIZE, expected["given.boxes_original"].tolist(), [1] * 7, [])])
    boxes = torch.from_numpy(in_frame(scene).boxes).to(device)
    close(boxes, expected["given.boxes"], 1e-3)
    assert (Pooler([maps], 4).level_of(boxes, boxes.new_zeros(7).long()) + 2).tolist() == expected[
        "given.levels"
    ].tolist()
    close(detector.box_features(maps, boxes), expected["given.features"], 1e-3)
    close(detector.classify(detector.box_features(maps, boxes)), expected["given.logits"], 1e-3)


def test_the_limits_that_the_golden_case_does_not_reach(detector, seen, monkeypatch, device):
    maps, _ = seen
    grown = faster_rcnn._decode(
        torch.tensor([[5000.0, 5000, 5015, 5015]]), torch.tensor([[0.0, 0, 9, 0]]), (9999, 9999)
    )
    close(grown, torch.tensor([[4508, 5000, 5507, 5015]]), 1e-2)  # 16 pixels grow to 1,000 at most

    apart = torch.tensor([[x, 0, x + 20, 20] for x in (0, 100, 200, 300)], dtype=torch.float32, device=device)
    logits = apart.new_zeros(4, 12)
    logits[:, 0], logits[:, 1] = 20, torch.tensor([10, 19, 20, 21])  # the first scores below 0.01
    monkeypatch.setattr(detector.classify, "forward", lambda _: logits)
    monkeypatch.setattr(detector.class_deltas, "forward", lambda _: apart.new_zeros(4, 48))
    assert torch.equal(detector.detect(maps, apart, 80).proposals, apart[1:])
    monkeypatch.setattr(faster_rcnn, "DETECTIONS_PER_CLASS", 2)  # keeps the first, not the best
    assert torch.equal(detector.detect(maps, apart, 80).proposals, apart[1:3])


def unzoomed(places):
    return ImageStack(None, None, np.ones((len(places), 4), np.float32), places)


@pytest.mark.parametrize("aligned", [False, True])
def test_pooling_equals_torchvisions_on_maps_of_different_sizes_and_past_their_edges(aligned):
    torch.manual_seed(0)
    wide, tall = torch.randn(2, 3, 5, 9), torch.randn(1, 3, 8, 4)
    stacks = [
        FeatureMaps([wide], [(2, 4)], unzoomed([0, 2]), aligned),
        FeatureMaps([tall], [(2, 4)], unzoomed([1]), aligned),
    ]
    corners, images = 24 * torch.rand(60, 2) - 4, torch.arange(60) % 3
    boxes = torch.cat([corners, corners + 20 * torch.rand(60, 2) ** 3], dim=1)
    pooled = Pooler(stacks, 1).on_all_levels(boxes, images)
    for image, level in enumerate([wide[:1], tall, wide[1:]]):
        cells = boxes[images == image] / torch.tensor([2, 4, 2, 4])
        close(pooled[images == image], roi_align(level, [cells], 7, 1.0, 2, aligned), 1e-5)


def test_an_images_maps_do_not_depend_on_its_batch(detector, device):
    image = open_image(MODELS / "detector.png")
    pictures = [detector.picture(image, np.array(size), 64) for size in ((100, 80), (80, 100), (110, 80))]
    stacks = detector.stacks(pictures)
    assert [stack.places for stack in stacks] == [[0, 2], [1]]
    together, boxes = (
        Pooler(list(map(detector.extract_maps, stacks)), 4),
        torch.tensor([[0.0, 0, 590, 590]], device=device),
    )
    places = torch.arange(3, device=device)[:, None]
    for place, picture in enumerate(pictures):
        alone = Pooler([detector.extract_maps(*detector.stacks([picture]))], 4).on_all_levels(boxes, places[0])
        close(together.on_all_levels(boxes, places[place]), alone, 1e-4)


def test_the_box_mlp_and_the_union_extractor(device):
    case = load_file(MODELS / "union.safetensors", device)
    features = LiveFeatures([8] * 4, 8, 48, pyramid=True).eval().to(device)
    weights = renamed({name.removeprefix(reference.PREFIX): value for name, value in case.items()}, reference.COMMON)
    fill(features, {name.removeprefix("features."): value for name, value in weights.items()}, "")

    def joined(key):
        return torch.cat([case[f"{image}.{key}"] for image in (0, 1)])

    strides = [(stride, stride) for stride in (4, 8, 16, 32)]
    levels = [case[f"in.P{k}"].float() for k in (2, 3, 4, 5)]
    batch = Batch.of(np.array([6, 3]), joined("in.boxes").cpu().numpy(), joined("in.size").cpu().numpy().reshape(2, 2))
    batch = batch.map(lambda tensor: tensor.to(device))
    batch = replace(batch, maps=Pooler([FeatureMaps(levels, strides, unzoomed([0, 1]), False)], 4))
    pairs = torch.cat([case["0.in.pairs"], case["1.in.pairs"] + 6])
    assert (batch.maps.level_of(batch.boxes, batch.images) + 2).tolist() == joined("mid.levels").tolist()
    assert torch.equal(box_masks(batch)[pairs], joined("mid.masks").float())
    close(features.masks(box_masks(batch)[pairs]), joined("mid.mask_features"), 1e-4)
    close(features.objects(batch), joined("out.visual"), 1e-4)
    close(features.pairs(batch, None, pairs), joined("out.union"), 1e-4)


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    weights, path = load_file(MODELS / "detector.weights.safetensors"), tmp_path / "model.pth"
    with pytest.raises(InputError, match="detects 11 classes, and this dataset has 150"):
        load_extractor(VisionConfig(detector=MODELS / "detector.weights.safetensors"), 151)
    del weights["backbone.body.layer2.1.conv1.weight"]
    torch.save({"model": weights}, path)
    with pytest.raises(InputError, match=r"lacks the weights for body\.layer2\.1\.conv1"):
        FasterRCNN.load(path)
    halved = {f"roi_heads.box.feature_extractor.fc6.{name}": torch.zeros(96, 784) for name in ("weight", "bias")}
    torch.save({"model": load_file(MODELS / "detector.weights.safetensors") | halved}, tmp_path / "attributes.pth")
    with pytest.raises(InputError, match="ATTRIBUTE_ON"):
        FasterRCNN.load(tmp_path / "attributes.pth")
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(InputError, match="cut short"):
        FasterRCNN.load(path)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"])
def test_any_kind_of_timm_model_describes_boxes_where_they_are(name):
    extractor = load_extractor(VisionConfig(backbone=name, pretrained=False), 2)
    image = Image.new("RGB", (300, 200), "red")
    image.paste("blue", (200, 0, 300, 200))
    left, right = [0, 200, 200, 400], [699, 200, 899, 400]  # in the frame of 900 x 600
    stacks = (extractor.stacks([extractor.picture(image, np.array([300, 200]), 200, flip)]) for flip in (False, True))
    plain, flipped = (
        extractor.box_features(extractor.extract_maps(*each), torch.tensor([left, right]).float()) for each in stacks
    )
    assert plain.shape == (2, extractor.width)
    assert torch.cdist(plain, flipped).argmin(dim=1).tolist() == [1, 0]


def test_the_probe_learns_and_takes_in_a_detectors_scores_and_labels():
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(1, 4, (400,), generator=random)
    features = (torch.randn(400, 8, generator=random) / 4 + torch.eye(8)[labels] + 50).half()
    probe = Probe.fit(features[:300], labels[:300], 4)
    assert (probe.logits({"appearance": features[300:].numpy()}).argmax(axis=1) == labels[300:].numpy()).mean() > 0.9
    view = {"appearance": features[:2].numpy(), "scores": np.array([0.25, 0.5], "f"), "labels": np.array([0, 4])}
    beliefs = np.exp(probe.logits(view))
    assert beliefs[:, 0] == pytest.approx([0.75, 0.5])
    assert beliefs[:, 1:].argmax(axis=1).tolist() == [labels[0] - 1, 3]
    assert beliefs.sum(axis=1) == pytest.approx([1, 1])
