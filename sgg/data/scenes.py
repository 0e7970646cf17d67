"""The in-memory form of a dataset.

I images, N boxes, R relations, C object classes, P predicates. Labels are 1..C and predicates 1..P; 0 is background.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg.data.published import is_published
from sgg.ops import ragged
from sgg.ops.boxes import has_area

BACKGROUND = "__background__"
MOST_BOXES = 1000  # in one image. Its pairs grow with the square.


class Scene(NamedTuple):
    """One image as a file lists it, with the meanings of `Scenes`."""

    name: str
    size: Sequence[float]
    boxes: Sequence[Sequence[float]]
    labels: Sequence[int]
    relations: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Scenes:
    """Annotated images, stored flat."""

    names: np.ndarray  # [I] file names
    sizes: np.ndarray  # [I, 2] width, height
    boxes: np.ndarray  # [N, 4] float32, in pixels of the original image
    labels: np.ndarray  # [N]
    box_offsets: np.ndarray  # [I + 1]
    relations: np.ndarray  # [R, 3] subject, object (both counted within the image), predicate
    relation_offsets: np.ndarray  # [I + 1]

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> Scenes:
        return cls(
            names=np.array([scene.name for scene in scenes], object),
            sizes=np.array([scene.size for scene in scenes], np.float32).reshape(-1, 2),
            boxes=np.array(list(chain.from_iterable(scene.boxes for scene in scenes)), np.float32).reshape(-1, 4),
            labels=np.array(list(chain.from_iterable(scene.labels for scene in scenes)), np.int64),
            box_offsets=ragged.offsets_of([len(scene.boxes) for scene in scenes]),
            relations=np.array(list(chain.from_iterable(s.relations for s in scenes)), np.int64).reshape(-1, 3),
            relation_offsets=ragged.offsets_of([len(scene.relations) for scene in scenes]),
        )

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def box_counts(self) -> np.ndarray:
        return np.diff(self.box_offsets)

    @cached_property
    def relation_counts(self) -> np.ndarray:
        return np.diff(self.relation_offsets)

    @cached_property
    def box_images(self) -> np.ndarray:
        return ragged.owners(self.box_counts)

    @cached_property
    def relation_images(self) -> np.ndarray:
        return ragged.owners(self.relation_counts)

    @cached_property
    def relation_boxes(self) -> np.ndarray:
        """[R, 2] subject and object as rows of `boxes`."""
        return self.relations[:, :2] + self.box_offsets[self.relation_images, None]

    @cached_property
    def triplets(self) -> np.ndarray:
        """[R, 3] subject label, object label, predicate."""
        return np.column_stack([self.labels[self.relation_boxes], self.relations[:, 2]])

    def box_rows(self, image: int) -> slice:
        return slice(*self.box_offsets[image : image + 2])

    def relation_rows(self, image: int) -> slice:
        return slice(*self.relation_offsets[image : image + 2])

    def take(self, images: np.ndarray) -> Scenes:
        """Some images, by index or by mask."""
        images = np.flatnonzero(images) if images.dtype == bool else images
        boxes, box_offsets = ragged.select(self.box_offsets, images)
        relations, relation_offsets = ragged.select(self.relation_offsets, images)
        return Scenes(
            self.names[images],
            self.sizes[images],
            self.boxes[boxes],
            self.labels[boxes],
            box_offsets,
            self.relations[relations],
            relation_offsets,
        )

    def with_relations(self, kept: np.ndarray) -> Scenes:
        offsets = ragged.offsets_of(kept)[self.relation_offsets]
        return replace(self, relations=self.relations[kept], relation_offsets=offsets)

    def with_new_relations(self, new: np.ndarray, among: np.ndarray) -> Scenes:
        """With `new` [R, 3] in place of the relations `among` these rows of `boxes`. Their ends index `among`."""
        others = ~np.isin(self.relation_boxes, among).all(axis=1)
        kept = np.column_stack([self.relation_boxes, self.relations[:, 2]])[others]
        relations = np.vstack([np.column_stack([among[new[:, :2]], new[:, 2]]), kept])
        images = self.box_images[relations[:, 0]]
        within = np.column_stack([relations[:, :2] - self.box_offsets[images, None], relations[:, 2]])
        offsets = ragged.offsets_of(np.bincount(images, minlength=len(self)))
        return replace(self, relations=within[np.argsort(images, stable=True)], relation_offsets=offsets)

    def annotation_keys(self) -> list[bytes]:
        """For each image, what a copy of it has too: its size, labelled boxes and relations, in any order."""
        objects = np.column_stack([self.boxes, self.labels]).astype(np.float32)
        relations = np.column_stack([*objects[self.relation_boxes.T], self.relations[:, 2]]).astype(np.float32)

        def by_image(rows: np.ndarray, images: np.ndarray, offsets: np.ndarray) -> list[bytes]:
            rows = rows[np.lexsort((*rows.T, images))]
            return [rows[start:stop].tobytes() for start, stop in pairwise(offsets.tolist())]

        columns = (
            [size.tobytes() for size in self.sizes],
            by_image(objects, self.box_images, self.box_offsets),
            by_image(relations, self.relation_images, self.relation_offsets),
        )
        return [b"".join(parts) for parts in zip(*columns, strict=True)]

    def usable(self) -> Scenes:
        """The same images as a model gets them: without boxes that have no area, or relations on those."""
        kept = has_area(self.boxes)
        before = ragged.offsets_of(kept)
        box_offsets = before[self.box_offsets]
        related = kept[self.relation_boxes].all(axis=1)
        ends = before[self.relation_boxes] - box_offsets[self.relation_images, None]
        return replace(
            self,
            boxes=self.boxes[kept],
            labels=self.labels[kept],
            box_offsets=box_offsets,
            relations=np.column_stack([ends, self.relations[:, 2]]),
        ).with_relations(related)


@dataclass(frozen=True)
class Dataset:
    classes: Sequence[str]  # [C + 1]
    predicates: Sequence[str]  # [P + 1]
    train: Scenes
    val: Scenes
    test: Scenes
    image_folders: dict[str, Sequence[Path]]  # for each split, where its images may be
    left_out: frozenset[str]  # annotated images that are in no split
    problem_images: dict[str, list[str]]  # flaws that training survives, each with the images that have it
    synthetic: bool
    caveat: str | None  # what any report of its scores has to say
    labels_by_id: dict[int, int]  # from the category ids of its files
    image_ids: Sequence[tuple[int | str, str]] = ()  # id and file name, where an id is not the name's stem
    bias_scenes: Scenes | None = None  # VG's training images as stored; the bias counts their overlapping relations
    upright: bool = False  # whether its boxes are on images as their EXIF tags turn them

    @property
    def splits(self) -> dict[str, Scenes]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def problems(self) -> list[str]:
        return list(self.problem_images)

    @property
    def published(self) -> bool:
        """Whether it has the predicates of VG150, GQA200 or Open Images V6."""
        return is_published(self.predicates)

    def image_file(self, split: str, name: str) -> Path:
        """Where the image is or, if it is absent, the last place in which it was looked for."""
        [path] = self.find_images(split, [name])
        return Path(path or self.image_folders[split][-1] / name)

    def find_images(self, split: str, names: Iterable[str]) -> list[str | None]:
        """The paths of these images.

        They are text, since making 100,000 Path objects takes longer than looking for the files.
        """
        folders = [str(folder) for folder in self.image_folders[split] if folder.is_dir()]
        places = ((os.path.join(folder, name) for folder in folders) for name in names)  # noqa: PTH118
        return [next(filter(os.path.isfile, paths), None) for paths in places]


def triplet_codes(triplets: np.ndarray) -> np.ndarray:
    """One integer for each (subject label, object label, predicate) on the last axis."""
    return (triplets[..., 0] << 40) | (triplets[..., 1] << 20) | triplets[..., 2]
