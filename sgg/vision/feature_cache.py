"""The cache of views: what the frozen models make of each image. This module imports no torch.

A view is an image, perhaps flipped, with one set of boxes: the ground truth's or detected ones. Training views and
evaluation views never share a folder, because detections for training have seen the ground truth. A shard holds:

    offsets      [views + 1]   views run image by image, the flipped one second
    boxes        [n, 4]        float32, in the model's frame
    appearance   [n, width]    float16; only where it is needed
    logits       [n, C + 1]    from the reference's detector; other detectors give `scores` and `labels` [n]
    class_boxes  [n, C + 1, 4] float32; the reference's detections, for evaluation
    assigned     [n]           detections for training
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from sgg.data.image_index import index_images
from sgg.data.scenes import Dataset
from sgg.data.source import Source
from sgg.io.files import digest, open_arrays
from sgg.ops import ragged
from sgg.vision.config import VisionConfig

VERSION = 2  # part of every key: raise it with any change to what is extracted
FEWEST_IMAGES_PER_SHARD, MOST_SHARDS = 32, 256


@dataclass(frozen=True)
class ViewKind:
    vision: VisionConfig
    training: bool
    detected: bool  # or the boxes are given
    appearance: bool

    @property
    def flips(self) -> tuple[bool, ...]:
        return (False, True) if self.training and self.vision.flip else (False,)


class ViewReader(Protocol):
    """Some images' views, wherever they are kept."""

    @property
    def counts(self) -> np.ndarray:
        """[I, views of an image] the number of boxes in each view."""

    def read(self, images: np.ndarray, flipped: np.ndarray | bool = False) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class CacheSpec(ViewKind):
    """One kind of view of one split."""

    source: Source
    split: str

    @property
    def dataset(self) -> Dataset:
        return self.source.load()

    @property
    def views_per_image(self) -> int:
        return len(self.flips)

    @cached_property
    def key(self) -> str:
        """A hash of the content. Relations have no part in it, and ground truth none in detections for evaluation."""
        scenes = self.dataset.splits[self.split]
        annotations = [scenes.sizes]
        if self.training or not self.detected:
            annotations += [scenes.boxes, scenes.box_offsets, scenes.labels]
        content = [hashlib.sha256(array.tobytes()).hexdigest() for array in annotations], scenes.names.tolist()
        vision = (
            self.vision.used(self.detected) | {"flip": self.views_per_image},
            self.vision.fingerprints(self.detected),
        )
        dataset, ids = self.dataset, None  # how another detector's output is matched to images and classes
        if self.detected and self.vision.backbone:
            ids = dataset.image_ids, self.vision.box_labels and (dataset.classes, list(dataset.labels_by_id))
        kind = self.training, self.detected, self.appearance
        return digest([VERSION, content, index_images(self.source, self.split).fingerprint, vision, ids, kind])

    @cached_property
    def shards(self) -> list[Shard]:
        count = len(self.dataset.splits[self.split])
        step = max(FEWEST_IMAGES_PER_SHARD, -(-count // MOST_SHARDS))
        return [Shard(self, start, min(start + step, count)) for start in range(0, count, step)]

    def folder(self, out: Path) -> Path:
        return out / "features" / f"{'training' if self.training else 'evaluation'}-{self.key}"

    def is_in(self, out: Path) -> bool:
        return all(shard.file(out).exists() for shard in self.shards)

    def bytes_per_image(self, width: int) -> float:
        """An upper estimate, for an extractor of this width."""
        scenes, classes = self.dataset.splits[self.split], len(self.dataset.classes)
        boxes = self.vision.max_detections if self.detected else scenes.box_counts.mean()
        per_class = 4 + 16 * (self.detected and not self.training) if self.vision.detector else 0
        return self.views_per_image * boxes * (36 + 2 * width * self.appearance + per_class * classes)


@dataclass(frozen=True)
class Shard:
    """Images `start` to `stop` of a set: the unit of extraction."""

    spec: CacheSpec
    start: int
    stop: int

    @property
    def key(self) -> str:
        return f"{self.spec.key}-{self.start}"

    def file(self, out: Path) -> Path:
        return self.spec.folder(out) / f"{self.start:07d}.safetensors"

    def __str__(self) -> str:
        boxes = "detections" if self.spec.detected else "ground-truth boxes"
        return f"extract {self.spec.source.name} {self.spec.split}, {boxes}, images {self.start + 1} to {self.stop}"


class CacheReader:
    """A set whose shards are all extracted. They are memory-mapped, and only the rows that are asked for are read."""

    def __init__(self, spec: CacheSpec, out: Path) -> None:
        self._files = [open_arrays(shard.file(out), "Delete it to extract it again.") for shard in spec.shards]
        self._offsets = [file.get_tensor("offsets") for file in self._files]
        self.columns = set(self._files[0].keys()) - {"offsets"}
        self.counts = np.concatenate([np.diff(each) for each in self._offsets]).reshape(-1, spec.views_per_image)
        sizes = np.array([len(each) - 1 for each in self._offsets])
        self._places = np.stack([ragged.owners(sizes), ragged.positions(sizes)], axis=1).reshape(*self.counts.shape, 2)

    def read(self, images: np.ndarray, flipped: np.ndarray | bool = False) -> dict[str, np.ndarray]:
        """Each column, joined over some views that have at least one box."""
        places = self._places[images, np.asarray(flipped, np.int64)].tolist()
        rows = [(self._files[shard], slice(*self._offsets[shard][view : view + 2].tolist())) for shard, view in places]
        return {name: np.concatenate([file.get_slice(name)[span] for file, span in rows]) for name in self.columns}
