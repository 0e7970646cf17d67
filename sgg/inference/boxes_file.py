"""The boxes, and perhaps labels, that a user gives for their images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from pydantic import ConfigDict, TypeAdapter, with_config

from sgg.data.formats import coco
from sgg.errors import InputError, nearest
from sgg.io.files import read_json
from sgg.io.typed_json import Box, Side, checked
from sgg.ops.boxes import clip, has_area


@with_config(ConfigDict(extra="forbid"))
class GivenBoxes(TypedDict):
    image: NotRequired[str]
    boxes: list[Box]
    labels: NotRequired[list[int | str] | None]
    size: NotRequired[tuple[Side, Side]]  # of the image that the boxes are on, if that is another copy


class _Coco(TypedDict):
    images: list[coco.Image]
    annotations: list[coco.Annotation]
    categories: list[coco.Category]


def read_boxes(path: Path, images: Sequence[Path]) -> list[GivenBoxes]:
    """Each image's boxes, from one entry, a list of them, or a COCO annotation file.

    An entry names the end of a path.
    """
    content = read_json(path)
    if isinstance(content, dict) and "annotations" in content:
        entries = _from_coco(checked(TypeAdapter(_Coco).validate_python, content, str(path)), path)
    else:
        listed = content if isinstance(content, list) else [content]
        entries = checked(TypeAdapter(list[GivenBoxes]).validate_python, listed, str(path))
    if len(entries) == len(images) == 1 and "image" not in entries[0]:
        return entries
    by_path: dict[tuple[str, ...], GivenBoxes] = {}
    for row, entry in enumerate(entries):
        if "image" not in entry:
            raise InputError(f'{path}: entry {row} does not say which image it is for. Add "image", its file name.')
        if by_path.setdefault(Path(entry["image"]).parts, entry) is not entry:
            raise InputError(f"{path} has two entries for {entry['image']}. Keep one.")
    found = []
    owners: dict[tuple[str, ...], tuple[str, ...]] = {}
    for image in images:
        parts = image.absolute().parts
        name = next(filter(by_path.__contains__, (image.parts, *(parts[n:] for n in range(len(parts))))), None)
        if name is None:
            raise InputError(f"{path} has no entry for {image}. {nearest(image.name, (e['image'] for e in entries))}")
        if owners.setdefault(name, parts) != parts:
            raise InputError(f"{path}: the entry for {Path(*name)} fits two of the images. Add the folder to its name.")
        found.append(by_path[name])
    return found


def _from_coco(file: _Coco, path: Path) -> list[GivenBoxes]:
    names = {category["id"]: category["name"].strip() for category in file["categories"]}
    entries: dict[int | str, Any] = {
        image["id"]: GivenBoxes(image=image["file_name"], size=(image["width"], image["height"]), boxes=[], labels=[])
        for image in file["images"]
    }
    for row, annotation in enumerate(file["annotations"]):
        if annotation["image_id"] not in entries or annotation["category_id"] not in names:
            raise InputError(f"{path}: annotations[{row}] has an image_id or category_id that the file does not list.")
        entry, box = entries[annotation["image_id"]], coco.corners(annotation["bbox"])
        if has_area(clip(np.array(box), np.array(entry["size"]))):  # as in training
            entry["boxes"].append(box)
            entry["labels"].append(names[annotation["category_id"]])
    coco.refuse_corners(file["annotations"], file["images"], path)
    return list(entries.values())
