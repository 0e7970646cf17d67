"""Word vectors for class names, from a text file in GloVe's format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgg.errors import InputError

OWN_VECTORS = "word_vectors.txt"  # in a dataset's folder; used unless the experiment names a file


def class_vectors(path: Path, classes: Sequence[str]) -> np.ndarray:
    """[C + 1, width]: each name's vector, or else that of its longest word. Background and unknown names get zeros."""
    choices = [_spellings(name) for name in classes[1:]]
    table = _read(path, {word for words in choices for word in words})
    if not table:
        raise InputError(f"{path} has a vector for none of the class names. Each line should be a word and numbers.")
    vectors = np.zeros((len(classes), len(next(iter(table.values())))), np.float32)
    for label, words in enumerate(choices, 1):
        vectors[label] = next((table[word] for word in words if word in table), 0)
    return vectors


def without_vector(vectors: np.ndarray, classes: Sequence[str]) -> list[str]:
    return [name for name, vector in zip(classes[1:], vectors[1:], strict=True) if not vector.any()]


def _spellings(name: str) -> list[str]:
    longest = max(name.replace("_", " ").split(), key=len, default=name)
    return [name, name.lower(), longest, longest.lower()]


def _read(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    table: dict[str, np.ndarray] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                if word in words and word not in table and not (number == 1 and _is_header(line)):
                    table[word] = _vector(" ".join(rest), len(next(iter(table.values()), ())), f"{path}, line {number}")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as word vectors in UTF-8 text: {error}") from error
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
