"""The slots of a method, and the built-in parts and methods. This module imports no torch."""

import pkgutil
from importlib import import_module
from typing import Any

from sgg import methods
from sgg.methods.part import BuiltInPart

# What each slot holds in the baseline.
SLOTS = {
    "relabel": "none",
    "sampler": "none",
    "head": "reference",
    "logit_module": "none",
    "objective": "cross_entropy",
    "decision": "plain",
}
SLOT_SETTINGS = (*SLOTS, *(f"{slot}_options" for slot in SLOTS))

_FOLDERS = [each.name for each in pkgutil.iter_modules(methods.__path__) if each.ispkg]
BUILT_IN: dict[str, type[BuiltInPart]] = {name: import_module(f"sgg.methods.{name}").Config for name in _FOLDERS}
STEP_FRACTIONS = {f"{name}.{field}" for name, part in BUILT_IN.items() for field in part.step_fractions}

METHODS: dict[str, dict[str, Any]] = {"baseline": {}}
METHODS |= {name: {part.slot: name, **part.method_settings} for name, part in BUILT_IN.items()}
METHODS["camodule+eicr"] = METHODS["camodule"] | METHODS["eicr"]


def choices(slot: str) -> list[str]:
    """The names that a slot takes, with the baseline's first."""
    return [SLOTS[slot], *(name for name, part in BUILT_IN.items() if part.slot == slot)]
