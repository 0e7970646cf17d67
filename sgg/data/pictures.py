"""Opening an image file as a viewer would show it, and finding those of a split that cannot be trained on."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from sgg.data.scenes import Dataset
from sgg.errors import InputError
from sgg.files import fingerprint, hashes, recall

MOST_PIXELS = 150_000_000
SHAPE_SLACK = 0.02  # by which a resized copy's proportions may differ, besides a pixel's rounding
# By EXIF's orientation. Pillow's own function also rewrites the other tags, and fails on a mistyped one.
TURNS = dict(
    enumerate(
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"], 2
    )
)
QUARTER_TURNS = range(5, 9)

File = Path | str | IO[bytes]


class Flaws(NamedTuple):
    """A sentence for each image."""

    unreadable: list[str]
    misshapen: list[str]  # its stated size has other proportions than the file, so its boxes cannot be trusted
    rescaled: list[str]  # only another scale


def open_image(file: File, *, upright: bool = True, stated: Sequence[float] | None = None) -> Image.Image:
    """As RGB. It is turned as its EXIF tag says, unless only the unturned pixels fit the `stated` width and height."""
    with _opened(file) as image:
        return as_rgb(image, upright=upright and _is_turned(image, stated))


def as_rgb(image: Image.Image, *, upright: bool = True) -> Image.Image:
    """What is transparent becomes white."""
    if upright and (turn := TURNS.get(_orientation(image))):
        image = image.transpose(Image.Transpose[turn])
        image.info.pop("exif")
    if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def dataset_image(dataset: Dataset, split: str, name: str, stated: Sequence[float]) -> Image.Image:
    return open_image(dataset.image_file(split, name), upright=dataset.upright, stated=stated)


def check_image(path: Path | str) -> None:
    """Refuse one that is not whole. A JPEG is read to its end, at an eighth of the size."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()


def is_plain(path: str) -> bool:
    """Whether `open_image` has only to convert its colours."""
    with suppress(InputError), _opened(path) as image:
        return not (_is_turned(image, None) or image.mode.startswith("I") or image.has_transparency_data)
    return True


def flaws(dataset: Dataset, split: str) -> Flaws:
    """Of the files that are there. It decodes each, so the answer is kept."""
    scenes = dataset.splits[split]
    found = zip(dataset.find_images(split, scenes.names), scenes.sizes.tolist(), strict=True)
    sizes = {path: size for path, size in found if path}

    def inspect() -> str:
        with ThreadPoolExecutor() as pool:
            verdicts = list(pool.map(lambda path: _flaw(path, sizes[path], dataset.upright), sizes))
        return json.dumps([[text for kind, text in verdicts if kind == name] for name in Flaws._fields])

    return Flaws(*json.loads(recall("images", [fingerprint(*sizes), sizes, dataset.upright], inspect)))


def copies(dataset: Dataset, split: str) -> list[str]:
    """A sentence for each of a split's files that training has too. One that training repeats is a placeholder."""
    trained, others = (list(filter(None, dataset.find_images(s, dataset.splits[s].names))) for s in ("train", split))

    def compare() -> str:
        by_content = defaultdict(list)
        for path, content in zip(trained, hashes(trained), strict=True):
            by_content[content].append(path)
        twins = ((by_content[content], path) for path, content in zip(others, hashes(others), strict=True))
        return json.dumps([f"{first[0]} and {path} are the same image." for first, path in twins if len(first) == 1])

    return json.loads(recall("images", [fingerprint(*trained), fingerprint(*others), trained, others], compare))


def _flaw(path: str, stated: Sequence[float], upright: bool) -> tuple[str | None, str]:
    try:
        with _opened(path) as image:
            turned = upright and _is_turned(image, stated) and _orientation(image) in QUARTER_TURNS
            size = image.size[::-1] if turned else image.size
        check_image(path)
    except InputError as error:
        return "unreadable", str(error)
    kind = None if tuple(stated) == size else "rescaled" if fits(size, stated) else "misshapen"
    return kind, f"{path} is {size[0]} x {size[1]} pixels, and its annotations state {stated[0]:g} x {stated[1]:g}."


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    name = file if isinstance(file, Path | str) else "The image"
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # we have a limit of our own
    try:
        with Image.open(file) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{name} passes the limit of {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:  # the last two come from a damaged PNG
        if reason := getattr(error, "strerror", None):
            raise InputError(f"{name}: {reason}.") from error
        raise InputError(f"{name} is empty, cut short or no image. Replace it with a whole JPEG or PNG.") from error


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _is_turned(image: Image.Image, stated: Sequence[float] | None) -> bool:
    if stated is not None and _orientation(image) in QUARTER_TURNS:
        return fits(image.size[::-1], stated) or not fits(image.size, stated)
    return _orientation(image) in TURNS


def fits(size: Sequence[float], stated: Sequence[float]) -> bool:
    """Whether two sizes have the same proportions."""
    return abs(size[0] * stated[1] / (size[1] * stated[0]) - 1) <= SHAPE_SLACK + 1 / min(*size, *stated)
