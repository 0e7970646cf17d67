"""Nested settings, and the same by dotted key."""

from collections.abc import Mapping, Set
from typing import Any

from sgg.errors import InputError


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
