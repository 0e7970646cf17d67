"""Reading users' JSON against a declared shape."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from sgg.errors import InputError
from sgg.io.files import read_json

Index = Annotated[int, Field(gt=-(2**31), lt=2**31)]
Coordinate = Annotated[float, Field(allow_inf_nan=False, gt=-1e9, lt=1e9)]
Side = Annotated[Coordinate, Field(ge=1)]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


def read_as[T](shape: type[T], path: Path) -> T:
    return checked(TypeAdapter(shape).validate_python, read_json(path), str(path))


def checked[T](validate: Callable[[Any], T], value: Any, where: str) -> T:
    """Validate a value, or name the first place at which it is wrong."""
    try:
        return validate(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        if first["type"] == "json_invalid":
            fault = f"each line must be one whole JSON object ({first['ctx']['error'].replace('line 1 ', '')})"
        elif first["type"] != "missing":
            fault = f"{place or 'the content'}: {first['msg']}, not {first['input']!r:.60}"
        elif isinstance(first["input"], dict):
            fault = f"{place} is missing. The keys there: {', '.join(map(str, first['input'])):.200}"
        else:
            fault = f"{place} is missing"
        raise InputError(f"{where}: {fault}") from None
