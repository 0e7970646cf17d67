"""Features from any timm model, for users who have no detector for their dataset."""

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn.functional import layer_norm
from torchvision.ops import roi_align

from sgg.errors import InputError, nearest
from sgg.vision.extractor import Extractor, FeatureMaps, ImageStack

GRIDS = (2, 1, 1)  # on the last three levels: the finest keeps a little of a box's layout


class TimmBackbone(Extractor):
    mean: Tensor
    std: Tensor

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
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.recipe[statistic]), persistent=False)
        if self.recipe.get("fixed_input_size"):
            self.multiple = 1
        self.channels = self.network.feature_info.channels()
        self.width = sum(channels * grid**2 for channels, grid in zip(self.channels, GRIDS, strict=True))

    def input_size(self, size: np.ndarray, image_size: int) -> tuple[int, int]:
        if self.recipe.get("fixed_input_size"):
            return self.recipe["input_size"][2], self.recipe["input_size"][1]
        return super().input_size(size, image_size)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels / 255 - self.mean) / self.std

    def maps(self, inputs: Tensor, stack: ImageStack) -> FeatureMaps:
        levels = self.network(inputs)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            levels = [level.permute(0, 3, 1, 2) for level in levels]
        strides = [(inputs.shape[3] / level.shape[3], inputs.shape[2] / level.shape[2]) for level in levels]
        # Networks differ widely in the scale of their activations.
        levels = [level / level.float().square().mean((1, 2, 3), keepdim=True).add(1e-12).sqrt() for level in levels]
        return FeatureMaps(levels, strides, stack, aligned=True)

    def box_features(self, maps: FeatureMaps, boxes: Tensor) -> Tensor:
        pooled = []
        for level, stride, grid in zip(maps.levels, maps.strides, GRIDS, strict=True):
            cells = boxes * maps.zoom / boxes.new_tensor(stride * 2)
            pooled.append(roi_align(level, [cells], grid, aligned=True).flatten(1))  # averages all the cells of a bin
        return torch.cat([layer_norm(each, each.shape[1:]) for each in pooled], dim=1)
