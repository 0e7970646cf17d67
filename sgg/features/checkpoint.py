"""Reading the reference code's checkpoints without running anything in them."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from sgg.errors import InputError, some


class _Ignored:
    """Stands in for objects that a saved scheduler may hold."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


_HARMLESS = ("logging.getLogger", "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Its model's tensors in float32, without the prefix that distributed training adds."""
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _HARMLESS]):
            stored: Any = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
        tensors = stored.get("model", stored)
        return {name.removeprefix("module."): value.float() for name, value in tensors.items()}
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not a checkpoint of tensors alone, and pickled code is never run.") from error
    except Exception as error:  # torch reports a foreign or short file in many ways
        raise InputError(f"{path} is not a whole checkpoint. Was its download cut short? ({error!s:.120})") from error


def renamed(tensors: dict[str, Tensor], rules: dict[str, str]) -> dict[str, Tensor]:
    """With each regular expression replaced, in order, in every name."""
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    return tensors


def fill(module: nn.Module, tensors: dict[str, Tensor], where: object) -> None:
    """Set all of a module's weights. Tensors that it has no place for are ignored."""
    needed = {name: value for name, value in module.state_dict().items() if not name.endswith("num_batches_tracked")}
    if missing := [name for name in needed if name not in tensors]:
        raise InputError(f"{where} lacks the weights for {some(missing)}.")
    if misfits := [name for name, value in needed.items() if tensors[name].numel() != value.numel()]:
        raise InputError(f"{where} has weights of an unexpected shape for {some(misfits)}.")
    module.load_state_dict({name: tensors[name].reshape(value.shape) for name, value in needed.items()}, strict=False)
