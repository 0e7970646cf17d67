"""Live features' frozen half: a split's images, from their files to maps that can be pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sgg.data.scenes import Scenes
from sgg.vision.config import VisionConfig
from sgg.vision.extractor import Extractor, ImageStack
from sgg.vision.roi_pooling import Pooler


@dataclass(frozen=True)
class LiveExtractor:
    extractor: Extractor
    vision: VisionConfig
    scenes: Scenes
    image_of: Callable[[str, Sequence[float]], Image.Image]  # by name and stated size

    def load(self, images: np.ndarray, flipped: np.ndarray) -> list[ImageStack]:
        """Read, resize and pad these images, on the host."""
        pictures = [
            self.extractor.picture(self.image_of(name, size), size, self.vision.image_size, turned)
            for name, size, turned in zip(self.scenes.names[images], self.scenes.sizes[images], flipped, strict=True)
        ]
        return self.extractor.stacks(pictures)

    def feature_maps(self, stacks: Sequence[ImageStack]) -> Pooler:
        """Run the frozen network on loaded images, on the device."""
        maps = [self.extractor.extract_maps(stack, half=self.vision.half) for stack in stacks]
        return Pooler(maps, len(self.extractor.channels))
