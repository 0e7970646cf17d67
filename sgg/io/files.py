"""Stored files: written atomically, stamped with a format version, and identified by content."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_dir
from safetensors import SafetensorError, safe_open

from sgg.errors import DataChanged, InputError

FORMAT = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link(source: Path, path: Path) -> None:
    """A second name for a file that never changes, or a copy where the file system has no links."""
    if path.exists() and path.samefile(source):
        return
    with atomic(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def is_writable(folder: Path) -> bool:
    """Whether files can be written there, once it is made."""
    return os.access(next(filter(Path.exists, (folder, *folder.absolute().parents))), os.W_OK)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON, or was cut short: {error}. Save or download it again.") from error


def stamp(record: Mapping[str, Any]) -> str:
    """One line of JSON that carries the format version."""
    return json.dumps({"format": FORMAT, **record}, allow_nan=False)


def unstamp(record: dict[str, Any], path: Path) -> dict[str, Any]:
    version = record.pop("format", None)
    if version != FORMAT:
        raise InputError(f"{path} has format version {version}, and this release reads {FORMAT}. Upgrade to open it.")
    return record


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(stamp(record) + "\n")


def has_record(path: Path) -> bool:
    """Whether one is there and whole. A failing disk, or a copy that was broken off, can leave part of one."""
    try:
        return path.exists() and bool(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return False


def read_record(path: Path) -> dict[str, Any]:
    return unstamp(read_json(path), path)


def open_arrays(path: Path, cure: str, framework: str = "numpy") -> Any:
    """One of our safetensors files, memory-mapped. For NumPy it needs no torch."""
    try:
        file = safe_open(path, framework)
        unstamp(json.loads(file.metadata()["sgg"]), path)
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(f"{path} is damaged or absent ({error}). {cure}") from error
    return file


def digest(value: Any) -> str:
    """A short key for any JSON value, whatever the order of its mappings."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def cache_folder() -> Path:
    """Where things that can be made again are kept between calls."""
    return Path(os.environ.get("SGG_CACHE") or user_cache_dir("sgg")).expanduser().absolute()


class FileState(NamedTuple):
    """A file's metadata, which differs after any write, even one that is undone."""

    size: int
    inode: int
    modified: int
    changed: int


def file_state(path: Path | str) -> FileState:
    stat = os.stat(path)  # noqa: PTH116 (making 100,000 Path objects takes longer)
    return FileState(stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)


class FileWatcher:
    """Notices whether files are written from now on. Make it before their content is read or hashed."""

    def __init__(self, paths: Iterable[Path | str]) -> None:
        self._states = {str(path): self._state(path) for path in paths}

    def require_unchanged(self, *paths: Path | str) -> None:
        """Raise DataChanged if any of these files, by default all, has been written."""
        if any(self._state(path) != self._states.get(str(path)) for path in paths or self._states):
            raise DataChanged

    @staticmethod
    def _state(path: Path | str) -> FileState | None:
        with suppress(OSError):
            return file_state(path)
        return None


def fingerprint(*paths: Path | str) -> str:
    """The hash of some files' content, remembered for as long as they are untouched."""
    try:
        states = list(map(file_state, paths))
        # A younger file could change again within one tick of its timestamps.
        settled = time.time() - max((state.changed for state in states), default=0) / 1e9 > 2
        return disk_cached("fingerprints", [states, list(map(str, paths))], lambda: _hash_all(paths), keep=settled)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error


def disk_cached(kind: str, key: Any, work_out: Callable[[], str], *, keep: bool = True) -> str:
    """A short answer that is slow to work out, from the cache folder if it is there."""
    memo = cache_folder() / kind / digest(key)
    with suppress(OSError):
        return memo.read_text()
    answer = work_out()
    if keep:
        with suppress(OSError), atomic(memo) as partial:
            partial.write_text(answer)
    return answer


def _hash_all(paths: Sequence[Path | str]) -> str:
    with ThreadPoolExecutor() as pool:
        each = list(pool.map(_hash, paths))
    return each[0] if len(each) == 1 else digest(each)


def _hash(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
