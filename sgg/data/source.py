"""FORMAT:PATH, the name of a dataset."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from sgg.data.formats import coco, gqa200, oiv6, toy, vg150
from sgg.data.parse_cache import parse_cached
from sgg.data.scenes import Dataset
from sgg.errors import DataChanged, InputError, abridged
from sgg.io.files import digest, fingerprint
from sgg.utils.settings import choose

# Each has files and load. The toy data's "path" is its number of images.
FORMATS = {"vg150": vg150, "gqa200": gqa200, "oiv6": oiv6, "coco": coco, "toy": coco}


@dataclass(frozen=True)
class Source:
    format: str
    path: str
    validation_images: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, path = text.partition(":")
        try:
            format_ = choose(name, list(FORMATS))
        except ValueError as error:
            raise InputError(f"A dataset is named FORMAT:PATH, and in '{text}' the format {error}") from None
        if format_ == "toy":
            path = path or str(toy.DEFAULT_IMAGES)
            if not (path.isdecimal() and toy.FEWEST_IMAGES <= int(path) <= toy.MOST_IMAGES):
                raise InputError(f"'{text}': the toy data takes {toy.FEWEST_IMAGES} to {toy.MOST_IMAGES} images.")
        if not path.strip():
            raise InputError(f"'{text}' lacks its folder. Write {format_}:PATH.")
        return cls(format_, path.strip())

    def __str__(self) -> str:
        return f"{self.format}:{self.path}"

    @property
    def name(self) -> str:
        return "toy" if self.format == "toy" else self.root.resolve().name

    @property
    def root(self) -> Path:
        if self.format == "toy":
            return toy.folder(int(self.path))
        return Path(os.path.expanduser(self.path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)

    @property
    def may_be_published(self) -> bool:
        """Whether its images may be a published dataset's, with the few flaws that everyone's scores include."""
        return self.format == "vg150" or self.load().published

    def files(self) -> dict[str, Path]:
        """The annotation files that it needs, by role."""
        return FORMATS[self.format].files(self.root)

    def optional_file(self, name: str) -> Path | None:
        """A file that the dataset's folder may hold."""
        return path if (path := self.root / name).is_file() else None

    def fingerprint(self) -> str:
        return digest({role: fingerprint(path) for role, path in self.files().items()})

    def load(self) -> Dataset:
        if missing := [path for path in self.files().values() if not path.is_file()]:
            raise InputError(f"{self} lacks {abridged(missing)}.")
        return _load(self, self.fingerprint())


@lru_cache(maxsize=3)  # a worker runs many trials on the same few datasets
def _load(source: Source, content: str) -> Dataset:
    def parse() -> Dataset:
        dataset = FORMATS[source.format].load(source.root, source.validation_images)
        if source.fingerprint() != content:
            raise DataChanged
        return dataset

    place = [str(path) for path in (source.root.absolute(), *source.files().values())]
    return parse_cached([source.format, place, source.validation_images], content, parse)
