"""Which relations are zero-shot."""

from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from sgg.data.scenes import Dataset, Scenes, triplet_codes
from sgg.errors import InputError
from sgg.io.files import read_json
from sgg.io.torch_files import read_array
from sgg.io.typed_json import Index, checked


def zero_shot_mask(
    dataset: Dataset, split: Scenes, listed: Path | None = None, trained_on: np.ndarray | None = None
) -> np.ndarray:
    """[R] whether each relation's triplet is on the list or, without a list, absent from a model's training.

    `trained_on` [T, 3] are the triplets that the model has seen, by default those of the dataset's training split.
    """
    codes = triplet_codes(split.triplets)
    if listed:
        return np.isin(codes, triplet_codes(read_triplets(listed, dataset)))
    seen = dataset.train.triplets if trained_on is None else trained_on
    return ~np.isin(codes, triplet_codes(seen)) & (len(seen) > 0)


def zero_shot_origin(listed: Path | None, *, of_model: bool = True) -> str:
    """What a report has to say about its zR."""
    if listed:
        return f"listed in {listed}"
    return "absent from training" if of_model else "absent from this dataset's training split, validation left out"


def read_triplets(path: Path, dataset: Dataset) -> np.ndarray:
    """Rows of (subject label, object label, predicate), from a .json file or from an array saved by torch."""
    rows = read_json(path) if path.suffix.lower() == ".json" else read_array(path).tolist()
    rows = checked(TypeAdapter(list[tuple[Index, Index, Index]]).validate_python, rows, str(path))
    return checked_triplets(rows, dataset, path)


def checked_triplets(rows: list[tuple[int, int, int]], dataset: Dataset, where: object) -> np.ndarray:
    """[T, 3] the rows, if all lie within the dataset's vocabulary."""
    triplets = np.array(rows, np.int64).reshape(-1, 3)
    highest = len(dataset.classes) - 1, len(dataset.classes) - 1, len(dataset.predicates) - 1
    for row in np.flatnonzero(((triplets < 1) | (triplets > highest)).any(axis=1))[:1]:
        raise InputError(
            f"{where}: row {row} is {rows[row]}, but (subject label, object label, predicate) "
            f"run from 1 to {highest} in this dataset."
        )
    return triplets
