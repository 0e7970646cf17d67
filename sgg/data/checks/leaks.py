"""Images that are in two splits under different names."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

import numpy as np

from sgg.data.image_io import flaws, open_image
from sgg.data.scenes import Dataset
from sgg.errors import InputError, first_of

THUMBNAIL = 32, 32
RECODING_NOISE = 2  # the mean difference, in levels of 255, that saving an image again can make to its thumbnail


def require_distinct_splits(dataset: Dataset) -> None:
    """The published datasets repeat a few photographs, and everyone's scores include them."""
    if not dataset.published and (found := leaks(dataset)):
        raise InputError(f"{first_of(found)} Keep an image in one split; 'sgg data check --json' lists them all.")


def leaks(dataset: Dataset) -> list[str]:
    """A sentence for each image that an earlier split has too: by its pixels or, where it has none, its annotations."""
    pixels = {split: _pixels(dataset, split) for split in dataset.splits}
    layouts = {split: scenes.layouts() for split, scenes in dataset.splits.items()}
    found: dict[tuple[str, int], str] = {}
    for splits in combinations(dataset.splits, 2):

        def both(images: tuple[int, int], splits: tuple[str, str] = splits) -> str:
            return " and ".join(f"{s} image {dataset.splits[s].names[n]}" for s, n in zip(splits, images, strict=True))

        for images in _equal(*(pixels[split] for split in splits)):
            found.setdefault((splits[1], images[1]), f"{both(images)} are the same image.")
        for images in _equal(*(layouts[split] for split in splits)):
            if (splits[1], images[1]) in found:
                continue
            if not all(pixels[split][image] for split, image in zip(splits, images, strict=True)):
                found[splits[1], images[1]] = f"{both(images)} have the same size, boxes and labels."
            elif _look_alike(dataset, splits, images):
                found[splits[1], images[1]] = f"{both(images)} are the same image, saved again."
    return [sentence[0].upper() + sentence[1:] for sentence in found.values()]


def _pixels(dataset: Dataset, split: str) -> list[str | None]:
    """Each image's hash. A placeholder has none: an image of one colour, or one that stands for most of its split."""
    hashes = flaws(dataset, split).pixels
    placeholders = {each for each, count in Counter(hashes).items() if count > max(2, len(hashes) / 2)}
    return [None if each in placeholders else each for each in hashes]


def _equal(first: Sequence[Hashable], second: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """For each entry of `second`, the first few of `first` that equal it. None equals nothing."""
    places = defaultdict(list)
    for place, value in enumerate(first):
        places[value].append(place)
    return ((i, j) for j, value in enumerate(second) if value is not None for i in places.get(value, [])[:3])


def _look_alike(dataset: Dataset, splits: tuple[str, str], images: tuple[int, int]) -> bool:
    files = (dataset.image_file(s, dataset.splits[s].names[image]) for s, image in zip(splits, images, strict=True))
    first, second = (np.asarray(open_image(file).resize(THUMBNAIL), float) for file in files)
    return bool(np.abs(first - second).mean() < RECODING_NOISE)
