"""GQA200, in the three JSON files of SHA-GCL (Dong et al., 2022)."""

from pathlib import Path
from typing import Any, TypedDict

from sgg.data.formats.assemble import SplitFile, assemble
from sgg.data.scenes import Dataset, Scene, Scenes
from sgg.errors import InputError
from sgg.io.typed_json import Box, Index, Side, read_as

OFFICIAL_TEST_ENTRIES = 8209
RESPLIT = "Not the official GQA200 split: its scores are not comparable with published ones."


class Vocabulary(TypedDict):
    ind_to_classes: list[str]
    ind_to_predicates: list[str]


class Size(TypedDict):
    width: Side
    height: Side


class Annotations(TypedDict):
    filenames_all: list[str]
    img_info_all: list[Size]
    gt_boxes_all: list[list[Box]]
    gt_classes_all: list[list[Index]]
    relationships_all: list[list[tuple[Index, Index, Index]]]


def files(root: Path) -> dict[str, Path]:
    return {
        "vocabulary": root / "GQA_200_ID_Info.json",
        "train": root / "GQA_200_Train.json",
        "test": root / "GQA_200_Test.json",
    }


def load(root: Path, validation_images: int | None) -> Dataset:
    paths = files(root)
    vocabulary = read_as(Vocabulary, paths.pop("vocabulary"))
    parts = {split: SplitFile(_scenes(path), path, [root / "images"]) for split, path in paths.items()}
    official = len(parts["test"].scenes) == OFFICIAL_TEST_ENTRIES
    return assemble(
        vocabulary["ind_to_classes"],
        vocabulary["ind_to_predicates"],
        parts,
        validation_images,
        caveat=None if official else RESPLIT,
    )


def _scenes(path: Path) -> Scenes:
    file = read_as(Annotations, path)
    sizes = [(size["width"], size["height"]) for size in file["img_info_all"]]
    columns: list[list[Any]] = [
        file["filenames_all"],
        sizes,
        file["gt_boxes_all"],
        file["gt_classes_all"],
        file["relationships_all"],
    ]
    lengths = dict(zip(Annotations.__annotations__, [len(column) for column in columns], strict=True))
    if len(set(lengths.values())) > 1:
        raise InputError(f"{path}: its five lists need one entry for each image, but their lengths are {lengths}.")
    scenes = [Scene(*row) for row in zip(*columns, strict=True)]
    for scene in scenes:
        if len(scene.boxes) != len(scene.labels):
            raise InputError(f"{path}: image {scene.name} has {len(scene.boxes)} boxes but {len(scene.labels)} labels.")
    return Scenes.of(scenes)
