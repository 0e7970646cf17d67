"""Tensors and a little JSON in one safetensors file. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sgg.io.files import atomic, open_arrays, stamp, unstamp


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    """Write tensors and notes atomically. No two tensors may share memory on the host."""
    with atomic(path) as partial:
        on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        partial.touch()
        permissions = partial.stat().st_mode  # safetensors would make the file private to its owner
        save_file(on_host, partial, {"sgg": stamp(notes)})
        partial.chmod(permissions)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with open_arrays(path, "Copy it again, or delete it to train its run anew.", "pt") as file:
        notes = unstamp(json.loads(file.metadata()["sgg"]), path)
        return {name: file.get_tensor(name).clone() for name in file.keys()}, notes  # noqa: SIM118 (not a dict)


def is_whole(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except SafetensorError:
        return False


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}
