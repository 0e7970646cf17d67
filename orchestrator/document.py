"""YAML documents, dotted keys, and the paths in them."""

import os
import re
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import yaml

from sgg.errors import InputError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which plain YAML resolves in silence, and reads 1e-3 as a number."""

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        node = super().compose_node(parent, index)
        if node.end_mark is None:
            raise yaml.MarkedYAMLError(problem="an alias stands within its own anchor", problem_mark=node.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold 'name: value' entries, such as 'datasets:' and 'matrix:'.")
    return {str(key): value for key, value in document.items()}


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError, AttributeError) as error:  # the last two come from a bad date
        raise InputError(f"{where} cannot be read as YAML: {error}") from error


def split_option(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"{option} takes NAME=VALUE, not '{text}'.")
    return key.strip(), value.strip()


def flatten(tree: Mapping[Any, Any], prefix: str = "", stop_at: Set[str] = frozenset()) -> dict[str, Any]:
    """Nested entries by dotted key. Keys may be dotted already. A mapping with a key in `stop_at` is one value."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        nested = value and isinstance(value, dict) and not value.keys() & stop_at
        entries = flatten(value, f"{prefix}{name}.", stop_at) if nested else {f"{prefix}{name}": value}
        for key in entries.keys() & flat.keys():
            raise InputError(f"{key} is set twice.")
        flat |= entries
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        tree = assigned(tree, key, value)
    return tree


def assigned(tree: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy with a value at a dotted key. An existing name may hold dots itself."""
    names = [name for name in tree if f"{key}.".startswith(f"{name}.")]
    name = max(names, key=lambda name: len(str(name)), default=key.partition(".")[0])
    if str(name) == key:
        return {**tree, name: value}
    branch = tree.get(name)
    if isinstance(branch, list):
        raise InputError(f"{name} is a list, which can only be set whole.")
    return {**tree, name: assigned(branch if isinstance(branch, dict) else {}, key[len(str(name)) + 1 :], value)}


def absolute(path: str, base: Path) -> str:
    """Expand ~ and variables. A relative path starts at `base`, but a variable's value at the working directory."""
    expanded = os.path.expanduser(os.path.expandvars(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if expanded.startswith("$"):
        return expanded  # unset, and reported with the missing files
    return str((Path.cwd() if path.startswith("$") else base.absolute()).joinpath(expanded).resolve())
