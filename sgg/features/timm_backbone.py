"""Features from any timm model, for users who have no detector for their dataset."""

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from sgg.errors import InputError, nearest
from sgg.features.maps import Extractor, FeatureMaps, padded

GRIDS = (2, 1, 1)  # on the last three levels: the finest keeps a little of a box's layout


class TimmBackbone(Extractor):
    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        name = name.removeprefix("timm/")
        if "/" not in name and not timm.is_model(name):
            raise InputError(f"vision.backbone: timm has no model '{name}'. {nearest(name, timm.list_models())}")
        source = f"hf-hub:{name}" if "/" in name and ":" not in name else name
        try:
            self.network = timm.create_model(source, pretrained, features_only=True, out_indices=(-3, -2, -1))
        except Exception as error:  # timm and the hub report a missing model or network in many ways
            raise InputError(f"vision.backbone: '{name}' cannot be loaded. {error!s:.300}") from error
        self.recipe = dict(self.network.pretrained_cfg)
        self.channels = self.network.feature_info.channels()
        self.width = sum(channels * grid**2 for channels, grid in zip(self.channels, GRIDS, strict=True))

    def input_size(self, size: np.ndarray, image_size: int) -> tuple[int, int]:
        if self.recipe.get("fixed_input_size"):
            return self.recipe["input_size"][2], self.recipe["input_size"][1]
        return super().input_size(size, image_size)

    def maps(self, pixels: Tensor, zoom: Tensor) -> FeatureMaps:
        mean, deviation = (pixels.new_tensor(self.recipe[name])[:, None, None] for name in ("mean", "std"))
        inputs = (pixels / 255 - mean) / deviation
        inputs = inputs[None] if self.recipe.get("fixed_input_size") else padded(inputs)
        levels = self.network(inputs)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            levels = [level.permute(0, 3, 1, 2) for level in levels]
        strides = [(inputs.shape[3] / level.shape[3], inputs.shape[2] / level.shape[2]) for level in levels]
        # Networks differ widely in the scale of their activations.
        levels = [(level.float() / level.float().square().mean().add(1e-12).sqrt()).contiguous() for level in levels]
        return FeatureMaps(levels, strides, (pixels.shape[2], pixels.shape[1]), zoom, aligned=True)

    def describe(self, maps: FeatureMaps, boxes: Tensor) -> Tensor:
        pooled = [maps.pool(level, boxes, grid).flatten(1) for level, grid in enumerate(GRIDS)]
        return torch.cat([layer_norm(each, each.shape[1:]) for each in pooled], dim=1)
