"""Boxes from a Hugging Face object detector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from sgg.data.detections import DetectedBoxes
from sgg.data.transforms import LONG_SIDE, SHORT_SIDE
from sgg.errors import InputError, abridged

LOWEST_SCORE = 0.01


class HFDetector:
    """A Hugging Face detector.

    With `classes`, its labels are matched to the dataset's by name. Without, its boxes are plain proposals.
    """

    def __init__(self, name: str, classes: Sequence[str] | None, device: torch.device) -> None:
        try:
            import transformers
        except ImportError:
            raise InputError(
                "vision.hf_detector needs the transformers package: install this one's 'hf' extra."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self.model = transformers.AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise InputError(f"vision.hf_detector: '{name}' cannot be loaded. {error!s:.300}") from error
        self.model.to(device).eval()
        ours = {each.lower(): label for label, each in enumerate(classes or ()) if label}
        theirs = {index: each.lower() for index, each in self.model.config.id2label.items()}
        if unknown := ours.keys() - set(theirs.values()):
            raise InputError(f"vision.box_labels is true, but '{name}' does not know {abridged(sorted(unknown))}.")
        self.labels = {index: ours.get(each, 0) for index, each in theirs.items()}

    @torch.no_grad()
    def __call__(self, image: Image.Image, size: np.ndarray, image_size: int) -> DetectedBoxes:
        """Boxes in the frame of `size`, the image's stated width and height."""
        inputs = self.processor(images=image, return_tensors="pt", **self._options(image_size)).to(self.model.device)
        frame = size[::-1].astype(float)
        if "pixel_mask" in inputs:  # its boxes are fractions of the padded input
            [mask] = inputs["pixel_mask"]
            frame *= np.divide(mask.shape, [int(mask[:, 0].sum()), int(mask[0].sum())])
        [found] = self.processor.post_process_object_detection(
            self.model(**inputs), threshold=LOWEST_SCORE, target_sizes=[frame.tolist()]
        )
        labels = np.array([self.labels.get(index, 0) for index in found["labels"].tolist()], np.int64)
        return DetectedBoxes(found["boxes"].cpu().numpy(), found["scores"].cpu().numpy(), labels)

    def _options(self, image_size: int) -> dict[str, Any]:
        """DETR and its kin take any size, so they get no padding. Others, such as RT-DETR, keep their own input."""
        if self.processor.size.get("shortest_edge"):
            edges = {"shortest_edge": image_size, "longest_edge": image_size * LONG_SIDE // SHORT_SIDE}
            return {"size": edges, "do_pad": False}
        return {"do_pad": False} if "shortest_edge" in (type(self.processor).size or ()) else {}
