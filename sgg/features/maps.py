"""An image's frozen feature maps, and the extractors that make them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import roi_align

from sgg.data.frame import resized
from sgg.errors import InputError
from sgg.features.geometry import sides

POOLED = 7


@dataclass(frozen=True)
class FeatureMaps:
    """Its methods take boxes [n, 4] in the model's frame."""

    levels: list[Tensor]  # each [1, channels, rows, columns], finest first
    strides: list[tuple[float, float]]  # input pixels to a cell, across and down
    size: tuple[int, int]  # of the input, before padding
    zoom: Tensor  # [4] from the model's frame to the input's
    aligned: bool

    def pool(self, level: int, boxes: Tensor, grid: int = POOLED) -> Tensor:
        """[n, channels, grid, grid]"""
        cells = boxes * self.zoom / boxes.new_tensor(self.strides[level] * 2)
        samples = 2 if grid == POOLED else -1  # a coarse grid averages over all the cells that it covers
        return roi_align(self.levels[level], [cells], grid, 1.0, samples, self.aligned).float()

    def pool_all(self, boxes: Tensor, levels: int) -> Tensor:
        """On each of the first few levels, joined along the channels."""
        return torch.cat([self.pool(level, boxes) for level in range(levels)], dim=1)

    def level_of(self, boxes: Tensor) -> Tensor:
        """The level of a pyramid, from 0 to 3, that suits each box's size."""
        return (4 + (sides(boxes * self.zoom).prod(dim=1).sqrt() / 224 + 1e-6).log2()).floor().clamp(2, 5).long() - 2

    def pool_by_size(self, boxes: Tensor) -> Tensor:
        pooled, levels = boxes.new_empty(len(boxes), self.levels[0].shape[1], POOLED, POOLED), self.level_of(boxes)
        for level in range(4):
            pooled[levels == level] = self.pool(level, boxes[levels == level])
        return pooled


class Extractor(nn.Module, ABC):
    """A frozen network. It sees one image at a time, so that no result depends on what shares a batch."""

    channels: list[int]  # of the levels that relation features are pooled from
    width: int  # of what `describe` gives

    def look(self, image: Image.Image, size: np.ndarray, image_size: int, flipped: bool = False) -> FeatureMaps:
        """`size` is the one that the annotations state, which their boxes refer to."""
        width, height = self.input_size(size, image_size)
        pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        device = next(self.parameters()).device
        tensor = torch.from_numpy(pixels).to(device).permute(2, 0, 1).float()
        zoom = torch.tensor(np.tile((width, height) / resized(size[None])[0], 2), dtype=torch.float32, device=device)
        with torch.no_grad():
            return self.maps(tensor.flip(2) if flipped else tensor, zoom)

    def input_size(self, size: np.ndarray, image_size: int) -> tuple[int, int]:
        width, height = resized(size[None], image_size)[0]
        return int(width), int(height)

    @abstractmethod
    def maps(self, pixels: Tensor, zoom: Tensor) -> FeatureMaps:
        """From RGB [3, height, width] in 0 to 255."""

    @abstractmethod
    def describe(self, maps: FeatureMaps, boxes: Tensor) -> Tensor:
        """[n, width] the appearance of each box."""


def padded(pixels: Tensor) -> Tensor:
    """[1, 3, height, width], with zeros at the right and bottom up to a multiple of 32."""
    return nn.functional.pad(pixels, (0, -pixels.shape[2] % 32, 0, -pixels.shape[1] % 32))[None]


def box_mlp(channels: int, width: int) -> nn.Sequential:
    """The reference's fc6 and fc7."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(channels * POOLED**2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    )


def open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error
