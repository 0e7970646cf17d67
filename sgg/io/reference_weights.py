"""Reading the reference code's checkpoints without running anything in them."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sgg.errors import InputError, abridged
from sgg.io.torch_files import read_state_dict


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """A checkpoint's model tensors in float32, without the prefix that distributed training adds."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    try:
        tensors = load_file(path) if path.suffix == ".safetensors" else read_state_dict(path)
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole checkpoint. Was its download cut short? ({error!s:.120})") from error
    return {name.removeprefix("module."): torch.as_tensor(value).float() for name, value in tensors.items()}


def renamed(tensors: dict[str, Tensor], rules: dict[str, str]) -> dict[str, Tensor]:
    """The tensors, with each regular expression replaced, in order, in every name."""
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    return tensors


def fill(module: nn.Module, tensors: dict[str, Tensor], where: object) -> None:
    """Set all of a module's weights. Tensors that it has no place for are ignored."""
    needed = {name: value for name, value in module.state_dict().items() if not name.endswith("num_batches_tracked")}
    if missing := [name for name in needed if name not in tensors]:
        raise InputError(f"{where} lacks the weights for {abridged(missing)}.")
    if misfits := [name for name, value in needed.items() if tensors[name].numel() != value.numel()]:
        raise InputError(f"{where} has weights of an unexpected shape for {abridged(misfits)}.")
    module.load_state_dict({name: tensors[name].reshape(value.shape) for name, value in needed.items()}, strict=False)
