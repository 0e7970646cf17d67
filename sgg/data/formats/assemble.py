"""From a format's scenes to a dataset: refuse what cannot be trusted, drop what cannot be used, and say so."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg.data.checks.box_slips import far_outside
from sgg.data.published import is_published
from sgg.data.scenes import MOST_BOXES, Dataset, Scenes
from sgg.errors import InputError, abridged
from sgg.ops.boxes import clip, has_area

MOST_HELD_OUT = 5000
SYNTHETIC = "Synthetic data: its scores say nothing about real images."


class SplitFile(NamedTuple):
    """One annotation file."""

    scenes: Scenes
    file: Path
    images: Sequence[Path]


def assemble(
    classes: Sequence[str],
    predicates: Sequence[str],
    parts: dict[str, SplitFile],
    validation_images: int | None = None,
    *,
    synthetic: bool = False,
    caveat: str | None = None,
) -> Dataset:
    """`parts` has 'test', and may have 'train' and 'val'. Without 'val', validation is held out from training."""
    problems: dict[str, list[str]] = {}
    splits, left_out = {"train": Scenes.of([])}, set()
    for split, part in parts.items():
        _verify(part, len(classes), len(predicates))
        splits[split], flaws = _clean(part.scenes)
        problems |= {f"{split} file: {flaw}": names for flaw, names in flaws.items()}
        left_out |= set(part.scenes.names) - set(splits[split].names)
        if not len(splits[split]):
            raise InputError(f"{part.file} has no image with both a relation and a box that has an area.")
    problems |= _shared_names(parts)
    if "train" not in parts:
        problems["there is no training file: predictions can be scored, but without zR"] = []
    if "val" not in parts:
        splits["train"], splits["val"] = _hold_out(splits["train"], validation_images, is_published(predicates))
    elif validation_images:
        raise InputError(f"validation_images is set, but {parts['val'].file} is this dataset's validation split.")
    return Dataset(
        classes=classes,
        predicates=predicates,
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
        image_folders={
            split: parts.get(split, parts.get("train", parts["test"])).images for split in ("train", "val", "test")
        },
        left_out=frozenset(left_out),
        problem_images=problems,
        synthetic=synthetic,
        caveat=SYNTHETIC if synthetic else caveat,
        labels_by_id={label: label for label in range(1, len(classes))},
    )


def _verify(part: SplitFile, num_classes: int, num_predicates: int) -> None:
    scenes = part.scenes

    def refuse(values: np.ndarray, low: int, end: int | np.ndarray, images: np.ndarray, what: str) -> None:
        for row in np.flatnonzero((values < low) | (values >= end))[:1]:
            last = np.broadcast_to(end, values.shape)[row] - 1
            raise InputError(
                f"{part.file}: image {scenes.names[images[row]]} has {what} {values[row]}, outside {low}..{last}."
            )

    refuse(scenes.labels, 1, num_classes, scenes.box_images, "label")
    refuse(scenes.relations[:, 2], 1, num_predicates, scenes.relation_images, "predicate")
    for end in scenes.relations[:, :2].T:
        refuse(end, 0, scenes.box_counts[scenes.relation_images], scenes.relation_images, "a relation on box")
    for image in np.flatnonzero(scenes.box_counts > MOST_BOXES)[:1]:
        raise InputError(
            f"{part.file}: image {scenes.names[image]} has {scenes.box_counts[image]:,} boxes, and the limit is "
            f"{MOST_BOXES:,}. Drop some, or cut the image into tiles."
        )
    if repeated := [name for name, count in Counter(scenes.names).items() if count > 1]:
        raise InputError(f"{part.file} lists an image more than once: {abridged(repeated)}.")
    if len(scenes.boxes) and scenes.boxes.max() <= 2:
        raise InputError(f"{part.file}: the boxes look like fractions of the image. Give them in pixels.")
    if slip := far_outside(scenes.boxes, scenes.sizes[scenes.box_images]):
        raise InputError(f"{part.file}: {slip}. Correct the boxes, or the images' stated sizes.")


def _clean(scenes: Scenes) -> tuple[Scenes, dict[str, list[str]]]:
    sizes = scenes.sizes[scenes.box_images]
    outside = ((scenes.boxes < 0) | (scenes.boxes > np.tile(sizes, 2))).any(axis=1)
    scenes = replace(scenes, boxes=clip(scenes.boxes, sizes))
    related, boxed = scenes.relation_counts > 0, scenes.usable().box_counts > 0
    subject, object_ = scenes.relation_boxes.T
    pairs = subject * len(scenes.boxes) + object_
    repeated = _repeats(pairs * (scenes.relations[:, 2].max(initial=0) + 1) + scenes.relations[:, 2])
    images = {  # one entry for each case
        "images without relations, left out": np.flatnonzero(~related),
        f"images without a usable box, left out ({abridged(scenes.names[related & ~boxed])})": np.flatnonzero(
            related & ~boxed
        ),
        "boxes past the image's edge, clipped": scenes.box_images[outside],
        "boxes without area, hidden from the model": scenes.box_images[~has_area(scenes.boxes)],
        "relations of an object with itself, scored but not trained on": scenes.relation_images[subject == object_],
        "repeated relations, kept": scenes.relation_images[repeated],
        "further predicates on a labelled pair, kept": scenes.relation_images[_repeats(pairs) & ~repeated],
    }
    flaws = {
        f"{what}: {len(each):,}": scenes.names[np.unique(each)].tolist() for what, each in images.items() if len(each)
    }
    return scenes.take(related & boxed), flaws


def _repeats(codes: np.ndarray) -> np.ndarray:
    """Whether each code has occurred earlier in the array."""
    repeats = np.ones(len(codes), bool)
    repeats[np.unique(codes, return_index=True)[1]] = False
    return repeats


def _shared_names(parts: dict[str, SplitFile]) -> dict[str, list[str]]:
    """Refuse an image that is in two splits. Splits with folders of their own may reuse a name for another image."""
    problems = {}
    named = list(parts.items())
    for position, (split, part) in enumerate(named):
        index = {name: image for image, name in enumerate(part.scenes.names)}
        for other_split, other in named[position + 1 :]:
            twins = {name: (index[name], j) for j, name in enumerate(other.scenes.names) if name in index}
            leaked = [
                name
                for name, (i, j) in twins.items()
                if part.images == other.images or _same_boxes(part.scenes, i, other.scenes, j)
            ]
            if leaked:
                raise InputError(
                    f"{part.file} and {other.file} both hold {abridged(leaked)}. Keep an image in one split."
                )
            if twins:
                problem = f"names in both {split} and {other_split}, with different boxes: {abridged(twins)}"
                problems[problem] = list(twins)
    return problems


def _same_boxes(a: Scenes, i: int, b: Scenes, j: int) -> bool:
    first, second = (sorted(s.take(np.array([image])).boxes.tolist()) for s, image in ((a, i), (b, j)))
    return bool(first) and first == second


def held_out_count(images: int, asked: int | None) -> int:
    if asked and asked >= images:
        raise InputError(f"validation_images is {asked:,}, which leaves none of the {images:,} training images.")
    return asked or min(MOST_HELD_OUT, max(images // 10, int(images > 1)))


def _hold_out(scenes: Scenes, asked: int | None, published: bool) -> tuple[Scenes, Scenes]:
    """Split off the images whose names hash lowest, so that the file's order has no say.

    In one's own data their copies go with them, or validation would see training images.
    """
    count = held_out_count(len(scenes), asked)
    order = np.argsort([hashlib.sha256(name.encode()).hexdigest() for name in scenes.names])
    held = np.zeros(len(scenes), bool)
    held[order[:count] if published else _with_copies(scenes, order, count)] = True
    return scenes.take(~held), scenes.take(held)


def _with_copies(scenes: Scenes, order: np.ndarray, count: int) -> list[int]:
    """About `count` images from the start of `order`, where those with the same annotations stay together."""
    keys, groups = scenes.annotation_keys(), defaultdict(list)
    for image in order.tolist():
        groups[keys[image]].append(image)
    if len(groups) < 2:
        return order[:count].tolist()
    chosen: list[int] = []
    for group in groups.values():
        if len(chosen) + len(group) <= count:
            chosen += group
    return chosen or (min(groups.values(), key=len) if count else [])
