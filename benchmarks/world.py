"""Synthetic inputs at the reference's sizes: a dataset, a detector with random weights, and cached views."""

import json
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from sgg.config.recipes import on_recipe
from sgg.config.trial import TrialConfig
from sgg.data.formats import coco
from sgg.data.scenes import BACKGROUND, Scene, Scenes
from sgg.data.transforms import in_frame
from sgg.io.tensor_files import save_tensors
from sgg.ops import ragged
from sgg.trial.cache_specs import cache_specs
from sgg.utils.dotted_keys import nest
from sgg.vision.faster_rcnn import FasterRCNN

CLASSES, PREDICATES, RELATIONS = 151, 51, 7  # the first two with background
WIDTH, HEIGHT, APPEARANCE, CHANNELS = 800, 600, 4096, 256
BATCH, TRAINING_OBJECTS, TEST_OBJECTS, DETECTIONS = 12, 12, 13, 80
PHOTO_SIZES = [(800, 600), (800, 600), (900, 600), (900, 600), (800, 800), (1000, 600), (800, 1066), (800, 1200)]
NAMES = [BACKGROUND, *(f"class{n}" for n in range(1, CLASSES))], [BACKGROUND, *(f"p{n}" for n in range(1, PREDICATES))]


def random_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    sides = np.exp(random.uniform(np.log(0.05), np.log(0.9), (count, 2))) * (WIDTH, HEIGHT)
    corners = random.uniform(0, (WIDTH - 1, HEIGHT - 1) - sides)
    return np.hstack([corners, corners + sides]).astype(np.float32)


def random_scene(random: np.random.Generator, name: str, objects: int) -> Scene:
    def long_tailed(end: int, count: int) -> list[int]:
        return np.exp(random.uniform(0, np.log(end), count)).astype(int).tolist()

    subjects = random.integers(objects, size=RELATIONS)
    others = (subjects + random.integers(1, objects, RELATIONS)) % objects
    relations = np.column_stack([subjects, others, long_tailed(PREDICATES, RELATIONS)]).tolist()
    boxes = random_boxes(random, objects).round().tolist()
    return Scene(name, (WIDTH, HEIGHT), boxes, long_tailed(CLASSES, objects), relations)


def detection_scores(random: np.random.Generator, count: int) -> np.ndarray:
    return np.exp(random.uniform(np.log(0.01), 0, count)).astype(np.float32)


def write_annotations(root: Path, split: str, scenes: list[Scene]) -> None:
    (root / split).mkdir(parents=True)
    document = {"info": {"synthetic": True}, **coco.document(scenes, *NAMES)}
    (root / split / coco.FILE_NAME).write_text(json.dumps(document))


class World:
    """In a `varied` one, images differ in size and in their number of objects, and SGDet can be trained."""

    def __init__(self, folder: Path, *, varied: bool = False) -> None:
        self.out, self.data, self.detector = folder / "out", folder / "data", folder / "detector.safetensors"
        self.random, self.varied = np.random.default_rng(0), varied
        for split, images, objects in (("train", 240, TRAINING_OBJECTS), ("val", 12, TEST_OBJECTS), ("test", 2, 2)):
            counts = self.random.integers(2, 2 * objects - 1, images) if varied else [objects] * images
            scenes = [random_scene(self.random, f"{split}{n}.jpg", int(count)) for n, count in enumerate(counts)]
            if varied:
                scenes = [scene._replace(size=size) for scene, size in zip(scenes, cycle(PHOTO_SIZES))]
            write_annotations(self.data, split, scenes)
            for scene in scenes:
                noise = Image.fromarray(self.random.integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8))
                noise.resize((int(scene.size[0]), int(scene.size[1]))).save(self.data / split / scene.name)
        self._write_detector()

    def config(self, backbone: str, mode: str, features: str, **changes: Any) -> TrialConfig:
        """The shipped defaults, with its views in the cache."""
        axes = {"data": f"coco:{self.data}", "backbone": backbone, "mode": mode, "seed": 0, "features": features}
        given = {"vision.detector": self.detector, "train.batch_size": BATCH, "camodule.rules": False}
        config = TrialConfig.parse(nest(on_recipe(axes | given | changes)))
        for shard in (shard for views in cache_specs(config) for shard in views.shards):
            if not shard.file(self.out).exists():
                views = shard.spec
                truth = views.dataset.splits[views.split].take(np.arange(shard.start, shard.stop))
                view = self._detections(truth, views.training) if views.detected else {"boxes": truth.boxes}
                counts = np.full(len(truth), len(view["boxes"]) // len(truth)) if views.detected else truth.box_counts
                if views.appearance:
                    shape = len(view["boxes"]), APPEARANCE
                    view["appearance"] = self.random.standard_normal(shape, np.float32).clip(0).astype(np.float16)
                by_image = np.split(np.arange(counts.sum()), counts.cumsum()[:-1])
                rows = np.concatenate([np.tile(each, views.views_per_image) for each in by_image])
                columns = {name: column[rows] for name, column in view.items()}
                columns["offsets"] = ragged.offsets_of(counts.repeat(views.views_per_image))
                save_tensors(shard.file(self.out), {k: torch.from_numpy(v) for k, v in columns.items()}, {})
        return config

    def _detections(self, truth: Scenes, training: bool) -> dict[str, np.ndarray]:
        count = len(truth) * (2 if training and not self.varied else DETECTIONS)
        boxes, scores = random_boxes(self.random, count), detection_scores(self.random, count)
        probabilities = np.full((count, CLASSES), 1e-9, np.float32)
        probabilities[:, 0] += 1 - scores
        probabilities[np.arange(count), self.random.integers(1, CLASSES, count)] = scores
        view = {"boxes": boxes, "logits": np.log(probabilities)}
        if not training:
            return view | {"class_boxes": boxes[:, None].repeat(CLASSES, 1)}
        assigned = np.zeros(count, int)
        if self.varied:  # the first of an image's detections are its true objects
            found = DETECTIONS * ragged.owners(truth.box_counts) + ragged.positions(truth.box_counts)
            boxes[found], assigned[found] = in_frame(truth).boxes, truth.labels
        return view | {"assigned": assigned}

    def _write_detector(self) -> None:
        """ResNeXt-101-32x8d with FPN."""
        shapes = {f"body.layer{n}.{block}.": (1,) for n, size in enumerate((3, 4, 23, 3), 1) for block in range(size)}
        sized = {"body.layer1.0.conv2.weight": (256, 8), "classify.weight": (CLASSES, APPEARANCE)}
        sized |= {"proposal_hidden.weight": (CHANNELS, 1), "objectness.weight": (4, 1)}
        torch.manual_seed(0)
        weights = FasterRCNN(
            {name: torch.empty(shape) for name, shape in [*shapes.items(), *sized.items()]}
        ).state_dict()
        weights["body.bn1.weight"] /= 100  # so that activations stay of the order of 1
        for name in [name for name in weights if name.endswith("bn3.weight")]:
            weights[name] /= 10
        save_file(weights, self.detector)
