"""Images that are in two splits under different names."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg.data.image_io import flaws, open_image
from sgg.data.scenes import Dataset
from sgg.data.source import Source
from sgg.errors import InputError, first_of
from sgg.io.files import disk_cached

THUMBNAIL = 32, 32
MEAN_NOISE, MOST_NOISE = 2, 32  # in levels of 255: what saving an image again can do to its thumbnail
REPEATED = 0.01  # the share of validation and test images that data drawn from a published dataset may repeat


class Place(NamedTuple):
    """Where an image is in its dataset."""

    split: str
    number: int


def require_distinct_splits(source: Source) -> None:
    """Refuse an image that is in two splits.

    The published datasets repeat a few photographs, and everyone's scores include them. So they are exempt, and a
    dataset that may be drawn from one, having its predicates or VG's format, may repeat a few.
    """
    dataset = source.load()
    if dataset.published and source.format != "coco":
        return
    allowed = REPEATED * (len(dataset.val) + len(dataset.test)) if source.may_be_published else 0
    if len(found := leaks(dataset)) > allowed:
        raise InputError(f"{first_of(found)} Keep an image in one split; 'sgg data check --json' lists them all.")


def leaks(dataset: Dataset) -> list[str]:
    """A sentence for each image that an earlier split has too: by its pixels or, where it has none, its annotations."""
    pixels = {split: _pixels(dataset, split) for split in dataset.splits}
    annotations = {split: scenes.annotation_keys() for split, scenes in dataset.splits.items()}

    def file(image: Place) -> Path:
        return dataset.image_file(image.split, dataset.splits[image.split].names[image.number])

    def name(image: Place) -> str:
        return f"{image.split} image {dataset.splits[image.split].names[image.number]}"

    copies = {second: (first, "are the same image") for first, second in _equal(pixels)}
    with_pixels = {}
    for pair in (pair for pair in _equal(annotations) if pair[1] not in copies):
        if all(hashes := [pixels[split][number] for split, number in pair]):
            with_pixels[pair] = hashes
        else:
            copies[pair[1]] = pair[0], "have the same size, boxes, labels and relations"
    alike = _look_alike([(file(first), file(second)) for first, second in with_pixels], list(with_pixels.values()))
    copies |= {second: (first, "are the same image, saved again") for first, second in compress(with_pixels, alike)}
    return [f"The {name(first)} and the {name(second)} {how}." for second, (first, how) in copies.items()]


def _pixels(dataset: Dataset, split: str) -> list[str | None]:
    """Each image's hash. A placeholder has none: an image of one colour, or one that stands for most of its split."""
    hashes = flaws(dataset, split).pixels
    placeholders = {each for each, count in Counter(hashes).items() if count > max(2, len(hashes) / 2)}
    return [None if each in placeholders else each for each in hashes]


def _equal(values: Mapping[str, Sequence[Hashable]]) -> Iterator[tuple[Place, Place]]:
    """Each image after the first few of earlier splits that have its value. None equals nothing."""
    earlier: dict[Hashable, list[Place]] = defaultdict(list)
    for split, of_split in values.items():
        known = [(value, Place(split, number)) for number, value in enumerate(of_split) if value is not None]
        yield from ((first, second) for value, second in known for first in earlier.get(value, [])[:3])
        for value, place in known:
            earlier[value].append(place)


def _look_alike(pairs: list[tuple[Path, Path]], pixel_hashes: object) -> list[bool]:
    """Whether the two files of each pair differ only as saving an image again would. The answer is cached."""

    @lru_cache(1024)
    def thumbnail(file: Path) -> np.ndarray:
        return np.asarray(open_image(file).resize(THUMBNAIL), float)

    def compare(pair: tuple[Path, Path]) -> bool:
        difference = np.abs(thumbnail(pair[0]) - thumbnail(pair[1]))
        return bool(difference.mean() < MEAN_NOISE and difference.max() < MOST_NOISE)

    def compare_all() -> str:
        with ThreadPoolExecutor() as pool:
            return json.dumps(list(pool.map(compare, pairs)))

    return json.loads(disk_cached("look-alikes", pixel_hashes, compare_all)) if pairs else []
