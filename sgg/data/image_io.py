"""Opening an image file as a viewer would show it, and finding those of a split that cannot be trained on."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from sgg.data.scenes import Dataset
from sgg.errors import InputError
from sgg.io.files import disk_cached, fingerprint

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
    """What decoding a split's images shows. The first three have a sentence for each image with that flaw."""

    unreadable: list[str]
    misshapen: list[str]  # its stated size has other proportions than the file, so its boxes cannot be trusted
    rescaled: list[str]  # only another scale
    pixels: list[str | None]  # a hash for every image, unless it is absent, unreadable or of one colour


def open_image(file: File, *, upright: bool = True, stated: Sequence[float] | None = None) -> Image.Image:
    """Open an image as RGB.

    It is turned as its EXIF tag says, unless only the unturned pixels fit the `stated` width and height.
    """
    with _opened(file) as image:
        return as_rgb(image, upright=upright and _is_turned(image, stated))


def as_rgb(image: Image.Image, *, upright: bool = True) -> Image.Image:
    """Convert to RGB. What is transparent becomes white."""
    if upright and (turn := TURNS.get(_orientation(image))):
        image = image.transpose(Image.Transpose[turn])
        image.info.pop("exif")
    if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def check_image(path: Path | str) -> Image.Image:
    """Refuse one that is not whole, and give its pixels. A JPEG is read to its end, at an eighth of the size."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        return as_rgb(image, upright=False)


def flaws(dataset: Dataset, split: str) -> Flaws:
    """The flaws of a split's image files. Each file is decoded, so the answer is cached."""
    scenes = dataset.splits[split]
    paths = dataset.find_images(split, scenes.names)
    sizes = {path: size for path, size in zip(paths, scenes.sizes.tolist(), strict=True) if path}

    def inspect() -> str:
        with ThreadPoolExecutor() as pool:
            verdicts = list(pool.map(lambda path: _inspect(path, sizes[path], dataset.upright), sizes))
        sentences = [[text for kind, text, _ in verdicts if kind == name] for name in Flaws._fields[:-1]]
        return json.dumps([*sentences, [pixels for *_, pixels in verdicts]])

    *sentences, pixels = json.loads(disk_cached("image-checks", [fingerprint(*sizes), sizes, dataset.upright], inspect))
    by_path = dict(zip(sizes, pixels, strict=True))
    return Flaws._make([*sentences, [by_path.get(str(path)) for path in paths]])


def _inspect(path: str, stated: Sequence[float], upright: bool) -> tuple[str | None, str, str | None]:
    """A file's kind of flaw, a sentence about that, and the hash of its pixels."""
    try:
        with _opened(path) as image:
            turned = upright and _is_turned(image, stated) and _orientation(image) in QUARTER_TURNS
            size = image.size[::-1] if turned else image.size
        pixels = check_image(path)
    except InputError as error:
        return "unreadable", str(error), None
    kind = None if tuple(stated) == size else "rescaled" if fits(size, stated) else "misshapen"
    sentence = f"{path} is {size[0]} x {size[1]} pixels, and its annotations state {stated[0]:g} x {stated[1]:g}."
    return kind, sentence, hashlib.sha256(pixels.tobytes()).hexdigest()[:16] if not pixels.getcolors(1) else None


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
