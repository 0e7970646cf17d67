"""Detected boxes from a COCO results file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from sgg.data.checks.box_slips import ORDERS, SIZES, ImageBoxes, box_slip
from sgg.data.formats.coco import Id
from sgg.data.scenes import Dataset, Scenes
from sgg.errors import InputError, abridged
from sgg.io.typed_json import Box, read_as

OWN_DETECTIONS = "detections.json"  # in a dataset's folder; used unless the experiment names another source
GAPS_CURE = "If that is meant, set vision.detection_gaps to true."


class Result(TypedDict):
    image_id: NotRequired[Id]
    file_name: NotRequired[str]
    category_id: NotRequired[int]
    bbox: Box  # x, y, width, height
    score: Annotated[float, Field(ge=0, le=1)]


class DetectedBoxes(NamedTuple):
    """One image's detections."""

    boxes: np.ndarray  # [n, 4] in pixels of the original image
    scores: np.ndarray  # [n]
    labels: np.ndarray  # [n] in the dataset's vocabulary, or 0 where the detector's labels are not used


NO_BOXES = DetectedBoxes(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


def read_detections(path: Path, dataset: Dataset, *, labelled: bool, gaps: bool = False) -> dict[str, DetectedBoxes]:
    """Each image's detections, by file name. An entry names its image by `file_name`, or else by `image_id`.

    With `gaps`, entries for images that the dataset lacks are passed over.
    """
    every_name = [name for scenes in dataset.splits.values() for name in scenes.names]
    every_name += dataset.left_out.difference(every_name)
    owners: dict[int | str, list[str]] = defaultdict(list)
    for name in every_name:
        owners[name].append(name)
    for id_, name in dataset.image_ids or ((Path(name).stem, name) for name in every_name):
        owners[_key(id_)].append(name)

    rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    strangers: dict[int | str, None] = {}
    for row, result in enumerate(read_as(list[Result], path)):
        image = result.get("file_name", result.get("image_id"))
        if image is None:
            raise InputError(f"{path}: entry {row} has neither image_id nor file_name.")
        names = owners.get(_key(image), ())
        if not names:
            strangers[image] = None
        if len(names) > 1:
            raise InputError(
                f"{path}: entry {row} is for image {image!r}, which could be {abridged(names)} in different splits. "
                "Give each entry a file_name that no other image has."
            )
        label = dataset.labels_by_id.get(result.get("category_id", -1)) if labelled else 0
        if label is None:
            raise InputError(
                f"{path}: the category_id of entry {row} is no class here. Set vision.box_labels to false."
            )
        for name in names:
            rows[name].append((*result["bbox"], result["score"], label))
    if strangers and not gaps:
        raise InputError(
            f"{path} has detections for {len(strangers):,} images that the dataset lacks: {abridged(strangers)}. "
            f"Its images are named like {every_name[0]}. {GAPS_CURE}"
        )
    tables = {name: np.array(each, np.float32) for name, each in rows.items()}
    for split, scenes in dataset.splits.items():
        if slip := box_slip(list(_boxed(tables, scenes)), SIZES):
            raise InputError(f"{path}, {split} images: {slip}. A bbox is {SIZES}, in pixels of the annotated image.")
    return {
        name: DetectedBoxes(ORDERS[SIZES](table[:, :4]), table[:, 4], table[:, 5].astype(np.int64))
        for name, table in tables.items()
    }


def require_coverage(
    found: Mapping[str, DetectedBoxes], dataset: Dataset, split: str, path: Path, *, gaps: bool
) -> None:
    """An image without a detection scores 0, which is more often a slip in the file than the detector's fault."""
    names = dataset.splits[split].names
    lacking = [name for name in names if name not in found]
    if len(lacking) == len(names) > 0:
        raise InputError(f"{path} has no detection for any {split} image, such as {names[0]}.")
    if lacking and not gaps:
        raise InputError(
            f"{path} has no detection for {len(lacking):,} of the {len(names):,} {split} images: {abridged(lacking)}. "
            f"{GAPS_CURE}"
        )


def _boxed(tables: Mapping[str, np.ndarray], scenes: Scenes) -> Iterator[ImageBoxes]:
    for image, name in enumerate(scenes.names):
        if name in tables:
            yield ImageBoxes(tables[name][:, :4], scenes.boxes[scenes.box_rows(image)], scenes.sizes[image])


def _key(id_: int | str) -> int | str:
    return int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
