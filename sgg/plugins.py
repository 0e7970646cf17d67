"""Users' own parts, named module:Class. This module imports no torch, and finding a part runs none of its code.

A part's source travels inside its trial's settings. So it counts in the key, and every worker runs the same text.
"""

import ast
import importlib
import importlib.util
import site
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath

from sgg.errors import InputError, nearest
from sgg.files import atomic, cache_folder, digest, fingerprint
from sgg.settings import Settings

NEVER_COPIED = {*sys.stdlib_module_names, "sgg", "orchestrator"}


class Code(Settings):
    """A top-level module or package, with those beside it that it imports."""

    module: str
    digest: str
    files: dict[str, str]  # their text, by path. An installed package has none: every machine needs it itself.
    root: Path | None = None  # where they were found

    @property
    def copy_folder(self) -> Path:
        """It is there once this user has chosen to run the code, on this machine."""
        return cache_folder() / "plugins" / digest([self.module, self.files])

    def write(self, folder: Path) -> None:
        for name, text in self.files.items():
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise InputError(f"A module's file is named {name}, which is outside its folder.")
            with atomic(folder / name) as partial:
                partial.write_bytes(text.encode("latin-1"))

    def is_in(self, folder: Path) -> bool:
        return all((folder / name).is_file() and _text(folder / name) == text for name, text in self.files.items())


_imported: dict[str, str] = {}  # the digest of each top-level module, as this process has it


def is_plugin(part: str) -> bool:
    return ":" in part


def module_of(part: str) -> str:
    """The top-level one."""
    return part.partition(":")[0].partition(".")[0]


def find_code(module: str, folders: Sequence[Path]) -> Code:
    """In the first of these folders that has it, or else wherever Python would import it from."""
    if module in sys.stdlib_module_names or module == "__main__":
        raise InputError(f"Python keeps the name '{module}' for itself. Put your class in a file with another name.")
    root = next((folder.resolve() for folder in folders if _own_files(folder, module)), None)
    if root is None:
        if not (spec := importlib.util.find_spec(module)):
            places = " or ".join(dict.fromkeys(str(folder.resolve()) for folder in folders))
            raise InputError(f"There is no {module}.py in {places}, and no installed package of that name.")
        root = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent
    if module in NEVER_COPIED or str(root) in (*site.getsitepackages(), site.getusersitepackages()):
        code = Code(module=module, digest=fingerprint(*_own_files(root, module)), files={})
    else:
        files = _with_imports(root, module)
        code = Code(module=module, digest=digest(files), files=files, root=root)
    with suppress(OSError):
        _copy(code)
    return code


def load_class[T](part: str, code: Code | None, base: type[T]) -> type[T]:
    module_name, _, name = part.partition(":")
    try:
        if code and code.files:
            _import_from(code, module_name)
        module = importlib.import_module(module_name)
    except Exception as error:  # it is the user's code, which can raise anything
        raise InputError(f"{part}: importing {module_name} failed. {described(error, code)}") from error
    found = getattr(module, name, None)
    if found is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{part}: {module_name} has no {name}. {nearest(name, classes)}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{part} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def described(error: Exception, *code: Code | None) -> str:
    """With the last line of the user's own that it came through, if there is one."""
    own = tuple(f"/{name}" for each in code if each for name in each.files)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(own)]
    return "".join(f"{f.filename}, line {f.lineno}: " for f in frames[-1:]) + f"{type(error).__name__}: {error}"


def _import_from(code: Code, module: str) -> None:
    """From the user's folder while that is unchanged, so that tracebacks point there. Otherwise from a copy."""
    tops = {PurePosixPath(name).parts[0].removesuffix(".py") for name in code.files}
    if module in sys.modules and _imported.get(module_of(module)) == code.digest:
        return
    folder = code.root if code.root and code.is_in(code.root) else _copy(code)
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]
    for name in code.files:  # Python would miss an edit within a second that keeps a file's size
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(folder / name))).unlink()
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        for name in (module, *sorted(tops)):  # those that a function imports later, too
            importlib.import_module(name)
    finally:
        sys.path.remove(str(folder))
    _imported[module_of(module)] = code.digest


def _copy(code: Code) -> Path:
    code.copy_folder.mkdir(parents=True, exist_ok=True)
    if not code.is_in(code.copy_folder):
        code.write(code.copy_folder)
    return code.copy_folder


def _with_imports(root: Path, module: str) -> dict[str, str]:
    files, waiting = {}, [module]
    for name in waiting:
        for path in _own_files(root, name):
            files[path.relative_to(root).as_posix()] = _text(path)
            waiting += sorted(set(_imports(path)) - {*waiting, *NEVER_COPIED})
    return files


def _own_files(folder: Path, module: str) -> list[Path]:
    package, alone = folder / module, folder / f"{module}.py"
    if not (package / "__init__.py").is_file():
        if alone.is_file():
            return [alone]
        if (other := PathFinder.find_spec(module)) and other.origin:  # a plain folder never hides a real package
            return []
    return sorted(package.rglob("*.py"))


def _text(path: Path) -> str:
    return path.read_bytes().decode("latin-1")  # byte for byte, whatever its encoding


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (module_of(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield module_of(node.module)
