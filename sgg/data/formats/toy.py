"""A seeded synthetic dataset of coloured shapes, written on demand in the coco format.

A class is a colour and a shape, with long-tailed frequencies. Two objects are related when they are close. Their
layout gives the predicate, and where they overlap, so does their appearance. As people do, the labels often fall back
on a vague predicate, 'near', which gives a debiasing method something to correct.
"""

import json
import tempfile
from contextlib import suppress
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np

from sgg.data.detections import OWN_DETECTIONS
from sgg.data.formats import coco
from sgg.data.scenes import BACKGROUND, Scene
from sgg.data.word_vectors import OWN_VECTORS
from sgg.io.files import cache_folder
from sgg.ops.boxes import area, intersection

VERSION = 2  # names the cached copy: raise it with any change to the scenes
DEFAULT_IMAGES, FEWEST_IMAGES, MOST_IMAGES = 1000, 20, 200_000
WIDTH, HEIGHT = 192, 144
VECTOR_WIDTH = 16

COLOURS = {"red": "#d63c34", "blue": "#3468d0", "green": "#389e50", "yellow": "#e8c030", "purple": "#8c48b4"}
SHAPES = ("square", "disc", "triangle")
KINDS = [(colour, shape) for shape, colour in product(SHAPES, COLOURS)]
CLASSES = [BACKGROUND, *(f"{colour}-{shape}" for colour, shape in KINDS)]
# How often a pair is labelled with its exact predicate rather than with 'near'.
EXACTNESS = {
    "near": 1.0,
    "left of": 0.6,
    "above": 0.45,
    "overlapping": 0.55,
    "right of": 0.25,
    "below": 0.2,
    "inside": 0.6,
    "blending with": 0.4,
    "mirroring": 0.25,
    "around": 0.3,
}
PREDICATES = [BACKGROUND, *EXACTNESS]


def folder(images: int) -> Path:
    """The cached copy, made if it is not there yet."""
    root = cache_folder() / f"toy-v{VERSION}-{images}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            write(Path(scratch, "toy"), images)
            with suppress(OSError):  # another process made the same copy first
                Path(scratch, "toy").rename(root)
    return root


def write(root: Path, images: int, seed: int = 0) -> None:
    """Write 60% of the images for training, 15% for validation and 25% for test, detections and word vectors."""
    random = np.random.default_rng(seed)
    scenes = [_scene(f"toy-{number:06d}.png", random) for number in range(images)]
    detections = []
    first, second = round(0.6 * images), round(0.75 * images)
    for split, part in {"train": scenes[:first], "val": scenes[first:second], "test": scenes[second:]}.items():
        (root / split).mkdir(parents=True)
        info = {"description": "Synthetic scenes of coloured shapes", "synthetic": True}
        (root / split / coco.FILE_NAME).write_text(
            json.dumps({"info": info, **coco.document(part, CLASSES, PREDICATES)})
        )
        for scene in part:
            detections += _detect(scene.name, _draw(scene, root / split / scene.name))
    (root / OWN_DETECTIONS).write_text(json.dumps(detections))
    meaning = {word: random.normal(size=VECTOR_WIDTH) for word in (*COLOURS, *SHAPES)}
    vectors = [0.35 * (meaning[c] + meaning[s] + 0.5 * random.normal(size=VECTOR_WIDTH)) for c, s in KINDS]
    lines = [" ".join([name, *map("{:.4f}".format, row)]) for name, row in zip(CLASSES[1:], vectors, strict=True)]
    (root / OWN_VECTORS).write_text("\n".join(lines) + "\n")


def _scene(name: str, random: np.random.Generator) -> Scene:
    popularity = 1 / np.arange(1, len(CLASSES)) ** 1.2
    while True:
        count = random.integers(6, 13)
        sides = np.sort(np.exp(random.uniform(np.log(10), np.log(60), count)))[::-1]  # large ones are drawn first
        sizes = (sides[:, None] * random.uniform(0.8, 1.2, (count, 2))).astype(int)
        corners = random.integers(0, (WIDTH, HEIGHT) - sizes)
        boxes = np.hstack([corners, corners + sizes])
        labels = (1 + random.choice(len(KINDS), count, p=popularity / popularity.sum())).tolist()
        covered = (intersection(boxes[:, None], boxes) / area(boxes)[:, None]).tolist()
        centres = (corners + sizes / 2).tolist()
        relations = []
        for i, j in permutations(range(count), 2):
            offset = centres[j][0] - centres[i][0], centres[j][1] - centres[i][1]
            exact = _predicate(offset, covered[i][j], covered[j][i], KINDS[labels[i] - 1], KINDS[labels[j] - 1])
            if exact and random.random() < 0.4:  # most true relations go unlabelled
                relations.append((i, j, PREDICATES.index(exact if random.random() < EXACTNESS[exact] else "near")))
        if relations:
            return Scene(name, (WIDTH, HEIGHT), boxes.tolist(), labels, relations)


def _predicate(
    offset: tuple[float, float], covered: float, covers: float, kind: tuple[str, str], other: tuple[str, str]
) -> str | None:
    """What a subject is to an object whose centre lies `offset` from its own."""
    if max(covered, covers) > 0.9:
        return "inside" if covered > covers else "around"
    if max(covered, covers) > 0.15:
        return "blending with" if kind[0] == other[0] else "mirroring" if kind[1] == other[1] else "overlapping"
    right, down = offset
    if right**2 + down**2 > 50**2:
        return None
    if abs(right) > abs(down):
        return "left of" if right > 0 else "right of"
    return "above" if down > 0 else "below"


def _draw(scene: Scene, path: Path) -> np.ndarray:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (WIDTH, HEIGHT), "#f4f1ea")
    canvas = ImageDraw.Draw(image)
    for (x1, y1, x2, y2), label in zip(scene.boxes, scene.labels, strict=True):
        colour, shape = KINDS[label - 1]
        if shape == "triangle":
            canvas.polygon([(x1, y2), ((x1 + x2) / 2, y1), (x2, y2)], COLOURS[colour], "black")
        else:
            (canvas.ellipse if shape == "disc" else canvas.rectangle)((x1, y1, x2, y2), COLOURS[colour], "black")
    image.save(path, compress_level=1)
    return np.array(image)


def _detect(name: str, pixels: np.ndarray) -> list[dict[str, Any]]:
    """A detector that sees only pixels: each patch of one colour is a box. Overlaps make it miss and split shapes."""
    from scipy import ndimage

    found = []
    for colour in COLOURS.values():
        patches, _ = ndimage.label((pixels == list(bytes.fromhex(colour[1:]))).all(axis=2))
        for patch, (rows, columns) in enumerate(ndimage.find_objects(patches), 1):
            filled = patches[rows, columns] == patch
            if filled.sum() >= 10:
                bbox = [columns.start - 1, rows.start - 1, filled.shape[1] + 1, filled.shape[0] + 1]  # with the outline
                found.append({"file_name": name, "bbox": bbox, "score": round(min(1.0, 2 * filled.mean()), 3)})
    return found
