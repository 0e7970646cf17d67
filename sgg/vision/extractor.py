"""Frozen feature maps, and the extractors that make them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgg.data.transforms import resized

MULTIPLE = 32  # of an input's padded sides


class InputImage(NamedTuple):
    """An image as a network's input, on the host."""

    pixels: np.ndarray  # [height, width, 3] RGB bytes
    zoom: np.ndarray  # [4] from the model's frame to the input's


class ImageStack(NamedTuple):
    """B pictures that are padded to the same size. So none is padded more than it would be alone."""

    pixels: Tensor  # [B, height, width, 3]
    sizes: np.ndarray  # [B, 2] width and height before padding
    zooms: np.ndarray  # [B, 4]
    places: list[int]  # in their batch


@dataclass(frozen=True)
class FeatureMaps:
    levels: list[Tensor]  # each [B, channels, rows, columns], finest first
    strides: list[tuple[float, float]]  # input pixels to a cell, across and down
    stack: ImageStack
    aligned: bool

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of a stack's only image. `zoom` is for such a stack too."""
        [(width, height)] = self.stack.sizes.tolist()
        return width, height

    @property
    def zoom(self) -> Tensor:
        return torch.from_numpy(self.stack.zooms[0]).to(self.levels[0].device)


class Extractor(nn.Module, ABC):
    """A frozen network. What it makes of an image does not depend on the others in a batch."""

    channels: list[int]  # of the levels that relation features are pooled from
    width: int  # of what `box_features` gives
    multiple = MULTIPLE

    def picture(self, image: Image.Image, size: np.ndarray, image_size: int, flipped: bool = False) -> InputImage:
        """`size` is the one that the annotations state, which their boxes refer to."""
        width, height = self.input_size(size, image_size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        zoom = np.tile((width, height) / resized(size[None])[0], 2).astype(np.float32)
        return InputImage(pixels[:, ::-1] if flipped else pixels, zoom)

    def input_size(self, size: np.ndarray, image_size: int) -> tuple[int, int]:
        width, height = resized(size[None], image_size)[0]
        return int(width), int(height)

    def stacks(self, pictures: Sequence[InputImage]) -> list[ImageStack]:
        by_shape = defaultdict(list)
        for place, picture in enumerate(pictures):
            by_shape[tuple(side + -side % self.multiple for side in picture.pixels.shape[:2])].append(place)
        stacks = []
        for shape, places in by_shape.items():
            pixels, members = np.zeros((len(places), *shape, 3), np.uint8), [pictures[place] for place in places]
            for canvas, member in zip(pixels, members, strict=True):
                canvas[: len(member.pixels), : member.pixels.shape[1]] = member.pixels
            sizes = np.array([member.pixels.shape[1::-1] for member in members])
            stacks.append(
                ImageStack(torch.from_numpy(pixels), sizes, np.stack([each.zoom for each in members]), places)
            )
        return stacks

    @torch.no_grad()
    def extract_maps(self, stack: ImageStack, *, half: bool = False) -> FeatureMaps:
        """Run the network on a stack. With `half`, a GPU computes in float16."""
        device = next(self.parameters()).device
        pixels = stack.pixels.to(device, non_blocking=True)
        across, down = torch.from_numpy(stack.sizes).to(device, non_blocking=True).T[..., None, None]
        rows, columns = (torch.arange(side, device=device) for side in pixels.shape[1:3])
        inputs = self.normalised(pixels.float()) * ((rows[:, None] < down) & (columns < across))[..., None]
        with torch.autocast(device.type, torch.float16, enabled=half and device.type == "cuda"):
            return self.maps(inputs.permute(0, 3, 1, 2), stack)

    @abstractmethod
    def normalised(self, pixels: Tensor) -> Tensor:
        """The network's input, from RGB in 0 to 255, on the last axis."""

    @abstractmethod
    def maps(self, inputs: Tensor, stack: ImageStack) -> FeatureMaps:
        """The feature maps of inputs [B, 3, height, width], channels last in memory."""

    @abstractmethod
    def box_features(self, maps: FeatureMaps, boxes: Tensor) -> Tensor:
        """[n, width] the appearance of a lone image's boxes, which are in the model's frame."""
