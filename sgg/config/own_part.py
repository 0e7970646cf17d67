"""A user's own class in a slot. This module imports torch only when the class is made."""

import os
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sgg.config.plugins import Code, describe_error, load_class
from sgg.data.statistics import Counts
from sgg.errors import InputError
from sgg.methods.part import Part

BASE_CLASSES = {
    "backbone": "sgg:Backbone",
    "relabel": "sgg:Relabeller",
    "sampler": "sgg:Sampler",
    "head": "sgg:Head",
    "logit_module": "torch.nn:Module",
    "objective": "sgg:Objective",
    "decision": "sgg:Rule",
}
CURRICULUM_END = "curriculum_end"  # an option that we read as well as the class


@dataclass(frozen=True)
class OwnPart(Part):
    slot: str
    name: str  # module:Class
    code: Code
    options: dict[str, Any]  # its keyword arguments

    @property
    def files(self) -> list[Path]:
        """What it reads: the files that its code or its options name."""
        texts = (each for value in self.options.values() for each in (value if isinstance(value, list) else [value]))
        named = [Path(text).absolute() for text in texts if isinstance(text, str) and os.path.isfile(text)]  # noqa: PTH113 (any text)
        return [*self.code.inputs, *named]

    def make(self, *arguments: Any, **keywords: Any) -> Any:
        """An instance of the class, with these arguments and its options. It gets copies, which it may change."""
        kind = load_class(self.name, self.code, resolve_name(BASE_CLASSES[self.slot]))
        try:
            made = kind(*deepcopy(arguments), **keywords, **deepcopy(self.options))
        except Exception as error:  # it is the user's code, which can raise anything
            cause = describe_error(error, self.code)
            raise InputError(f"{self.name} cannot be made with its {self.slot}_options. {cause}") from error
        if self.slot in ("objective", "decision") and any(each.requires_grad for each in made.parameters()):
            raise InputError(
                f"{self.name} has parameters, which nothing would train. Put them in a head or a logit_module."
            )
        return made

    def build(self, counts: Counts, steps: int) -> Any:
        from sgg.methods.rule import CheckedRule

        return CheckedRule(self.make(counts), self.name) if self.slot == "decision" else self.make(counts)

    def build_head(self, counts: Counts, hidden: int, pair_width: int) -> Any:
        return self.make(counts, hidden, pair_width)

    def key_settings(self, steps: int) -> dict[str, Any]:
        options = {f"{self.slot}_options.{key}": value for key, value in self.options.items()}
        return options | {f"{self.slot}.code": self.code.digest}

    def curriculum_end(self, steps: int) -> int:
        end = self.options.get(CURRICULUM_END)
        return end if type(end) is int else 0
