"""Writing any dataset's annotations in the coco format."""

import json
from collections.abc import Iterator
from pathlib import Path

from sgg.data.formats import coco
from sgg.data.scenes import Dataset, Scene, Scenes
from sgg.errors import InputError, abridged, writing_to
from sgg.io.files import atomic


def export(dataset: Dataset, root: Path) -> list[Path]:
    """The splits as they are used, validation included, with the same class ids. Images are not copied."""
    paths = {split: root / split / coco.FILE_NAME for split, scenes in dataset.splits.items() if len(scenes)}
    if taken := [path for path in paths.values() if path.exists()]:
        raise InputError(f"Nothing was written, since this would replace {abridged(taken)}. Give another folder.")
    info = {"synthetic": dataset.synthetic, "caveat": dataset.caveat}
    with writing_to(root):
        for split, path in paths.items():
            content = coco.document(_each(dataset.splits[split]), dataset.classes, dataset.predicates)
            with atomic(path) as partial:
                partial.write_text(json.dumps({"info": info, **content}))
    return list(paths.values())


def _each(scenes: Scenes) -> Iterator[Scene]:
    for image, name in enumerate(scenes.names):
        boxes = scenes.box_rows(image)
        relations = scenes.relations[scenes.relation_rows(image)]
        size = [int(side) if side.is_integer() else side for side in scenes.sizes[image].tolist()]
        yield Scene(name, size, scenes.boxes[boxes].tolist(), scenes.labels[boxes].tolist(), relations.tolist())
