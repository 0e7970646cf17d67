"""A part is what fills one of a method's slots. The rest of the program knows parts only through `Part`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from sgg.data.statistics import Counts
from sgg.utils.settings import Settings

Share = Annotated[float, Field(ge=0, lt=1)]


class Part(ABC):
    """A part's settings, and what follows from them. `steps` is the length of training."""

    def build(self, counts: Counts, steps: int) -> Any:
        """The object that does the work, such as an `Objective` or a `Rule`. A head has `build_head` instead."""
        raise NotImplementedError(f"{type(self).__name__} must define build, as every part but a head does.")

    def build_head(self, counts: Counts, hidden: int, pair_width: int) -> Any:
        """The `Head`, which a part in that slot builds in place of `build`."""
        raise NotImplementedError(f"{type(self).__name__} must define build_head to serve as a head.")

    @abstractmethod
    def key_settings(self, steps: int) -> dict[str, Any]:
        """The settings that affect the result, by dotted key. They go into the trial's keys."""

    def check(self, steps: int) -> None:  # noqa: B027 (it is optional)
        """Raise ValueError if the settings do not fit together."""

    def check_data(self, classes: int, predicates: int, *, has_word_vectors: bool) -> None:  # noqa: B027
        """Raise InputError if the part cannot work on such a dataset. The counts lack background."""

    def curriculum_end(self, steps: int) -> int:
        """The step from which the part stays the same. Before it, no search prunes and no plateau is looked for."""
        return 0

    def scores(self, counts: Counts, triplets: np.ndarray) -> dict[str, float | None]:
        """Further scores of a logit module or a rule, on a split whose relations are `triplets` [R, 3]."""
        return {}


class BuiltInPart(Settings, Part):
    """Its folder's name is that of a method which uses it, and its fields are the settings `<folder>.<field>`."""

    slot: ClassVar[str]
    method_settings: ClassVar[Mapping[str, Any]] = {}  # what else that method sets
    step_fractions: ClassVar[tuple[str, ...]] = ()  # fields that are a fraction of training up to 1, and steps above

    def key_settings(self, steps: int) -> dict[str, Any]:
        name = type(self).__module__.rpartition(".")[2]
        return {f"{name}.{field}": value for field, value in self.used_fields(steps).items()}

    def used_fields(self, steps: int) -> dict[str, Any]:
        """The fields that affect the result. Override it where some have no effect, so that equal runs are shared."""
        return self.model_dump()
