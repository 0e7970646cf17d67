"""The image files of a split: whether all are there, and a fingerprint of their content."""

import time
from pathlib import Path
from typing import NamedTuple

from sgg.data.source import Source
from sgg.files import fingerprint

# A plan asks once for each of its trials, and a split may have 100,000 images.
FRESH_SECONDS = 300


class Survey(NamedTuple):
    absent: list[Path]
    fingerprint: str | None  # if none is absent


_surveys: dict[tuple[Source, str, str], tuple[Survey, float]] = {}


def survey(source: Source, split: str) -> Survey:
    """Only the annotated images count, so other files in their folders change nothing."""
    key = source, source.fingerprint(), split
    if key not in _surveys or time.monotonic() > _surveys[key][1]:
        dataset = source.load()
        names = dataset.splits[split].names
        paths = dataset.find_images(split, names)
        absent = [dataset.image_folders[split][-1] / name for name, path in zip(names, paths, strict=True) if not path]
        _surveys[key] = (
            Survey(absent, None if absent else fingerprint(*filter(None, paths))),
            time.monotonic() + FRESH_SECONDS,
        )
    return _surveys[key][0]
