"""YAML documents, and the paths in them."""

import os
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from sgg.errors import InputError

MOST_BYTES, MOST_VALUES, DEEPEST = 1_000_000, 100_000, 30


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which plain YAML resolves in silence, and reads 1e-3 as a number."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._values = self._depth = 0  # as they would be with every alias written out
        self._shapes: dict[yaml.Node, tuple[int, int]] = {}  # each node's values and height

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        mark, before = self.peek_event().start_mark, self._values
        self._require(self._depth < DEEPEST, f"entries are nested more than {DEEPEST} deep", mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._require(node.end_mark is not None, "an alias stands within its own anchor", mark)
        if node not in self._shapes:
            inner = (
                []
                if isinstance(node, yaml.ScalarNode)
                else chain(*node.value)
                if isinstance(node, yaml.MappingNode)
                else node.value
            )
            self._shapes[node] = self._values - before + 1, 1 + max((self._shapes[n][1] for n in inner), default=0)
        values, height = self._shapes[node]
        self._values = before + values
        self._require(height <= DEEPEST, f"entries are nested more than {DEEPEST} deep", mark)
        too_many = f"with its aliases written out, the file passes the limit of {MOST_VALUES:,} values"
        self._require(self._values <= MOST_VALUES, too_many, mark)
        return node

    @staticmethod
    def _require(holds: bool, problem: str, mark: Any) -> None:
        if not holds:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            self._require(str(key.value) not in seen, f"the key '{key.value}' is repeated. Keep one.", key.start_mark)
            seen.add(str(key.value))
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(text) > MOST_BYTES:
        raise InputError(f"{path} passes the limit of {MOST_BYTES:,} bytes. Is it really an experiment file?")
    document = parse_yaml(text, str(path))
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


def absolute(path: str, base: Path) -> str:
    """Expand ~ and variables. A relative path starts at `base`, but a variable's value at the working directory."""
    expanded = os.path.expanduser(os.path.expandvars(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if expanded.startswith("$"):
        return expanded  # unset, and reported with the missing files
    return str((Path.cwd() if path.startswith("$") else base.absolute()).joinpath(expanded).resolve())
