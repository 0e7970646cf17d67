"""The image files of a split: whether all are there and can be used, and a fingerprint of their content."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sgg.data.image_io import flaws, open_image
from sgg.data.source import Source
from sgg.errors import InputError, abridged, first_of
from sgg.io.files import FileWatcher, digest, fingerprint

WRONG_SIZES = 0.01  # the share of a published split that may have them
CORRECT_SIZES = "Correct the stated size, or use the image that was annotated."
VG_SIZES = "Use the image_data.json of Scene-Graph-Benchmark.pytorch: Visual Genome's own has wrong sizes."


@dataclass(frozen=True)
class ImageIndex:
    """A split's images as they were at one moment."""

    paths: dict[str, str]  # by name
    absent: list[Path]
    fingerprint: str | None  # if none is absent
    upright: bool
    watch: FileWatcher

    def image(self, name: str, stated: Sequence[float]) -> Image.Image:
        """Open an image. It must be the one that the fingerprint stands for, or else the run halts."""
        try:
            return open_image(self.paths[name], upright=self.upright, stated=stated)
        finally:
            self.watch.require_unchanged(self.paths[name])


# A command indexes a split once: a plan asks for each of its trials, and a split may have 100,000 images.
_indexes: dict[tuple[Source, str, str], ImageIndex] = {}


def index_images(source: Source, split: str) -> ImageIndex:
    """Find and hash a split's images. Only the annotated ones count, so other files in their folders change nothing."""
    if (key := (source, source.fingerprint(), split)) not in _indexes:
        dataset = source.load()
        names = dataset.splits[split].names
        paths = {name: path for name, path in zip(names, dataset.find_images(split, names), strict=True) if path}
        absent = [dataset.image_folders[split][-1] / name for name in names if name not in paths]
        watch = FileWatcher(paths.values())
        content = None if absent else digest([fingerprint(*paths.values()), dataset.upright])
        _indexes[key] = ImageIndex(paths, absent, content, dataset.upright, watch)
    return _indexes[key]


def forget_image_indexes() -> None:
    """Empty the index, for a process in which the user may have changed an image since the last command."""
    _indexes.clear()


def require_images(source: Source, split: str) -> list[str]:
    """Refuse a split with an image that is absent or cannot be used, and give notices about lesser flaws."""
    if absent := index_images(source, split).absent:
        raise InputError(f"These images are missing: {abridged(absent)}.")
    dataset = source.load()
    found, scenes = flaws(dataset, split), dataset.splits[split]
    if found.unreadable:
        raise InputError(first_of(found.unreadable))
    # The published datasets have a few wrong sizes, and everyone's scores include those images.
    if len(found.misshapen) > (len(scenes) * WRONG_SIZES if source.may_be_published else 0):
        is_vg = source.format == "vg150"
        raise InputError(f"{first_of(found.misshapen)} {VG_SIZES if is_vg else CORRECT_SIZES}")
    return [first_of(found.misshapen)] if found.misshapen else []
