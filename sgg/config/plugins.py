"""Users' own parts, named module:Class. This module imports no torch, and finding a part runs none of its code.

A part's source travels inside its trial's settings. So it counts in the key, and every worker runs the same text.
"""

import ast
import importlib
import importlib.util
import os
import site
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath
from types import ModuleType

from pydantic import Field

from sgg.config.notebook import is_in_main, module_source
from sgg.errors import InputError, nearest
from sgg.io.files import atomic, cache_folder, digest, file_state, fingerprint
from sgg.utils.settings import Settings

NEVER_COPIED = {*sys.stdlib_module_names, "sgg", "orchestrator"}
LIBRARIES = {"numpy", "PIL", "scipy", "timm", "torch", "torchvision", "transformers"}  # they are in no key
DATA_FILES = "DATA_FILES"  # a module's list of the files that it reads


class Code(Settings):
    """A top-level module or package, with those beside it that it imports."""

    module: str
    digest: str
    files: dict[str, str]  # their text, by path. An installed package has none: every machine needs it itself.
    root: Path | None = None  # where they were found
    data: dict[str, Path] = Field(default_factory=dict)  # its DATA_FILES, by their path from `root` if they are within
    elsewhere: list[Path] = Field(default_factory=list)  # the source of what it imports from other folders

    @property
    def inputs(self) -> list[Path]:
        """Files that count in a key by their content, and do not travel."""
        return [*self.data.values(), *self.elsewhere]

    @property
    def copy_folder(self) -> Path:
        """Where the code's copy is kept. It is there once this user has chosen to run the code, on this machine."""
        return cache_folder() / "plugins" / digest([self.module, self.files, *map(str, self.data.values())])

    def write(self, folder: Path) -> None:
        """Write a copy of the code, with links to the data files, so that a module finds those beside it."""
        beside = {name: path for name, path in self.data.items() if not Path(name).is_absolute()}
        for name in (*self.files, *beside):
            if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"A module's file is named {name}, which is outside its folder.")
        for name, text in self.files.items():
            with atomic(folder / name) as partial:
                partial.write_bytes(text.encode("latin-1"))
        for name, path in beside.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / name).symlink_to(path)

    def is_in(self, folder: Path) -> bool:
        return all((folder / name).is_file() and _text(folder / name) == text for name, text in self.files.items())


_imported: dict[str, object] = {}  # the version of each top-level module, as this process has it


def is_plugin(part: str) -> bool:
    return ":" in part


def module_of(part: str) -> str:
    """The top-level module of a module:Class name."""
    return part.partition(":")[0].partition(".")[0]


def find_code(module: str, folders: Sequence[Path]) -> Code:
    """Find a module in the first of these folders that has it, or else wherever Python would import it from."""
    if module in sys.stdlib_module_names or module == "__main__":
        raise InputError(f"Python keeps the name '{module}' for itself. Put your class in a file with another name.")
    root = next((folder.resolve() for folder in folders if _own_files(folder, module)), None)
    if not (root := root or _root_of(module)):
        places = " or ".join(dict.fromkeys(str(folder.resolve()) for folder in folders))
        raise InputError(f"There is no {module}.py in {places}, and no installed package of that name.")
    if module in NEVER_COPIED or _is_installed(root):
        sources = _own_files(root, module)
        code = Code(module=module, digest=fingerprint(*sources), files={}, data=_data_files(root, sources))
    else:
        own, elsewhere, installed = _with_imports(root, module)
        files = {path.relative_to(root).as_posix(): _text(path) for path in own}
        version, data = digest([files, fingerprint(*installed)]), _data_files(root, own + elsewhere)
        code = Code(module=module, digest=version, files=files, root=root, data=data, elsewhere=elsewhere)
    with suppress(OSError):
        _copy(code)
    return code


def code_of_class(kind: type) -> tuple[str, Code]:
    """A class's name as module:Class, and its code. One from a notebook or a script gets a module of its own."""
    if not is_in_main(kind):
        name = f"{kind.__module__}:{kind.__name__}"
        top = sys.modules[module_of(name)]  # its own folder counts, whatever other modules have that name
        places = getattr(top, "__path__", [str(top.__file__)])
        return name, find_code(module_of(name), [Path(each).parent for each in places])
    module, source = f"notebook_{kind.__name__}", module_source(kind)
    folder = cache_folder() / "notebooks" / digest(source)
    with atomic(folder / f"{module}.py") as partial:
        partial.write_text(source, "utf-8")
    return f"{module}:{kind.__name__}", find_code(module, [folder])


def load_class[T](part: str, code: Code | None, base: type[T]) -> type[T]:
    module_name, _, name = part.partition(":")
    try:
        if code and code.files:
            _import_from(code, module_name)
        module = importlib.import_module(module_name)
    except Exception as error:  # it is the user's code, which can raise anything
        raise InputError(f"{part}: importing {module_name} failed. {describe_error(error, code)}") from error
    found = getattr(module, name, None)
    if found is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{part}: {module_name} has no {name}. {nearest(name, classes)}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{part} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def describe_error(error: Exception, *code: Code | None) -> str:
    """An error's message, with the last line of the user's code that it came through, if there is one."""
    own = tuple(f"/{name}" for each in code if each for name in each.files)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(own)]
    return "".join(f"{f.filename}, line {f.lineno}: " for f in frames[-1:]) + f"{type(error).__name__}: {error}"


def _import_from(code: Code, module: str) -> None:
    """Import from the user's folder while that is unchanged, so that tracebacks point there. Otherwise from a copy."""
    tops = {PurePosixPath(name).parts[0].removesuffix(".py") for name in code.files}
    version = code.digest, [file_state(path) for path in code.inputs if path.exists()]
    if module in sys.modules and _imported.get(module_of(module)) == version:
        return
    folder = code.root if code.root and code.is_in(code.root) else _copy(code)
    elsewhere = set(map(str, code.elsewhere))
    for name, loaded in list(sys.modules.items()):
        if name.partition(".")[0] in tops or (type(loaded) is ModuleType and vars(loaded).get("__file__") in elsewhere):
            del sys.modules[name]
    for path in (*(str(folder / name) for name in code.files), *elsewhere):
        with suppress(OSError):  # Python would miss an edit within a second that keeps a file's size
            Path(importlib.util.cache_from_source(path)).unlink()
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        for name in (module, *sorted(tops)):  # those that a function imports later, too
            importlib.import_module(name)
    finally:
        sys.path.remove(str(folder))
    _imported[module_of(module)] = version


def _copy(code: Code) -> Path:
    code.copy_folder.mkdir(parents=True, exist_ok=True)
    if not code.is_in(code.copy_folder):
        code.write(code.copy_folder)
    return code.copy_folder


def _with_imports(root: Path, module: str) -> tuple[list[Path], list[Path], list[Path]]:
    """The source of a module and of all that it imports: beside it, in other folders, and installed."""
    own: list[Path] = []
    elsewhere: list[Path] = []
    installed: list[Path] = []
    waiting = [module]
    for name in waiting:
        if sources := _own_files(root, name):
            own += sources
        elif name in LIBRARIES or not (other := _root_of(name)):
            continue
        elif _is_installed(other):
            installed += _own_files(other, name)
        else:
            elsewhere += (sources := _own_files(other, name))
        for path in sources:
            with suppress(*(() if path in own else (InputError,))):  # a large package may hold a file that nothing runs
                waiting += sorted(set(_imports(path)) - {*waiting, *NEVER_COPIED})
    return own, elsewhere, installed


def _root_of(module: str) -> Path | None:
    """The folder from which Python would now import a top-level module, wherever it found it earlier."""
    for spec in filter(None, (finder.find_spec(module, None) for finder in sys.meta_path)):
        return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent
    return None


def _is_installed(root: Path) -> bool:
    return str(root) in (*site.getsitepackages(), site.getusersitepackages())


def _data_files(root: Path, sources: Sequence[Path]) -> dict[str, Path]:
    """A relative path starts at the folder of the module that lists it."""
    files = {}
    for source in (source for source in sources if DATA_FILES.encode() in source.read_bytes()):
        for node in _parsed(source).body:
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            if not any(getattr(target, "id", None) == DATA_FILES for target in targets):
                continue
            try:
                names = ast.literal_eval(node.value)  # type: ignore[attr-defined]
                paths = [source.parent / name for name in ([names] if isinstance(names, str) else names)]
            except (TypeError, ValueError):
                raise InputError(f'{source}: {DATA_FILES} must be a plain list, such as ["prior.npy"].') from None
            for path in (Path(os.path.normpath(path)) for path in paths):
                files[str(path.relative_to(root) if path.is_relative_to(root) else path)] = path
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


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def _imports(path: Path) -> Iterator[str]:
    for node in ast.walk(_parsed(path)):
        if isinstance(node, ast.Import):
            yield from (module_of(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield module_of(node.module)
