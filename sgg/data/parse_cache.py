"""Datasets as they were last parsed, kept in the cache folder, so that each process need not parse them again."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from sgg.data.scenes import Dataset, Scenes
from sgg.io.files import atomic, cache_folder, digest

COLUMNS = [field.name for field in fields(Scenes) if field.name != "names"]
_SOURCES = sorted(path for name in ("data", "io", "ops") for path in (Path(__file__).parents[1] / name).rglob("*.py"))
PARSERS = digest([path.read_text("utf-8") for path in _SOURCES])  # as this process has imported them


def parse_cached(name: Any, content: str, parse: Callable[[], Dataset]) -> Dataset:
    """There is one copy for each name. It holds while the annotations' content and the code that parses them do."""
    file, version = cache_folder() / "datasets" / f"{digest(name)}.safetensors", content + PARSERS
    with suppress(OSError, SafetensorError), safe_open(file, "numpy") as stored:
        if stored.metadata()["version"] == version:
            return _read(stored)
    dataset = parse()
    with suppress(OSError, SafetensorError), atomic(file) as partial:
        save_file(_arrays(dataset), partial, {"version": version})
    return dataset


def _arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    parts = {name: value for name, value in vars(dataset).items() if isinstance(value, Scenes)}
    rest = {name: value for name, value in vars(dataset).items() if name not in parts}
    rest |= {"left_out": list(dataset.left_out), "labels_by_id": list(dataset.labels_by_id.items())}
    text = json.dumps([rest, {name: scenes.names.tolist() for name, scenes in parts.items()}], default=str)
    arrays = {
        f"{name}/{c}": np.ascontiguousarray(getattr(scenes, c)) for name, scenes in parts.items() for c in COLUMNS
    }
    return arrays | {"json": np.frombuffer(text.encode(), np.uint8)}


def _read(stored: Any) -> Dataset:
    rest, names = json.loads(stored.get_tensor("json").tobytes())
    for part in names:
        rest[part] = Scenes(np.array(names[part], object), *(stored.get_tensor(f"{part}/{c}") for c in COLUMNS))
    rest["image_folders"] = {split: list(map(Path, folders)) for split, folders in rest["image_folders"].items()}
    rest["left_out"], rest["labels_by_id"] = frozenset(rest["left_out"]), dict(rest["labels_by_id"])
    return Dataset(**rest | {"image_ids": list(map(tuple, rest["image_ids"]))})
