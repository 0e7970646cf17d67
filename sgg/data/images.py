"""The image files of a split: whether all are there and can be used, and a fingerprint of their content."""

import time
from pathlib import Path
from typing import NamedTuple

from sgg.data.pictures import copies, flaws, is_plain
from sgg.data.source import Source
from sgg.errors import InputError, some
from sgg.files import digest, fingerprint, recall

# A plan asks once for each of its trials, and a split may have 100,000 images.
FRESH_SECONDS = 300
WRONG_SIZES = 0.01  # the share of a published split that may have them
CORRECT_SIZES = "Correct the stated size, or use the image that was annotated."
VG_SIZES = "Use the image_data.json of Scene-Graph-Benchmark.pytorch: Visual Genome's own has wrong sizes."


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
        content = None if absent else _content(list(filter(None, paths)), dataset.upright)
        _surveys[key] = Survey(absent, content), time.monotonic() + FRESH_SECONDS
    return _surveys[key][0]


def forget_surveys() -> None:
    """For a process that lives on, in which the user may have changed an image since the last call."""
    _surveys.clear()


def require_images(source: Source, split: str) -> list[str]:
    """Refuse a split with an image that is absent or cannot be used, and give notices about lesser flaws."""
    if absent := survey(source, split).absent:
        raise InputError(f"These images are missing: {some(absent)}.")
    dataset = source.load()
    found, scenes = flaws(dataset, split), dataset.splits[split]
    if found.unreadable:
        raise InputError(_first_of(found.unreadable))
    # The published datasets have a few wrong sizes, and everyone's scores include those images.
    if len(found.misshapen) > (0 if dataset.upright else len(scenes) * WRONG_SIZES):
        raise InputError(f"{_first_of(found.misshapen)} {VG_SIZES if source.format == 'vg150' else CORRECT_SIZES}")
    if split != "train" and dataset.upright and (leaked := copies(dataset, split)):
        raise InputError(f"{_first_of(leaked)} Keep an image in one split.")
    return [_first_of(found.misshapen)] if found.misshapen else []


def _first_of(sentences: list[str]) -> str:
    return sentences[0] + (f" {len(sentences) - 1:,} more are like it." if len(sentences) > 1 else "")


def _content(paths: list[str], upright: bool) -> str:
    """Images that are turned or flattened are not the pixels that their files hold, and their fingerprint says so."""
    stored = fingerprint(*paths)
    if not upright:
        return stored
    return recall("images", stored, lambda: stored if all(map(is_plain, paths)) else digest([stored, "as shown"]))
