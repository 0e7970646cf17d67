"""Word vectors for class names, from a text file in GloVe's format, its zip, or a download."""

import io
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np

from sgg.errors import InputError, abridged
from sgg.io.files import atomic, cache_folder

OWN_VECTORS = "word_vectors.txt"  # in a dataset's folder; used unless the experiment names a file
USUAL_WIDTH = 200
HUB_REPOSITORY = "stanfordnlp/glove"
DOWNLOADS = {f"glove.6B.{width}d": "glove.6B.zip" for width in (50, 100, 200, 300)}  # the archive of each name
DOWNLOADS |= {name: f"{name}.zip" for name in ("glove.42B.300d", "glove.840B.300d")}


def cached_file(name: str) -> Path:
    return cache_folder() / "words" / f"{name}.txt"


def locate(given: Path, *, fetch: bool = True) -> Path:
    """Where a file is. A name among DOWNLOADS is fetched the first time or, without `fetch`, stays a name."""
    if str(given) not in DOWNLOADS:
        return given.expanduser().absolute()
    return _downloaded(str(given)) if fetch else given


def awaits_download(given: Path | None) -> bool:
    return str(given) in DOWNLOADS and not cached_file(str(given)).exists()


def _downloaded(name: str) -> Path:
    if not (file := cached_file(name)).exists():
        from huggingface_hub import hf_hub_download

        try:
            archive = Path(hf_hub_download(HUB_REPOSITORY, DOWNLOADS[name]))
        except Exception as error:  # the hub's client reports a missing network or file in many ways
            raise InputError(
                f"word_vectors: {name} cannot be downloaded from huggingface.co/{HUB_REPOSITORY} "
                f"({type(error).__name__}). Fetch {DOWNLOADS[name]} yourself, and give its path."
            ) from error
        with (
            _opened(archive, int(name.rpartition(".")[2][:-1])) as source,
            atomic(file) as partial,
            partial.open("wb") as copy,
        ):
            shutil.copyfileobj(source, copy)
    return file


def class_vectors(path: Path, classes: Sequence[str], width: int | None = None) -> np.ndarray:
    """[C + 1, width]: each name's vector, or else that of its longest word. Background and unknown names get zeros.

    `width` chooses among the files of a zip.
    """
    choices = [_spellings(name) for name in classes[1:]]
    table = _read(path, {word for words in choices for word in words}, width)
    if not table:
        raise InputError(f"{path} has a vector for none of the class names. Each line should be a word and numbers.")
    vectors = np.zeros((len(classes), len(next(iter(table.values())))), np.float32)
    for label, words in enumerate(choices, 1):
        vectors[label] = next((table[word] for word in words if word in table), 0)
    return vectors


def without_vector(vectors: np.ndarray, classes: Sequence[str]) -> list[str]:
    return [name for name, vector in zip(classes[1:], vectors[1:], strict=True) if not vector.any()]


def unknown_notice(vectors: np.ndarray, classes: Sequence[str]) -> str | None:
    unknown = without_vector(vectors, classes)
    return f"no word vector, so a random embedding, for {', '.join(unknown)}." if unknown else None


def _spellings(name: str) -> list[str]:
    longest = max(name.replace("_", " ").split(), key=len, default=name)
    return [name, name.lower(), longest, longest.lower()]


@contextmanager
def _opened(path: Path, width: int | None) -> Iterator[IO[bytes]]:
    try:
        if path.suffix.lower() != ".zip":
            with path.open("rb") as file:
                yield file
            return
        with ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith((".txt", ".vec")) and "__MACOSX" not in name]
            fitting = names if len(names) == 1 else [name for name in names if f".{width or USUAL_WIDTH}d." in name]
            if len(fitting) != 1:
                raise InputError(
                    f"{path} holds {abridged(names, 5) or 'no text file'}. Set model.embedding to the width of one."
                )
            with archive.open(fitting[0]) as member:
                yield member
    except (BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole zip file. Was its download cut short? ({error})") from error


def _read(path: Path, words: set[str], width: int | None) -> dict[str, np.ndarray]:
    table: dict[str, np.ndarray] = {}
    line, number = "", 0
    try:
        with _opened(path, width) as stream:
            for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig"), 1):
                word, *rest = line.split(maxsplit=1) or [""]
                if word in words and word not in table and not (number == 1 and _is_header(line)):
                    table[word] = _vector(" ".join(rest), len(next(iter(table.values()), ())), f"{path}, line {number}")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as word vectors in UTF-8 text: {error}") from error
    if table and not line.endswith("\n") and 0 < len(line.split()) <= len(next(iter(table.values()))):
        raise InputError(f"{path} ends in the middle of line {number:,}. Was its download cut short?")
    return table


def _is_header(line: str) -> bool:
    """word2vec and fastText files open with their number of words and their width."""
    return len(line.split()) == 2 and all(map(str.isdigit, line.split()))


def _vector(text: str, width: int, where: str) -> np.ndarray:
    try:
        vector = np.array(text.split(), np.float32)
    except ValueError as error:
        raise InputError(f"{where}: a word should be followed by numbers, but {error}.") from error
    if not len(vector) or not np.isfinite(vector).all() or len(vector) != (width or len(vector)):
        raise InputError(f"{where}: expected {width or 'some'} finite numbers after the word. Is the file cut short?")
    return vector
