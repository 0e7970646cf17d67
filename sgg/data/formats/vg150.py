"""VG150 (Xu et al., 2017), in the HDF5 file and the two JSON files that the field uses."""

from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from sgg.data.formats.assemble import MOST_HELD_OUT, SplitFile, assemble, held_out_count
from sgg.data.formats.coco import Id
from sgg.data.scenes import BACKGROUND, Dataset, Scenes
from sgg.errors import InputError
from sgg.io.typed_json import Side, read_as
from sgg.ops import ragged

CORRUPTED = (1592, 1722, 4616, 4617)  # listed in image_data.json, but without a row in the HDF5 file
OFFICIAL_IMAGES = 108_073
STORED_SIDE = 1024
UNUSED, TRAIN, VALIDATION, TEST = -1, 0, 1, 2
NOT_STANDARD = "Not the standard VG150 split: its scores are not comparable with published ones."


class Vocabulary(TypedDict):
    label_to_idx: dict[str, int]
    predicate_to_idx: dict[str, int]


class Image(TypedDict):
    image_id: Id
    file_name: NotRequired[str]
    width: Side
    height: Side


def files(root: Path) -> dict[str, Path]:
    def either(*names: str) -> Path:
        return next((root / name for name in names if (root / name).exists()), root / names[0])

    return {
        "annotations": either("VG-SGG-with-attri.h5", "VG-SGG.h5"),
        "vocabulary": either("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json"),
        "images": root / "image_data.json",
    }


def load(root: Path, validation_images: int | None) -> Dataset:
    paths = files(root)
    vocabulary = read_as(Vocabulary, paths["vocabulary"])
    stored, split = _read(paths["annotations"], paths["images"])
    scale = stored.sizes.astype(np.float64).max(axis=1)[stored.box_images, None] / STORED_SIDE
    scenes = replace(stored, boxes=(stored.boxes * scale).astype(np.float32))

    if not (own_validation := len(first := np.flatnonzero(split == VALIDATION)) > 0):
        # It is then the first images that have relations. Those without go with the rest, to be dropped there.
        related = np.flatnonzero((split == TRAIN) & (scenes.box_counts > 0) & (scenes.relation_counts > 0))
        first = related[: held_out_count(len(related), validation_images)]
    rows = {"train": np.setdiff1d(np.flatnonzero(split == TRAIN), first), "val": first, "test": split == TEST}
    folders = [base / name for base in (root, root / "images") for name in ("VG_100K", "VG_100K_2")] + [root / "images"]
    parts = {name: SplitFile(scenes.take(each), paths["annotations"], folders) for name, each in rows.items()}
    names = [_names(vocabulary[key], paths["vocabulary"]) for key in ("label_to_idx", "predicate_to_idx")]
    standard = len(scenes) == OFFICIAL_IMAGES and len(first) == MOST_HELD_OUT and not own_validation
    dataset = assemble(
        names[0],
        names[1],
        parts,
        validation_images if own_validation else None,
        caveat=None if standard else NOT_STANDARD,
    )
    left_out = dataset.left_out | frozenset(scenes.names[split == UNUSED])
    return replace(dataset, left_out=left_out, bias_scenes=stored.take(rows["train"]))


def _names(ids: dict[str, int], path: Path) -> list[str]:
    names = sorted((name for name in ids if ids[name]), key=ids.__getitem__)
    if [ids[name] for name in names] != list(range(1, len(names) + 1)):
        raise InputError(f"{path}: ids must run from 1 without gaps.")
    return [BACKGROUND, *names]


def _read(path: Path, image_list: Path) -> tuple[Scenes, np.ndarray]:
    """Every image, with unclipped whole-numbered boxes at the stored scale, and the split of each."""
    import h5py

    images = read_as(list[Image], image_list)
    try:
        with h5py.File(path, "r") as file:
            split_key = "split_rel" if "split_rel" in file else "split"  # the first is for relations, where both exist
            split, centred, ends = (file[key][:] for key in (split_key, f"boxes_{STORED_SIDE}", "relationships"))
            labels, predicates = (file[key][:].ravel() for key in ("labels", "predicates"))
            spans = {kind: [file[f"img_to_{end}_{kind}"][:] for end in ("first", "last")] for kind in ("box", "rel")}
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole VG-SGG file. Was its download cut short? ({error})") from error
    for value in np.setdiff1d(split, [UNUSED, TRAIN, VALIDATION, TEST])[:1]:
        raise InputError(f"{path}: {split_key} holds {value}. It takes 0 (train), 1 (val), 2 (test) and -1 (unused).")
    if len(images) != len(split):
        images = [image for image in images if image["image_id"] not in CORRUPTED]
    if len(images) != len(split):
        raise InputError(
            f"{image_list} lists {len(images):,} images besides the corrupted ones, and {path} has {len(split):,}. "
            "Only their order links the two, so neither may be filtered."
        )

    def rows(kind: str, total: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = spans[kind]
        counts = np.where((first < 0) | (spans["box"][0] < 0), 0, last - first + 1).astype(np.int64)
        if counts.min(initial=0) < 0 or last.max(initial=-1) >= total:
            raise InputError(f"{path}: img_to_first_{kind} and img_to_last_{kind} point outside the file.")
        return np.repeat(first, counts) + ragged.positions(counts), counts

    boxes, box_counts = rows("box", min(len(centred), len(labels)))
    relations, relation_counts = rows("rel", min(len(ends), len(predicates)))
    corners = np.trunc(centred[:, :2] - centred[:, 2:] / 2)  # as the reference does, by storing into integers
    local_ends = ends[relations] - np.repeat(spans["box"][0], relation_counts)[:, None]
    scenes = Scenes(
        names=np.array([image.get("file_name", f"{image['image_id']}.jpg") for image in images], object),
        sizes=np.array([(image["width"], image["height"]) for image in images], np.float32),
        boxes=np.hstack([corners, corners + centred[:, 2:]]).astype(np.float32)[boxes],
        labels=labels[boxes].astype(np.int64),
        box_offsets=ragged.offsets_of(box_counts),
        relations=np.column_stack([local_ends, predicates[relations]]).astype(np.int64),
        relation_offsets=ragged.offsets_of(relation_counts),
    )
    return scenes, split
