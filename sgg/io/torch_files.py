"""Reading files that `torch.save` wrote, in its zip format or that of torch before 1.6. This module imports no torch.

torch's own safe loader refuses the older format, which the field's detectors and zero-shot list have. Both formats hold
a pickle. Here every name that it asks for resolves to a stand-in that only records its arguments, so it runs nothing.
The arrays are then cut from the file's bytes, with their bounds checked.
"""

import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sgg.errors import InputError

OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
BFLOAT16 = "<u2"  # NumPy lacks it. Its bits are the upper half of a float32's.
STORAGE_TYPES = {
    **{"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": BFLOAT16},
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
}
# What saved optimisers and schedulers hold beside tensors. Nothing reads these.
IGNORED = {
    *("logging.getLogger", "collections.Counter", "torch.Size", "torch.device", "numpy.ndarray"),
    *("numpy.core.multiarray.scalar", "builtins.set", "builtins.complex", "builtins.bytearray", "builtins.bytes"),
}

ReadStorage = Callable[[str], np.ndarray]  # its bytes, by key


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The tensors under 'model' or, if there is no such entry, at the top of the file."""
    with _opened(path) as (saved, read_storage):
        entries = saved.get("model", saved) if isinstance(saved, dict) else {}
        tensors = {name: value for name, value in entries.items() if isinstance(value, _Tensor)}
        if not tensors:
            raise InputError(f"{path} holds no model's weights, neither at its top nor under 'model'.")
        return {str(name): tensor.read(read_storage) for name, tensor in tensors.items()}


def read_array(path: Path) -> np.ndarray:
    """Read a file that holds one tensor or one NumPy array."""
    with _opened(path) as (saved, read_storage):
        if not isinstance(saved, _Tensor | _Array):
            raise InputError(f"{path} should hold one tensor or one NumPy array, and nothing else.")
        return saved.read(read_storage) if isinstance(saved, _Tensor) else saved.read()


class _Storage(NamedTuple):
    key: str
    dtype: str
    offset: int  # in elements. Before torch 1.0, a storage could be a view of another.


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, read_storage: ReadStorage) -> np.ndarray:
        data, dtype = read_storage(self.storage.key), np.dtype(self.storage.dtype)
        if self.storage.dtype not in STORAGE_TYPES.values() or prod(self.shape) * dtype.itemsize > len(data):
            raise ValueError("a tensor does not fit its storage")
        start, *strides = (dtype.itemsize * n for n in (self.storage.offset + self.offset, *self.strides))
        array = np.ndarray(self.shape, dtype, data, start, strides).copy()
        return (array.astype(np.uint32) << 16).view(np.float32) if self.storage.dtype == BFLOAT16 else array


class _Recorded:
    """A call that the pickle asked for, and the state that it gave to the result."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Recorded):
    state: Any

    def read(self) -> np.ndarray:
        _, shape, dtype, is_fortran, data = self.state
        numbers = np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1])
        if numbers.kind not in "iuf":
            raise ValueError("its array does not hold numbers")
        data = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(data, numbers).reshape(shape, order="F" if is_fortran else "C")


class _Mapping(dict[Any, Any]):
    """An OrderedDict. A state dict has attributes too, which are dropped."""

    def __setstate__(self, state: Any) -> None:
        pass


_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _Tensor,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "collections.OrderedDict": _Mapping,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.dtype": _Recorded,
    "_codecs.encode": lambda text, _encoding: text,  # how bytes are pickled: as Latin-1 text
    **dict.fromkeys(IGNORED, _Recorded),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin-1")
        self.path = path
        self.item_sizes: dict[str, int] = {}  # of each storage

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in STORAGE_TYPES:
            return STORAGE_TYPES[name.removesuffix("Storage")]
        wanted = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if wanted not in _STAND_INS:
            raise InputError(
                f"{self.path} asks for {wanted:.80}, and pickled code is never run. "
                "Save the tensors alone, such as a model's state_dict()."
            )
        return partial(_STAND_INS[wanted])  # a new object, since a pickle can set attributes on what it is given

    def persistent_load(self, reference: Any) -> _Storage:
        _, dtype, key, _, _, *view = reference
        self.item_sizes[key] = np.dtype(dtype).itemsize
        return _Storage(key, dtype, view[0][1] if view and view[0] else 0)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, ReadStorage]]:
    try:
        with path.open("rb") as file:
            is_zip = file.peek(4).startswith(b"PK\x03\x04")
            yield _from_zip(zipfile.ZipFile(file), path) if is_zip else _from_old_format(file, path)
    except InputError:
        raise
    except Exception as error:  # a foreign or short pickle fails in many ways
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{path}: {error.strerror}.") from error
        raise InputError(
            f"{path} is not a whole file of tensors that torch saved. Was its download cut short? ({error!s:.120})"
        ) from error


def _from_zip(archive: zipfile.ZipFile, path: Path) -> tuple[Any, ReadStorage]:
    folder = archive.namelist()[0].partition("/")[0]
    with archive.open(f"{folder}/data.pkl") as file:
        saved = _Unpickler(file, path).load()
    return saved, lambda key: np.frombuffer(archive.read(f"{folder}/data/{key}"), np.uint8)


def _from_old_format(file: IO[bytes], path: Path) -> tuple[Any, ReadStorage]:
    """Five pickles: a magic number, a version, system details, the object and its storages' keys. Then the storages."""
    if (first := _Unpickler(file, path).load()) != OLD_FORMAT_MAGIC:
        return first, dict[str, np.ndarray]().__getitem__  # a bare pickle, which may be a NumPy array
    unpicklers = [_Unpickler(file, path) for _ in range(4)]
    _, _, saved, keys = (each.load() for each in unpicklers)
    start, content, storages = file.tell(), np.memmap(path, np.uint8, "r"), {}
    for key in keys:
        count, start = int.from_bytes(content[start : start + 8].tobytes(), "little"), start + 8
        stop = start + count * unpicklers[2].item_sizes[key]
        if stop > len(content):
            raise EOFError("it ends within a tensor")
        storages[key], start = content[start:stop], stop
    return saved, storages.__getitem__
