"""The entries of an experiment file that are not a trial's settings: the matrix, searches, sweeps and so on."""

import math
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from sgg.config.trial import BackboneName, Metric, Mode
from sgg.utils.dotted_keys import flatten
from sgg.utils.settings import Settings

MOST_RANDOM_STARTS = 10
SMALLEST_GPU_SHARE = 0.01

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
    backbone: list[BackboneName] = Field(min_length=1)
    mode: list[Mode] = Field(["predcls"], min_length=1)
    method: list[str] = Field(["baseline"], min_length=1)
    seed: list[NonNegativeInt] = Field([0], min_length=1)


class Selector(Settings):
    """The cells that have one of the given values on every axis that is named."""

    dataset: list[str] = Field([], min_length=1)
    backbone: list[BackboneName] = Field([], min_length=1)
    mode: list[Mode] = Field([], min_length=1)
    method: list[str] = Field([], min_length=1)
    seed: list[NonNegativeInt] = Field([], min_length=1)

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
        if self.choices and self.low is None and self.high is None and not self.log:
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give either low and high (and perhaps log), or choices.")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}), and above 0 on a log scale.")
        return self

    def holds(self, value: Any) -> bool:
        if self.low is None or self.high is None:
            return value in self.choices
        return value is not None and self.low <= value <= self.high

    def size(self, example: Any) -> float:
        """How many values it holds, for a setting whose values are like `example`."""
        if self.low is None or self.high is None:
            return len(set(self.choices))
        return math.inf if isinstance(example, float) else self.high - self.low + 1


class SearchSpec(Settings):
    when: Selector
    run_on: Selector = Field(default_factory=Selector)
    set: Layer = Field({})
    space: dict[str, Range] = Field(min_length=1)
    trials: int = Field(ge=2)
    random_starts: PositiveInt | None = None
    parallel: PositiveInt = 2
    prune_after: float | None = Field(None, ge=0, lt=1)  # a fraction of training
    metric: Metric = "F@100"
    seed: int = Field(0, ge=0, lt=2**32)

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, value: Any) -> Any:
        return flatten(value, stop_at=Range.model_fields.keys()) if isinstance(value, dict) else value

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
    def design(self) -> dict[str, Any]:
        """What decides its points, apart from the trial that they vary."""
        unused = {"prune_after"} if self.prune_after is None else set()
        return self.model_dump(exclude={"when", "run_on", "set", *unused}) | {"random_starts": self.starts}

    @property
    def starts(self) -> int:
        return self.random_starts or min(MOST_RANDOM_STARTS, max(1, self.trials // 3))


class Sweep(Settings):
    """One further method for each value of a setting."""

    method: str
    setting: str
    values: list[bool | int | float | str] = Field(min_length=1)


class Swept(NamedTuple):
    """What makes a method one of a sweep's."""

    sweep: str
    setting: str
    value: Any


class Resources(Settings):
    """What a trial asks for. CPUs and GPUs are for each of its workers."""

    cpus: PositiveInt = 1
    gpus: float | None = Field(None, ge=0)  # left out: one where there are any
    workers: PositiveInt = 1

    @field_validator("gpus")
    @classmethod
    def _at_most_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1:
            raise ValueError(f"a worker has at most 1. For {gpus:g} GPUs a trial, set resources.workers instead.")
        if gpus and gpus < SMALLEST_GPU_SHARE:
            raise ValueError(f"must be 0, or at least {SMALLEST_GPU_SHARE}.")
        return gpus


class ResourceLimits(Resources):
    """What trials get unless they are given their own, and what holds for the whole run."""

    max_concurrent: PositiveInt | None = None
    retries: NonNegativeInt = 3  # of a trial whose process or node is lost


class ExperimentConfig(Settings):
    name: str = Field(pattern=r"^[^/\\.][^/\\]*$", max_length=100)
    datasets: dict[str, str] = Field(min_length=1)
    matrix: Matrix
    exclude: list[Selector] = Field([])
    methods: dict[str, Layer] = Field({})
    overrides: list[Override] = Field([])
    search: dict[str, SearchSpec] = Field({})
    sweeps: dict[str, Sweep] = Field({})
    resources: ResourceLimits = Field(default_factory=ResourceLimits)
