"""An experiment file, checked, with the command line's changes applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from orchestrator.document import absolute, assigned, flatten, parse_yaml, read_yaml, split_option
from orchestrator.presets import METHODS, SLOTS
from sgg.config import Backbone, Metric, Mode, TrialSettings
from sgg.data.source import Source
from sgg.errors import InputError
from sgg.settings import Settings, choose, nearest_key

SETTING_KEYS = [*TrialSettings.dotted_keys(), "recipe"]
PATH_KEYS = ("word_vectors", "evaluation.zero_shot")
MOST_RANDOM_STARTS = 10

Layer = Annotated[dict[str, Any], BeforeValidator(lambda entries: {} if entries is None else entries)]


class Cell(NamedTuple):
    """A place in the matrix."""

    dataset: str
    backbone: str
    mode: str
    method: str
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset} {self.backbone} {self.mode} {self.method} seed {self.seed}"


class Matrix(Settings):
    backbone: list[Backbone] = Field(min_length=1)
    mode: list[Mode] = Field(["predcls"], min_length=1)
    method: list[str] = Field(["baseline"], min_length=1)
    seed: list[NonNegativeInt] = Field([0], min_length=1)


class Selector(Settings):
    """The cells that have one of the given values on every axis that is named."""

    dataset: list[str] = Field([])
    backbone: list[Backbone] = Field([])
    mode: list[Mode] = Field([])
    method: list[str] = Field([])
    seed: list[NonNegativeInt] = Field([])

    def matches(self, cell: Cell) -> bool:
        return all(not values or getattr(cell, axis) in values for axis, values in self)


class Override(Settings):
    when: Selector
    set: Layer


class Range(Settings):
    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: list[Any] = Field([])

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.choices and self.low is None and self.high is None:
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give either low and high, or choices.")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}), and above 0 on a log scale.")
        return self


class SearchSpec(Settings):
    when: Selector
    run_on: Selector = Field(default_factory=Selector)
    set: Layer = Field({})
    space: dict[str, Range] = Field(min_length=1)
    trials: int = Field(ge=2)
    random_starts: PositiveInt | None = None
    parallel: PositiveInt = 2
    metric: Metric = "F@100"
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _a_real_search(self) -> Self:
        if self.trials <= self.starts:
            raise ValueError(
                f"trials ({self.trials}) must exceed random_starts ({self.starts}), or no point is chosen from results."
            )
        for axis, values in self.run_on:
            if len(values) > 1:
                raise ValueError(f"run_on.{axis} takes one value, not {values}.")
        return self

    @property
    def starts(self) -> int:
        return self.random_starts or min(MOST_RANDOM_STARTS, max(1, self.trials // 3))


class Resources(Settings):
    """For each trial."""

    cpus: PositiveInt = 1
    gpus: float | None = Field(None, ge=0, le=1)  # left out: one where there are any
    max_concurrent: PositiveInt | None = None


class Structure(Settings):
    """The entries of an experiment file that are not a trial's settings."""

    name: str = Field(pattern=r"^[^/\\.][^/\\]*$", max_length=100)
    datasets: dict[str, str] = Field(min_length=1)
    matrix: Matrix
    exclude: list[Selector] = Field([])
    methods: dict[str, Layer] = Field({})
    overrides: list[Override] = Field([])
    search: dict[str, SearchSpec] = Field({})
    resources: Resources = Field(default_factory=Resources)

    @field_validator("datasets", mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        """Datasets that are listed without names are called after their folders."""
        if isinstance(value, dict):
            return value
        sources = [str(source) for source in (value if isinstance(value, list) else [value])]
        named = {Source.parse(source).name: source for source in sources}
        if len(named) < len(sources):
            raise ValueError("two have folders of the same name. Name them, as in 'first: coco:PATH'.")
        return named


@dataclass(frozen=True)
class Spec:
    """Every layer of settings is flat, with known keys and absolute paths."""

    structure: Structure
    settings: dict[str, Any]  # the file's own, for all trials
    forced: dict[str, Any]  # from --set, which nothing overrides


def load_spec(path: Path, changes: Sequence[str] = (), data: str | None = None) -> Spec:
    document = read_yaml(path)
    entries = {"name": path.stem} | {key: value for key, value in document.items() if key in Structure.model_fields}
    forced: dict[str, Any] = {}
    for change in changes:
        key, text = split_option("--set", change)
        value = parse_yaml(text, f"--set {key}")
        if key.partition(".")[0] in Structure.model_fields:
            entries = assigned(entries, key, value)
        else:
            forced |= _layer({key: value}, "--set ", Path.cwd())
    settings = _layer({key: value for key, value in document.items() if key not in entries}, "", path.parent)
    if data:
        entries.setdefault("datasets", data)
    structure = Structure.parse({key: value for key, value in entries.items() if value is not None})
    return Spec(_resolved(structure, path.parent, data), settings, forced)


def _resolved(structure: Structure, base: Path, data: str | None) -> Structure:
    """Check every name that one entry gives to another, and put the layers and paths in their final form."""
    methods = METHODS | {
        name: METHODS.get(name, {}) | _layer(layer, f"methods.{name}.", base, slots=name not in METHODS)
        for name, layer in structure.methods.items()
    }
    datasets = {name: _source(text, base) for name, text in structure.datasets.items()}
    if data:
        datasets = {Source.parse(data).name: _source(data, Path.cwd())}

    def selector(given: Selector, where: str) -> Selector:
        known = {"dataset": [*structure.datasets, *datasets], "method": list(methods)}
        update = {axis: names_among(getattr(given, axis), valid, f"{where}.{axis}") for axis, valid in known.items()}
        return given.model_copy(update=update)

    def override(given: Override, where: str) -> Override:
        return Override(when=selector(given.when, f"{where}.when"), set=_layer(given.set, f"{where}.set.", base))

    def search(given: SearchSpec, where: str) -> SearchSpec:
        run_on = selector(given.run_on, f"{where}.run_on")
        update = {
            "when": selector(given.when, f"{where}.when"),
            "run_on": run_on.model_copy(update={"dataset": []}) if data else run_on,
            "set": _layer(given.set, f"{where}.set.", base),
            "space": _layer(given.space, f"{where}.space.", base),
        }
        return given.model_copy(update=update)

    in_matrix = names_among(structure.matrix.method, list(methods), "matrix.method")
    update = {
        "datasets": datasets,
        "methods": methods,
        "matrix": structure.matrix.model_copy(update={"method": in_matrix}),
        "exclude": [selector(each, f"exclude.{number}") for number, each in enumerate(structure.exclude)],
        "overrides": [override(each, f"overrides.{number}") for number, each in enumerate(structure.overrides)],
        "search": {name: search(each, f"search.{name}") for name, each in structure.search.items()},
    }
    return structure.model_copy(update=update)


def names_among(names: Sequence[str], valid: Sequence[str], where: str) -> list[str]:
    try:
        return [choose(name, list(dict.fromkeys(valid))) for name in names]
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _layer(entries: Mapping[str, Any], where: str, base: Path, *, slots: bool = False) -> dict[str, Any]:
    layer = {}
    for key, value in flatten(entries).items():
        if value in (None, {}) and any(known.startswith(f"{key}.") for known in SETTING_KEYS):
            continue  # a group with nothing under it
        if key not in SETTING_KEYS:
            valid = SETTING_KEYS if where not in ("", "--set ") else [*SETTING_KEYS, *Structure.dotted_keys()]
            raise InputError(f"{where}{key} is not a setting. {nearest_key(key, valid)}")
        if key in SLOTS and not slots:
            raise InputError(f"{where}{key} would change what a method is. Define a new one under 'methods' instead.")
        layer[key] = absolute(value, base) if key in PATH_KEYS and isinstance(value, str) else value
    return layer


def _source(text: str, base: Path) -> str:
    source = Source.parse(text)
    return str(source if source.format == "toy" else Source(source.format, absolute(source.path, base)))
