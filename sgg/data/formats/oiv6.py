"""Open Images V6, in the files of PySGG (Li et al., 2021). Its labels and predicates count from 0."""

from pathlib import Path
from typing import TypedDict

from sgg.data.formats.assemble import SplitFile, assemble
from sgg.data.scenes import BACKGROUND, Dataset, Scene, Scenes
from sgg.errors import InputError
from sgg.io.typed_json import Box, Index, Side, read_as


class Vocabulary(TypedDict):
    obj: list[str]
    rel: list[str]


class Image(TypedDict):
    img_fn: str
    img_size: tuple[Side, Side]
    bbox: list[Box]
    det_labels: list[Index]
    rel: list[tuple[Index, Index, Index]]


def files(root: Path) -> dict[str, Path]:
    splits = {split: root / "annotations" / f"vrd-{split}-anno.json" for split in ("train", "val", "test")}
    return {"vocabulary": root / "annotations" / "categories_dict.json", **splits}


def load(root: Path, validation_images: int | None) -> Dataset:
    paths = files(root)
    vocabulary = read_as(Vocabulary, paths.pop("vocabulary"))
    parts = {split: SplitFile(_scenes(path), path, [root / "images"]) for split, path in paths.items()}
    return assemble([BACKGROUND, *vocabulary["obj"]], [BACKGROUND, *vocabulary["rel"]], parts, validation_images)


def _scenes(path: Path) -> Scenes:
    scenes = []
    for image in read_as(list[Image], path):
        name, boxes, labels = f"{image['img_fn']}.jpg", image["bbox"], [label + 1 for label in image["det_labels"]]
        if len(boxes) != len(labels):
            raise InputError(f"{path}: image {name} has {len(boxes)} boxes but {len(labels)} labels.")
        relations = [(subject, object_, predicate + 1) for subject, object_, predicate in image["rel"] if boxes]
        scenes.append(Scene(name, image["img_size"], boxes, labels, relations))
    return Scenes.of(scenes)
