"""Filling the cache: running the frozen models over a shard's images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from sgg.data.detections import NO_BOXES, DetectedBoxes, read_detections, require_coverage
from sgg.data.image_index import index_images
from sgg.data.sampling import assign_labels
from sgg.data.scenes import Scenes
from sgg.data.source import Source
from sgg.data.transforms import in_frame, mirrored
from sgg.errors import DataChanged, InputError
from sgg.io.files import FileWatcher
from sgg.io.tensor_files import save_tensors
from sgg.ops import ragged
from sgg.ops.boxes import clip, has_area
from sgg.runtime.precision import without_tf32
from sgg.vision.config import VisionConfig
from sgg.vision.extractor import Extractor, FeatureMaps
from sgg.vision.faster_rcnn import FasterRCNN, suppress
from sgg.vision.feature_cache import CacheSpec, Shard, ViewKind

PROPOSAL_NMS = 0.7
CPU = torch.device("cpu")

BoxSource = Callable[[Image.Image, Scenes], DetectedBoxes]


def load_extractor(vision: VisionConfig, num_classes: int, *, weights: bool = True) -> Extractor:
    """The frozen network, which is shared within a process.

    Without `weights` it is only good for its sizes, and nothing is downloaded.
    """
    content = tuple(vision.fingerprints(False).values())
    extractor = _extractor(vision.detector, content, vision.backbone, vision.pretrained and (weights or bool(content)))
    if isinstance(extractor, FasterRCNN) and extractor.num_classes != num_classes:
        raise InputError(
            f"{vision.detector} detects {extractor.num_classes - 1} classes, and this dataset has {num_classes - 1}. "
            "Give the checkpoint that was trained for it, or use vision.backbone."
        )
    return extractor


@lru_cache(maxsize=3)
def _extractor(detector: Path | None, _content: tuple[str, ...], backbone: str | None, pretrained: bool) -> Extractor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for a backbone that is not pretrained
        if detector:
            extractor: Extractor = FasterRCNN.load(detector)
        else:
            from sgg.vision.timm_backbone import TimmBackbone

            extractor = TimmBackbone(str(backbone), pretrained)
    return extractor.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def load_box_source(views: CacheSpec, device: torch.device = CPU) -> BoxSource | None:
    """What detects boxes in an image, for the sets that the extractor does not do that for."""
    if not (views.detected and views.vision.backbone):
        return None
    vision, content = views.vision, (views.source.fingerprint(), *views.vision.fingerprints(True).values())
    if not vision.detections:
        return _cached_hf_box_source(vision, tuple(views.dataset.classes), device, content)
    found = _detections(vision.detections, views.source, vision, content)
    require_coverage(found, views.dataset, views.split, vision.detections, gaps=vision.detection_gaps)
    return lambda image, scene: found.get(scene.names[0], NO_BOXES)


@lru_cache(maxsize=1)
def _detections(
    path: Path, source: Source, vision: VisionConfig, _content: tuple[str, ...]
) -> dict[str, DetectedBoxes]:
    return read_detections(path, source.load(), labelled=vision.box_labels, gaps=vision.detection_gaps)


@lru_cache(maxsize=1)
def _cached_hf_box_source(
    vision: VisionConfig, classes: tuple[str, ...], device: torch.device, _content: tuple[str, ...]
) -> BoxSource:
    return hf_box_source(vision, classes, device)


def hf_box_source(vision: VisionConfig, classes: Sequence[str], device: torch.device) -> BoxSource:
    from sgg.vision.hf_detector import HFDetector

    detector = HFDetector(str(vision.hf_detector), classes if vision.box_labels else None, device)
    return lambda image, scene: detector(image, scene.sizes[0], vision.image_size)


def extract(shard: Shard, out: Path, device: torch.device) -> None:
    """Write a shard, unless it is there or another process gets to it first."""
    file, views = shard.file(out), shard.spec
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.stem}.lock")):
        if file.exists():
            return
        watch = FileWatcher([*views.source.files().values(), *views.vision.files(views.detected)])
        if replace(views).key != views.key:  # a copy works its key out afresh
            raise DataChanged
        dataset, images = views.dataset, index_images(views.source, views.split)
        scenes = dataset.splits[views.split].take(np.arange(shard.start, shard.stop)).usable()
        extractor = load_extractor(views.vision, len(dataset.classes)).to(device)
        box_source = load_box_source(views, device)
        rows = []
        for scene in (scenes.take(np.array([image])) for image in range(len(scenes))):
            image = images.image(scene.names[0], scene.sizes[0])
            rows += views_of(views, extractor, image, scene, box_source)
        columns = {name: torch.cat([row[name].cpu() for row in rows]) for name in rows[0]}
        if not all(column.isfinite().all() for column in columns.values()):
            raise InputError(f"The frozen model's output is not finite ({shard}). Check its weights.")
        offsets = torch.from_numpy(ragged.offsets_of([len(row["boxes"]) for row in rows]))
        watch.require_unchanged()
        save_tensors(file, columns | {"offsets": offsets}, {})


@torch.no_grad()
@without_tf32()
def views_of(
    kind: ViewKind, extractor: Extractor, image: Image.Image, scene: Scenes, box_source: BoxSource | None
) -> list[dict[str, torch.Tensor]]:
    """The views of one image. They are computed in float32 on every device, since one key stands for them on all."""
    found, views = box_source(image, scene) if box_source else None, []
    for flipped in kind.flips:
        [stack] = extractor.stacks([extractor.picture(image, scene.sizes[0], kind.vision.image_size, flipped)])
        views.append(_view(kind, extractor, extractor.extract_maps(stack), scene, flipped, found))
    return views


def _view(
    kind: ViewKind, extractor: Extractor, maps: FeatureMaps, scene: Scenes, flipped: bool, found: DetectedBoxes | None
) -> dict[str, torch.Tensor]:
    framed, device = in_frame(scene, flipped), maps.levels[0].device
    true_boxes = torch.from_numpy(framed.boxes).to(device)
    added = true_boxes if kind.training else true_boxes[:0]  # the only way from ground truth into detections
    if not kind.detected:
        view, proposals = {"boxes": true_boxes}, true_boxes
    elif isinstance(extractor, FasterRCNN):
        detections = extractor.detect(maps, torch.cat([extractor.propose(maps)[0], added]), kind.vision.max_detections)
        view, proposals = {"boxes": detections.boxes, "logits": detections.logits}, detections.proposals
        if not kind.training:
            view["class_boxes"] = detections.class_boxes
    else:
        assert found is not None
        boxes = clip(found.boxes * np.tile(framed.sizes / scene.sizes, 2), framed.sizes)
        found = found._replace(boxes=mirrored(boxes, framed.sizes[0, 0]) if flipped else boxes)
        view = _proposals(found, added, kind.vision.max_detections)
        proposals = view["boxes"]
    if kind.detected and kind.training:
        view["assigned"] = torch.from_numpy(assign_labels(proposals.cpu().numpy(), framed.boxes, framed.labels))
    appearance = extractor.box_features(maps, view["boxes"])
    if isinstance(extractor, FasterRCNN) and not kind.detected:
        view["logits"] = extractor.classify(appearance)
    if kind.appearance:
        view["appearance"] = appearance.half()
    return view


def _proposals(found: DetectedBoxes, added: torch.Tensor, most: int) -> dict[str, torch.Tensor]:
    """The added boxes, which are certain and have no label, and then the best that are no near-copy of a better one."""
    boxes, scores, labels = (torch.from_numpy(each[has_area(found.boxes)]).to(added.device) for each in found)
    kept = suppress(boxes, scores, PROPOSAL_NMS)
    return {
        "boxes": torch.cat([added, boxes[kept]])[:most],
        "scores": torch.cat([scores.new_ones(len(added)), scores[kept]])[:most],
        "labels": torch.cat([labels.new_zeros(len(added)), labels[kept]])[:most],
    }
