"""A dataset's counts and problems."""

from typing import Any

import numpy as np

from sgg.data.checks.leaks import leaks
from sgg.data.image_io import flaws
from sgg.data.scenes import Dataset
from sgg.errors import abridged


def check(dataset: Dataset) -> dict[str, Any]:
    """`problems` has a line for each kind of problem, and `items` has every case of each."""
    problems = dict(dataset.problem_images)

    def note(kind: str, sentences: list[str]) -> None:
        problems.update({f"{kind}: {len(sentences):,}. {first}": sentences for first in sentences[:1]})

    for split, scenes in dataset.splits.items():
        if not len(scenes):
            continue
        paths = zip(scenes.names, dataset.find_images(split, scenes.names), strict=True)
        if absent := [name for name, path in paths if not path]:
            folders = " or ".join(map(str, dataset.image_folders[split]))
            problems[f"{split}: image files absent from {folders}: {abridged(absent)}"] = absent
        found = flaws(dataset, split)
        note(f"{split}: unreadable image files", found.unreadable)
        note(f"{split}: stated sizes of other proportions", found.misshapen)
        note(f"{split}: resized copies, to which boxes are scaled", found.rescaled)
        lacking = np.setdiff1d(np.arange(1, len(dataset.predicates)), scenes.relations[:, 2])
        if unseen := [dataset.predicates[predicate] for predicate in lacking]:
            problems[f"{split}: predicates without an example: {abridged(unseen)}"] = unseen
    note("images that are in two splits", leaks(dataset))
    return {
        "classes": len(dataset.classes) - 1,
        "predicates": len(dataset.predicates) - 1,
        "synthetic": dataset.synthetic,
        "caveat": dataset.caveat,
        "splits": {
            split: {"images": len(scenes), "objects": len(scenes.boxes), "relations": len(scenes.relations)}
            for split, scenes in dataset.splits.items()
        },
        "problems": list(problems),
        "items": problems,
    }
