"""A split as a model sees it in one mode. This is the one place that decides what a batch may hold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from sgg.data.batch import Batch
from sgg.data.scenes import Scenes
from sgg.data.transforms import in_frame
from sgg.vision.feature_cache import ViewReader
from sgg.vision.linear_probe import Probe
from sgg.vision.live_extractor import LiveExtractor


@dataclass(frozen=True)
class BatchSource:
    scenes: Scenes  # with usable boxes only
    mode: str
    training: bool
    stored: ViewReader | None = None
    probe: Probe | None = None
    live_extractor: LiveExtractor | None = None  # with live features

    @cached_property
    def counts(self) -> np.ndarray:
        """[I] the fewest objects in any view of each image."""
        return self.stored.counts.min(axis=1) if self.stored else self.scenes.box_counts

    def batch(self, images: np.ndarray, flipped: np.ndarray | bool = False) -> tuple[Batch, Scenes]:
        """The model's input, on the host, and the ground truth in the same frame. Each image must have an object."""
        truth, flipped = in_frame(self.scenes.take(images), flipped), np.broadcast_to(flipped, len(images))
        view = self.stored.read(images, flipped) if self.stored else {"boxes": truth.boxes}
        counts = self.stored.counts[images, flipped.astype(np.int64)] if self.stored else truth.box_counts
        known = {"appearance": view["appearance"]} if "appearance" in view and not self.live_extractor else {}
        if self.mode == "predcls":
            known["labels"] = truth.labels
        else:
            known["logits"] = self.probe.logits(view) if self.probe else view["logits"]
            if self.training:
                known["targets"] = view["assigned"] if self.mode == "sgdet" else truth.labels
            elif self.mode == "sgdet":
                stored = view.get("class_boxes")  # other detectors' boxes are the same for every class
                known["class_boxes"] = (
                    view["boxes"][:, None].repeat(known["logits"].shape[1], 1) if stored is None else stored
                )
        batch = Batch.of(counts, view["boxes"], truth.sizes, **known)
        return replace(batch, stacks=self.live_extractor.load(images, flipped)) if self.live_extractor else batch, truth

    def on_device(self, batch: Batch, device: torch.device) -> Batch:
        batch = batch.map(lambda tensor: tensor.to(device, non_blocking=True))
        return replace(batch, maps=self.live_extractor.feature_maps(batch.stacks)) if self.live_extractor else batch
