"""The base of every group of settings, and the wording of their errors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from sgg.errors import InputError, nearest

OWN_PART = r"^\w+(\.\w+)*:\w+$"


class Settings(BaseModel):
    """Frozen, and strict about unknown keys. Choices ignore case, and a single value stands for a list of one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is list:
            values = value if isinstance(value, list) else [value]
            return [_tidy(each, get_args(annotation)[0]) for each in values]
        return _tidy(value, annotation)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("\n".join(cls._explain(detail) for detail in error.errors())) from None

    @classmethod
    def check_values(cls, values: Mapping[str, Any], where: str) -> None:
        """Check some settings each by itself, whatever the others will be."""
        keys = list(cls.dotted_keys())
        try:
            cls.model_validate(values)
        except ValidationError as error:
            for detail in error.errors():
                if detail["type"] != "missing" and ".".join(map(str, detail["loc"][:2])) in keys:
                    raise InputError(where + cls._explain(detail)) from None

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            if get_origin(field.annotation) is None and (group := _settings_in(field.annotation)):
                yield from (f"{name}.{key}" for key in group.dotted_keys())
            else:
                yield name

    @classmethod
    def _explain(cls, detail: ErrorDetails) -> str:
        place = [str(part) for part in detail["loc"]]
        key = ".".join(place)
        if detail["type"] == "extra_forbidden":
            return f"{key} is not a setting. {cls._nearest_key(place)}"
        if detail["type"] == "missing":
            return f"{key} is required."
        if detail["type"] == "value_error":
            key = key if isinstance(detail["input"], dict) else re.sub(r"\.\d+$", "", key)  # it quotes the list's item
            return f"{key}: {detail['ctx']['error']}".removeprefix(": ")
        if detail["type"] in ("model_type", "dict_type"):
            return f"{key} should hold 'name: value' entries, not {detail['input']!r}."
        return f"{key}: {detail['msg'].replace('Input should', 'must')}, not {detail['input']!r}."

    @classmethod
    def _nearest_key(cls, place: Sequence[str]) -> str:
        group: type[Settings] = cls
        for part in place[:-1]:
            if part in group.model_fields:
                group = _settings_in(group.model_fields[part].annotation) or group
        siblings = [".".join([*place[:-1], name]) for name in group.model_fields]
        return nearest_key(".".join(place), siblings)


def nearest_key(key: str, valid: Sequence[str]) -> str:
    """As `nearest`, but a key that is spelt right and only in the wrong group comes first."""
    leaf = key.rpartition(".")[2].lower()
    namesakes = [f"'{each}'" for each in valid if each.rpartition(".")[2].lower() == leaf]
    return f"Did you mean {' or '.join(namesakes)}?" if namesakes else nearest(key, valid)


def choose(value: Any, choices: Sequence[str]) -> str:
    """The choice that a value spells, in any case. YAML's null and off are the choice 'none'."""
    spelt = "none" if value is False else str(value).strip()
    matches = [spelt] if spelt in choices else [choice for choice in choices if choice.lower() == spelt.lower()]
    if len(matches) > 1:
        raise ValueError(f"'{value}' could be {' or '.join(matches)}, which differ in case alone.")
    if matches:
        return matches[0]
    listed = f" The choices: {', '.join(choices)}." if 0 < len(choices) <= 12 else ""
    raise ValueError(f"'{value}' is not a choice. {nearest(value, choices)}{listed}")


def names_among(names: Sequence[str], valid: Sequence[str], where: str) -> list[str]:
    try:
        return [choose(name, list(dict.fromkeys(valid))) for name in names]
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def part_name(*built_in: str) -> Any:
    """A validator for a setting that takes one of these names, or module:Class."""

    def spelt(value: Any) -> str:
        if ":" not in str(value):
            return choose(value, built_in)
        if not re.fullmatch(OWN_PART, str(value).strip()) or ".py:" in value:
            raise ValueError(f"a part of your own is written module:Class, such as my_parts:Focal, not '{value}'.")
        return value.strip()

    return BeforeValidator(spelt, json_schema_input_type=Literal[built_in] | Annotated[str, Field(pattern=OWN_PART)])


def _tidy(value: Any, annotation: Any) -> Any:
    if get_origin(annotation) is Literal:
        return choose(value, get_args(annotation))
    if annotation is str and type(value) is int:
        return str(value)
    if isinstance(value, bool) and _is_number(annotation) and bool not in get_args(annotation):
        raise ValueError(f"must be a number, not {str(value).lower()}.")
    return value


def _is_number(annotation: Any) -> bool:
    return annotation is int or annotation is float or any(map(_is_number, get_args(annotation)))


def _settings_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_settings_in, get_args(annotation))), None)


def require_multiple(key: str, value: int, parts: int, what: str) -> None:
    if value % parts:
        closest = max(1, round(value / parts)) * parts
        raise ValueError(f"{key} ({value}) must be a multiple of {what} ({parts}). The nearest is {closest}.")
