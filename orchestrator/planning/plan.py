"""From a spec to its trials and searches, each with all its settings resolved and checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from orchestrator.planning.config import Cell, Range, Resources, SearchSpec, Swept
from orchestrator.planning.spec import RESOURCE_KEYS, Spec
from orchestrator.planning.yaml_file import split_option
from sgg.config.plugins import Code, find_code
from sgg.config.resolve import resolve
from sgg.config.trial import PLUGGABLE, TrialConfig
from sgg.data.image_index import forget_image_indexes
from sgg.errors import InputError
from sgg.methods.registry import STEP_FRACTIONS
from sgg.metrics.names import OPEN_IMAGES_METRICS
from sgg.trial.inputs import input_files, missing_inputs
from sgg.utils.dotted_keys import flatten, nest
from sgg.utils.settings import names_among

MOST_TRIALS = 20_000


@dataclass(frozen=True)
class TrialTemplate:
    """A cell's settings, before the winners of any searches are filled in."""

    cell: Cell
    settings: dict[str, Any]
    resources: Resources

    @cached_property
    def config(self) -> TrialConfig:
        return self.with_values({})

    def with_values(self, values: Mapping[str, Any]) -> TrialConfig:
        try:
            return TrialConfig.parse(nest({**self.settings, **values}))
        except InputError as error:
            raise InputError(f"{error} (in trial {self.cell})") from None


@dataclass(frozen=True, eq=False)
class PlannedSearch:
    name: str
    spec: SearchSpec
    template: TrialTemplate  # the cell that its points run on

    @property
    def start(self) -> dict[str, Any]:
        """What the searched settings would be without the search, with any number of steps as a fraction."""
        config = self.template.config
        settings = flatten(config.model_dump(exclude={"code"}))
        values = {key: settings[key] for key in self.spec.space}
        return values | {
            key: values[key] / config.train.steps for key in values.keys() & STEP_FRACTIONS if values[key] > 1
        }


@dataclass(frozen=True)
class PlannedTrial:
    template: TrialTemplate
    searches: list[PlannedSearch]  # whose winners it takes
    swept: Swept | None


class Plan:
    def __init__(self, spec: Spec, only: Sequence[str] = (), *, rerun: bool = False) -> None:
        forget_image_indexes()
        self.rerun = rerun
        self.spec, self.name, self.limits = spec, spec.structure.name, spec.structure.resources
        self._searches: dict[tuple[str, Cell], PlannedSearch] = {}
        self._teachers: dict[Cell, TrialTemplate] = {}
        self.code: dict[str, Code] = {}  # of users' parts, by module
        matrix = spec.structure.matrix
        axes = spec.structure.datasets, matrix.backbone, matrix.mode, matrix.method, matrix.seed
        _check_size(prod(len(set(axis)) for axis in axes))
        cells = map(Cell._make, product(*map(dict.fromkeys, axes)))
        self.matrix = [cell for cell in cells if not any(rule.matches(cell) for rule in spec.structure.exclude)]
        self.trials = [self.trial(cell) for cell in _selected(self.matrix, only)]
        self.searches = list(self._searches.values())
        _check_size(len(self.trials) + sum(search.spec.trials for search in self.searches))

    @property
    def templates(self) -> list[TrialTemplate]:
        of_searches = (search.template for search in self.searches)
        return [*(trial.template for trial in self.trials), *of_searches, *self._teachers.values()]

    def missing(self) -> list[str]:
        """The files that the trials need and that are not there."""
        paths = dict.fromkeys(path for config in self._distinct_readers() for path in missing_inputs(config))
        return [_with_cause(path) for path in paths]

    def inputs(self) -> list[Path]:
        """What every node has to see: the trials' files, and an image of each split. Each makes its own toy data."""
        paths: dict[Path, None] = {}
        for config in self._distinct_readers():
            own_copy = config.source.root if config.source.format == "toy" else None
            paths |= {path: None for path in input_files(config, images=True) if own_copy not in path.parents}
        return list(paths)

    def _distinct_readers(self) -> Iterable[TrialConfig]:
        configs = (template.config for template in self.templates)
        return {
            (c.source, c.word_vectors, c.evaluation, c.features, c.vision, c.mode, *c.own_files(*PLUGGABLE)): c
            for c in configs
        }.values()

    def notices(self) -> list[str]:
        """What is allowed, since a narrowed or shrunk experiment has it, but may be a mistake."""
        structure = self.spec.structure
        rules = {f"overrides.{number}": override.when for number, override in enumerate(structure.overrides)}
        rules |= {f"search.{name}": search.when for name, search in structure.search.items()}
        cells = [*self.matrix, *(template.cell for template in self.templates)]
        idle = [f"{name} matches no trial." for name, when in rules.items() if not any(map(when.matches, cells))]
        unreached = dict.fromkeys(part for template in self.templates for part in template.config.unreached())
        return idle + [f"train.steps stops short of {part}." for part in unreached]

    def trial(self, cell: Cell) -> PlannedTrial:
        template, searches = self._template(cell), []
        searched: dict[str, str] = {}
        particular = self.spec.structure.methods[cell.method] | self._overrides(cell)
        for name, spec in self.spec.structure.search.items():
            space = {key: span for key, span in spec.space.items() if key not in self.spec.forced}
            if not (space and spec.when.matches(cell)):
                continue
            for key in space:
                if key in particular and "_options." not in key:  # an option has no other starting value
                    raise InputError(
                        f"{key} is set for trial {cell} by its method or an override, and also by search.{name}. "
                        "Drop one, or narrow the search's 'when'."
                    )
                if searched.setdefault(key, name) != name:
                    raise InputError(f"search.{searched[key]} and search.{name} both set {key} for trial {cell}.")
            _check_space(name, space, template)
            searches.append(self._search(name, spec.model_copy(update={"space": space}), cell))
        _ = template.config  # refuses impossible settings now
        if swept := self.spec.swept.get(cell.method):
            _check_sweep(swept, self.spec.structure.sweeps[swept.sweep].values, template)
        return PlannedTrial(template, searches, swept)

    def _search(self, name: str, spec: SearchSpec, served: Cell) -> PlannedSearch:
        """Cells share a search when `run_on` leads them to the same cell. All seeds share one."""
        cell = served._replace(seed=0)._replace(**{axis: values[0] for axis, values in spec.run_on if values})
        if (name, cell) not in self._searches:
            blind = {"evaluation.test": False} | (
                {"evaluation.open_images": True} if spec.metric in OPEN_IMAGES_METRICS else {}
            )
            seeing = self._template(cell, spec.set)
            template = replace(seeing, settings=seeing.settings | blind)
            if spec.prune_after is not None and spec.metric in OPEN_IMAGES_METRICS:
                _require_validated(name, spec.metric, template)
            _check_space(name, spec.space, template)
            search = self._searches[name, cell] = PlannedSearch(name, spec, template)
            size = prod(spec.space[key].size(value) for key, value in search.start.items())
            if spec.trials > size:
                raise InputError(f"search.{name}.trials is {spec.trials}, but its space has only {size:g} points.")
        return self._searches[name, cell]

    def _overrides(self, cell: Cell) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for override in self.spec.structure.overrides:
            if override.when.matches(cell):
                settings |= override.set
        if swept := self.spec.swept.get(cell.method):
            settings[swept.setting] = swept.value
        return settings

    def _template(self, cell: Cell, extra: Mapping[str, Any] | None = None) -> TrialTemplate:
        """After its method come each override, a search's own settings, and --set."""
        structure = self.spec.structure
        axes = {
            "data": structure.datasets[cell.dataset],
            "backbone": cell.backbone,
            "mode": cell.mode,
            "seed": cell.seed,
        }
        later = {**self._overrides(cell), **(extra or {}), **self.spec.forced}
        method = structure.methods[cell.method]
        settings = resolve(shared=self.spec.settings, method=method, later=later, axes=axes, find=self._find_code)
        resources = structure.resources.model_dump(include=set(Resources.model_fields))
        resources |= {key.partition(".")[2]: settings.pop(key) for key in RESOURCE_KEYS if key in settings}
        if teacher := settings.get("teacher"):
            settings["teacher_config"] = self._teacher(cell, str(teacher)).config.as_teacher()
        return TrialTemplate(cell, settings, _resources(resources, cell))

    def _teacher(self, student: Cell, name: str) -> TrialTemplate:
        """A teacher is its method in PredCls, with the student's dataset, backbone and seed."""
        structure, where = self.spec.structure, f"methods.{student.method}.teacher"
        [method] = names_among([name], list(structure.methods), where)
        cell = student._replace(mode="predcls", method=method)
        if structure.methods[method].get("teacher"):
            raise InputError(f"{where}: {method} has a teacher of its own, and a teacher cannot.")
        for search_name, search in structure.search.items():
            if search.when.matches(cell) and search.space.keys() - self.spec.forced:
                raise InputError(f"{where}: search.{search_name} tunes {method}. Define a teacher with fixed settings.")
        if cell not in self._teachers:
            self._teachers[cell] = self._template(cell)
        return self._teachers[cell]

    def _find_code(self, module: str) -> Code:
        if module not in self.code:
            self.code[module] = find_code(module, self.spec.folders)
        return self.code[module]


def _check_size(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise InputError(
            f"The experiment has {trials:,} trials and search points, and the limit is {MOST_TRIALS:,}. Split it."
        )


def _resources(values: Mapping[str, Any], cell: Cell) -> Resources:
    try:
        resources = Resources.parse(values)
    except InputError as error:
        raise InputError(f"resources.{error} (in trial {cell})") from None
    if resources.workers > 1 and resources.gpus not in (None, 0, 1):
        raise InputError(f"Workers of one trial cannot share a GPU. Set resources.gpus to 1 (in trial {cell}).")
    return resources


def _require_validated(name: str, metric: str, template: TrialTemplate) -> None:
    if template.config.select_by not in OPEN_IMAGES_METRICS:
        raise InputError(f"search.{name}.prune_after needs {metric} at each validation. Set train.select_by to it.")


def _selected(matrix: list[Cell], only: Sequence[str]) -> list[Cell]:
    """Values of one axis add up, and different axes narrow each other."""
    wanted: dict[str, list[str]] = {}
    for option in only:
        name, values = split_option("--only", option)
        [axis] = names_among([name], Cell._fields, "--only")
        present = [str(getattr(cell, axis)) for cell in matrix]
        listed = [values] if values in present else values.split(",")
        wanted.setdefault(axis, []).extend(names_among(listed, present, f"--only {axis}"))
    cells = [cell for cell in matrix if all(str(getattr(cell, axis)) in values for axis, values in wanted.items())]
    if not cells:
        raise InputError("No trial is left once 'exclude' and --only are applied.")
    return cells


def _check_space(name: str, space: Mapping[str, Range], template: TrialTemplate) -> None:
    used = template.config.training_settings() | template.config.decision_settings()
    for key, span in space.items():
        where = f"search.{name}.space.{key}"
        if key not in used:
            cure = "Give it a starting value." if "_options." in key else "Narrow the search's 'when'."
            raise InputError(f"{where}: trial {template.cell} does not use this setting. {cure}")
        if isinstance(used[key], list) or any(isinstance(choice, list | dict) for choice in span.choices):
            raise InputError(f"{where}: only settings that hold one value can be searched.")
        if "_options." in key and type(used[key]) is int and any(end and end % 1 for end in (span.low, span.high)):
            raise InputError(f"{where}: its starting value is a whole number. Write {used[key]}.0 to search fractions.")
        for value in span.choices or [span.low, span.high]:
            try:
                template.with_values({key: value})
            except InputError as error:
                raise InputError(f"{where} reaches an impossible value. {error}") from None
            if key in STEP_FRACTIONS and float(value or 0) > 1:
                raise InputError(f"{where}: {key} is searched as a fraction of training, up to 1, not {value}.")


def _check_sweep(swept: Swept, values: Sequence[Any], template: TrialTemplate) -> None:
    ends = (template.with_values({swept.setting: value}) for value in (values[0], values[-1]))
    if not any(swept.setting in config.training_settings() | config.decision_settings() for config in ends):
        raise InputError(f"sweeps.{swept.sweep}: trial {template.cell} does not use {swept.setting}.")


def _with_cause(path: str) -> str:
    unset = re.match(r"\$\{?(\w+)", path)
    return f"{path} ({unset[1]} is not set)" if unset else path
