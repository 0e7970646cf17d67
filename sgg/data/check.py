"""A dataset's counts and problems."""

from typing import Any

import numpy as np

from sgg.data.pictures import copies, flaws
from sgg.data.scenes import Dataset
from sgg.errors import some


def check(dataset: Dataset) -> dict[str, Any]:
    problems = list(dataset.problems)
    for split, scenes in dataset.splits.items():
        if not len(scenes):
            continue
        if absent := [
            name for name, path in zip(scenes.names, dataset.find_images(split, scenes.names), strict=True) if not path
        ]:
            folders = " or ".join(map(str, dataset.image_folders[split]))
            problems.append(f"{split}: image files absent from {folders}: {some(absent)}")
        kinds = (
            "unreadable image files",
            "stated sizes of other proportions",
            "resized copies, to which boxes are scaled",
        )
        for kind, found in zip(kinds, flaws(dataset, split), strict=True):
            problems += [f"{split}: {kind}: {len(found):,}. {first}" for first in found[:1]]
        if split != "train" and (leaked := copies(dataset, split)):
            problems.append(f"{split}: images that training has too: {len(leaked):,}. {leaked[0]}")
        if unseen := np.setdiff1d(np.arange(1, len(dataset.predicates)), scenes.relations[:, 2]).tolist():
            problems.append(f"{split}: predicates without an example: {some(dataset.predicates[p] for p in unseen)}")
    return {
        "classes": len(dataset.classes) - 1,
        "predicates": len(dataset.predicates) - 1,
        "synthetic": dataset.synthetic,
        "caveat": dataset.caveat,
        "splits": {
            split: {"images": len(scenes), "objects": len(scenes.boxes), "relations": len(scenes.relations)}
            for split, scenes in dataset.splits.items()
        },
        "problems": problems,
    }
