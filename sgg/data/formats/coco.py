"""COCO-style scene graphs: ROOT/{train,val,test}/_annotations.coco.json, with the images beside each file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import ConfigDict, Field, with_config

from sgg.data.checks.box_slips import CORNERS, SIZES, is_common
from sgg.data.formats.assemble import SplitFile, assemble
from sgg.data.scenes import BACKGROUND, Dataset, Scene, Scenes
from sgg.errors import InputError
from sgg.io.typed_json import Box, Side, read_as

FILE_NAME = "_annotations.coco.json"
EDGE_SLACK = 2  # pixels
VALIDATION_FOLDERS = ("val", "valid", "validation")
BACKGROUND_NAMES = ("background", "bg", "no relation", "none")  # at id 0, in any case, with or without underscores

Id = Annotated[int | str, Field(union_mode="left_to_right")]  # "7" is 7


class Image(TypedDict):
    id: Id
    file_name: str
    width: Side
    height: Side


class Annotation(TypedDict):
    id: Id
    image_id: Id
    category_id: int
    bbox: Box  # x, y, width, height


class Relation(TypedDict):
    image_id: Id
    subject_id: Id
    object_id: Id
    predicate_id: int


@with_config(ConfigDict(coerce_numbers_to_str=True))
class Category(TypedDict):
    id: int
    name: str


class Annotations(TypedDict):
    info: NotRequired[Any]
    images: list[Image]
    annotations: list[Annotation]
    rel_annotations: list[Relation]
    categories: list[Category]
    rel_categories: list[Category]


def files(root: Path) -> dict[str, Path]:
    """Each split's annotation file. Only 'test' is required. A split whose folder exists must have its file."""
    folders = {"train": [root / "train"], "val": [root / name for name in VALIDATION_FOLDERS]}
    present = {split: next(filter(Path.is_dir, choices), None) for split, choices in folders.items()}
    return {split: folder / FILE_NAME for split, folder in {**present, "test": root / "test"}.items() if folder}


def load(root: Path, validation_images: int | None) -> Dataset:
    paths = files(root)
    contents = {path: read_as(Annotations, path) for path in paths.values()}
    classes, labels = _vocabulary({path: file["categories"] for path, file in contents.items()})
    predicates, predicate_of = _vocabulary({path: file["rel_categories"] for path, file in contents.items()})
    parts = {
        split: SplitFile(_scenes(contents[path], path, labels, predicate_of), path, [path.parent])
        for split, path in paths.items()
    }
    info = contents[paths["test"]].get("info")
    info = info if isinstance(info, dict) else {}
    synthetic, caveat = bool(info.get("synthetic")), str(info.get("caveat") or "") or None
    dataset = assemble(classes, predicates, parts, validation_images, synthetic=synthetic, caveat=caveat)
    ids = [(image["id"], image["file_name"]) for file in contents.values() for image in file["images"]]
    return replace(dataset, labels_by_id=labels, image_ids=ids, upright=True)


def corners(bbox: Box) -> Box:
    x, y, width, height = bbox
    return x, y, x + width, y + height


def refuse_corners(annotations: Sequence[Annotation], images: Sequence[Image], path: Path) -> None:
    """Boxes written as corners all make sense as corners, and as they should be read many leave their image."""
    size_of = {image["id"]: (image["width"], image["height"]) for image in images}
    boxes = np.array([each["bbox"] for each in annotations], np.float32).reshape(-1, 4)
    limits = np.array([size_of[each["image_id"]] for each in annotations], np.float32).reshape(-1, 2) + EDGE_SLACK
    fit = ((boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, 2:] <= limits)).all(axis=1)
    outside = (boxes[:, :2] + boxes[:, 2:] > limits).any(axis=1)
    if is_common(outside, 0.05) and fit.mean() > 0.9:
        raise InputError(
            f"{path}: the boxes seem to be {CORNERS}, since {outside.mean():.0%} of them would reach past their image. "
            f"A bbox is {SIZES}."
        )


def _vocabulary(listed: Mapping[Path, Iterable[Category]]) -> tuple[list[str], dict[int, int]]:
    """The names by index, and the index of each id: its rank among the ids of all splits, after background."""
    names: dict[int, str] = {}
    for path, categories in listed.items():
        for category in categories:
            if (known := names.setdefault(category["id"], category["name"].strip())) != category["name"].strip():
                raise InputError(
                    f"{path}: category id {category['id']} is '{category['name']}' here and '{known}' elsewhere. "
                    "An id must mean one thing in all splits."
                )
    if names.get(0, "").replace("_", " ").replace("-", " ").strip().lower() in BACKGROUND_NAMES:
        del names[0]
    ids = sorted(names)
    return [BACKGROUND, *(names[id_] for id_ in ids)], {id_: rank for rank, id_ in enumerate(ids, 1)}


def _scenes(file: Annotations, path: Path, labels: dict[int, int], predicates: dict[int, int]) -> Scenes:
    def find[T](table: Mapping[Any, T], id_: Any, row: int, field: str, among: str) -> T:
        if id_ not in table:
            raise InputError(f"{path}: {field.replace('.', f'[{row}].')} is {id_!r}, which is not among {among}.")
        return table[id_]

    images: dict[int | str, tuple[dict[int | str, int], list[Any], list[int], list[Any]]] = {}
    for image in file["images"]:
        if image["id"] in images:
            raise InputError(f"{path}: two images have id {image['id']!r}.")
        images[image["id"]] = {}, [], [], []
    for row, box in enumerate(file["annotations"]):
        index, boxes, classes, _ = find(images, box["image_id"], row, "annotations.image_id", "the images")
        if index.setdefault(box["id"], len(boxes)) != len(boxes):
            raise InputError(f"{path}: image {box['image_id']!r} has two annotations with id {box['id']!r}.")
        boxes.append(corners(box["bbox"]))
        classes.append(find(labels, box["category_id"], row, "annotations.category_id", "the foreground categories"))
    for row, link in enumerate(file["rel_annotations"]):
        index, _, _, relations = find(images, link["image_id"], row, "rel_annotations.image_id", "the images")
        subject = find(index, link["subject_id"], row, "rel_annotations.subject_id", "its image's annotation ids")
        object_ = find(index, link["object_id"], row, "rel_annotations.object_id", "its image's annotation ids")
        kind = find(predicates, link["predicate_id"], row, "rel_annotations.predicate_id", "the foreground predicates")
        relations.append((subject, object_, kind))
    refuse_corners(file["annotations"], file["images"], path)
    return Scenes.of([Scene(i["file_name"], (i["width"], i["height"]), *images[i["id"]][1:]) for i in file["images"]])


def document(scenes: Iterable[Scene], classes: Iterable[str], predicates: Iterable[str]) -> dict[str, Any]:
    """The content of one split's file. Both vocabularies start with background, which is not written."""
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    relations: list[dict[str, Any]] = []
    for image, scene in enumerate(scenes, 1):
        first = len(boxes) + 1
        images.append({"id": image, "file_name": scene.name, "width": scene.size[0], "height": scene.size[1]})
        for (x1, y1, x2, y2), label in zip(scene.boxes, scene.labels, strict=True):
            bbox = [x1, y1, x2 - x1, y2 - y1]
            boxes.append({"id": len(boxes) + 1, "image_id": image, "category_id": label, "bbox": bbox})
        for subject, object_, predicate in scene.relations:
            ends = {"subject_id": first + subject, "object_id": first + object_}
            relations.append({"id": len(relations) + 1, "image_id": image, **ends, "predicate_id": predicate})
    return {
        "images": images,
        "annotations": boxes,
        "rel_annotations": relations,
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(classes) if id_],
        "rel_categories": [{"id": id_, "name": name} for id_, name in enumerate(predicates) if id_],
    }
