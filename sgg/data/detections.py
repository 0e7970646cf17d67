"""Detected boxes from a COCO results file."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from sgg.data.coco import Id, corners
from sgg.data.scenes import Dataset
from sgg.data.schema import Box, read_as
from sgg.errors import InputError, some

OWN_DETECTIONS = "detections.json"  # in a dataset's folder; used unless the experiment names another source


class Result(TypedDict):
    image_id: NotRequired[Id]
    file_name: NotRequired[str]
    category_id: NotRequired[int]
    bbox: Box  # x, y, width, height
    score: Annotated[float, Field(ge=0, le=1)]


class Found(NamedTuple):
    """One image's detections."""

    boxes: np.ndarray  # [n, 4] in pixels of the original image
    scores: np.ndarray  # [n]
    labels: np.ndarray  # [n] in the dataset's vocabulary, or 0 where the detector's labels are not used


NOTHING = Found(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


def read_detections(path: Path, dataset: Dataset, *, labelled: bool) -> dict[str, Found]:
    """By file name. An entry names its image by `file_name`, or else by `image_id`."""
    every_name = [name for scenes in dataset.splits.values() for name in scenes.names]
    owners: dict[int | str, list[str]] = defaultdict(list)
    for name in every_name:
        owners[name].append(name)
    for id_, name in dataset.image_ids or ((Path(name).stem, name) for name in every_name):
        owners[_key(id_)].append(name)

    rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for row, result in enumerate(read_as(list[Result], path)):
        image = result.get("file_name", result.get("image_id"))
        if image is None:
            raise InputError(f"{path}: entry {row} has neither image_id nor file_name.")
        names = owners.get(_key(image), ())
        if len(names) > 1:
            raise InputError(
                f"{path}: entry {row} is for image {image!r}, which could be {some(names)} in different splits. "
                "Give each entry a file_name that no other image has."
            )
        label = dataset.labels_by_id.get(result.get("category_id", -1)) if labelled else 0
        if label is None:
            raise InputError(
                f"{path}: the category_id of entry {row} is no class here. Set vision.box_labels to false."
            )
        for name in names:
            rows[name].append((*corners(result["bbox"]), result["score"], label))
    for split, scenes in dataset.splits.items():
        if len(scenes) and rows.keys().isdisjoint(scenes.names):
            raise InputError(f"{path} has no detection for any {split} image, such as {scenes.names[0]}.")
    tables = {name: np.array(each, np.float32) for name, each in rows.items()}
    return {name: Found(table[:, :4], table[:, 4], table[:, 5].astype(np.int64)) for name, table in tables.items()}


def _key(id_: int | str) -> int | str:
    return int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
