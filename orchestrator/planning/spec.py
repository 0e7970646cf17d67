"""An experiment file, checked, with the command line's changes applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.planning.config import ExperimentConfig, Override, Resources, SearchSpec, Selector, Swept
from orchestrator.planning.yaml_file import absolute, parse_yaml, read_yaml, split_option
from sgg.config.plugins import is_plugin
from sgg.config.trial import PLUGGABLE, TrialSettings
from sgg.data.source import Source
from sgg.data.word_vectors import DOWNLOADS
from sgg.errors import InputError
from sgg.methods.registry import BUILT_IN, METHODS, SLOTS
from sgg.utils.dotted_keys import assigned, flatten, nest
from sgg.utils.settings import names_among, nearest_key
from sgg.vision.config import LOCAL

SETTING_KEYS = [*TrialSettings.dotted_keys(), "recipe"]
RESOURCE_KEYS = [f"resources.{name}" for name in Resources.model_fields]
OPTION_KEYS = [f"{slot}_options" for slot in PLUGGABLE]


@dataclass(frozen=True)
class Spec:
    """Every layer of settings is flat, with known keys and absolute paths."""

    structure: ExperimentConfig
    settings: dict[str, Any]  # the file's own, for all trials
    forced: dict[str, Any]  # from --set, which nothing overrides
    swept: dict[str, Swept]  # by method
    folders: tuple[Path, ...]  # where users' modules are looked for


def load_spec(
    path: Path, changes: Sequence[str] = (), data: str | None = None, origin: tuple[Path, Path] | None = None
) -> Spec:
    """`origin` is where relative paths start, in the file and in the options, if the file is a copy."""
    document, (folder, cwd) = read_yaml(path), origin or (path.parent, Path.cwd())
    entries = {"name": path.stem} | {
        key: value for key, value in document.items() if key in ExperimentConfig.model_fields
    }
    replacement = _named(data, cwd)
    entries["datasets"] = _named(entries.get("datasets"), folder) or replacement
    forced: dict[str, Any] = {}
    for key, value in map(_change, changes):
        if key.startswith("datasets.") and isinstance(value, str):
            value = _source(value, cwd)
        if key.partition(".")[0] in ExperimentConfig.model_fields:
            entries = assigned(entries, key, _named(value, cwd) if key == "datasets" else value)
            forced |= {name: each for name, each in flatten({key: value}).items() if name in RESOURCE_KEYS}
        else:
            forced |= _layer({key: value}, "--set ", cwd)
    settings = _layer({key: value for key, value in document.items() if key not in entries}, "", folder)
    structure = ExperimentConfig.parse({key: value for key, value in entries.items() if value is not None})
    structure, swept = _with_sweeps(_resolved(structure, folder, replacement), forced)
    return Spec(structure, settings, forced, swept, (path.parent, Path.cwd()))


def changed_settings(changes: Sequence[str]) -> dict[str, Any]:
    """The trial settings of some --set options."""
    return _layer(dict(map(_change, changes)), "--set ", Path.cwd(), slots=True)


def _change(option: str) -> tuple[str, Any]:
    key, text = split_option("--set", option)
    return key, parse_yaml(text, f"--set {key}")


def _resolved(structure: ExperimentConfig, base: Path, replacement: dict[str, str] | None) -> ExperimentConfig:
    """Check every name that one entry gives to another, and put the layers and paths in their final form."""
    methods = METHODS | dict(_method(name, layer, base) for name, layer in structure.methods.items())
    datasets = replacement or structure.datasets

    def selector(given: Selector, where: str) -> Selector:
        known = {"dataset": [*structure.datasets, *datasets], "method": list(methods)}
        update = {axis: names_among(getattr(given, axis), valid, f"{where}.{axis}") for axis, valid in known.items()}
        if len(structure.datasets) == 1 and given.dataset:
            update["dataset"] = list(datasets)  # --data takes the place of a sole dataset in every rule
        return given.model_copy(update=update)

    def override(given: Override, where: str) -> Override:
        return Override(when=selector(given.when, f"{where}.when"), set=_layer(given.set, f"{where}.set.", base))

    def search(given: SearchSpec, where: str) -> SearchSpec:
        for key in given.space:
            if key in RESOURCE_KEYS:
                raise InputError(f"{where}.space.{key}: resources cannot be searched.")
            _check_key(key, f"{where}.space.")
        run_on = selector(given.run_on, f"{where}.run_on")
        update = {
            "when": selector(given.when, f"{where}.when"),
            "run_on": run_on.model_copy(update={"dataset": []}) if replacement else run_on,
            "set": _layer(given.set, f"{where}.set.", base),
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


def _with_sweeps(structure: ExperimentConfig, forced: Mapping[str, Any]) -> tuple[ExperimentConfig, dict[str, Swept]]:
    """A sweep's methods join the matrix. An override or exclusion that names their origin holds for them too."""
    swept, origins = {}, {}
    for name, sweep in structure.sweeps.items():
        [origin] = names_among([sweep.method], list(structure.methods), f"sweeps.{name}.method")
        _check_key(sweep.setting, f"sweeps.{name}.setting: ")
        if sweep.setting == "recipe":
            raise InputError(
                f"sweeps.{name}: a recipe cannot be swept. Give each one a method and a baseline of its own."
            )
        if sweep.setting in forced:
            raise InputError(f"--set {sweep.setting} would flatten sweeps.{name}. Set sweeps.{name}.values instead.")
        for value in sweep.values:
            TrialSettings.check_values(nest({sweep.setting: value}), f"sweeps.{name}: ")
            method = f"{origin} {name}={value}"
            swept[method], origins[method] = Swept(name, sweep.setting, value), origin

    def widened(given: Selector) -> Selector:
        return given.model_copy(update={"method": given.method + [m for m in origins if origins[m] in given.method]})

    update = {
        "methods": structure.methods | {method: structure.methods[origin] for method, origin in origins.items()},
        "matrix": structure.matrix.model_copy(update={"method": [*structure.matrix.method, *swept]}),
        "exclude": list(map(widened, structure.exclude)),
        "overrides": [each.model_copy(update={"when": widened(each.when)}) for each in structure.overrides],
    }
    return structure.model_copy(update=update), swept


def _method(name: str, entries: Mapping[str, Any], base: Path) -> tuple[str, dict[str, Any]]:
    """A built-in method with further settings, or a new one, which starts from the baseline."""
    where, built_in = f"methods.{name}.", name.lower() in METHODS
    layer = METHODS.get(name.lower(), {}) | _layer(entries, where, base, slots=not built_in)
    for folder, part in BUILT_IN.items():
        for key in layer:
            if key.startswith(f"{folder}.") and str(layer.get(part.slot)).lower() != folder:
                raise InputError(f"{where}{key} has no effect, since that method lacks '{part.slot}: {folder}'.")
    for key in layer:
        slot = key.partition("_options.")[0]
        if slot in SLOTS and slot != key and not is_plugin(str(layer.get(slot))):
            raise InputError(f"{where}{key} has no effect, since that method's {slot} is not a module:Class.")
    return name.lower() if built_in else name, layer


def _layer(entries: Mapping[str, Any], where: str, base: Path, *, slots: bool = False) -> dict[str, Any]:
    layer = {}
    for key, value in flatten(entries).items():
        if value in (None, {}) and (key in OPTION_KEYS or any(known.startswith(f"{key}.") for known in SETTING_KEYS)):
            continue  # a group with nothing under it
        if key not in RESOURCE_KEYS:
            _check_key(key, where, slots=slots)
        is_path = key in TrialSettings.PATHS and isinstance(value, str) and value not in DOWNLOADS
        is_path |= key == "vision.hf_detector" and isinstance(value, str) and Path(absolute(value, base)).is_dir()
        layer[key] = absolute(value, base) if is_path else value
        if key == "vision.backbone" and str(value).startswith(LOCAL):
            folders = [absolute(value.removeprefix(LOCAL), start) for start in (base, Path.cwd())]
            layer[key] = LOCAL + next((folder for folder in folders if Path(folder).is_dir()), folders[0])
    TrialSettings.check_values(nest(layer), where)
    return layer


def _check_key(key: str, where: str, *, slots: bool = False) -> None:
    if key not in SETTING_KEYS and not (key.count(".") == 1 and key.partition(".")[0] in OPTION_KEYS):
        valid = (
            [*SETTING_KEYS, *RESOURCE_KEYS] if where.endswith(".") else [*SETTING_KEYS, *ExperimentConfig.dotted_keys()]
        )
        raise InputError(f"{where}{key} is not a setting. {nearest_key(key, valid)}")
    if key in (*SLOTS, "teacher") and not slots:
        raise InputError(f"{where}{key} would change what a method is. Define a new one under 'methods' instead.")


def _named(datasets: Any, base: Path) -> dict[str, str] | None:
    """Datasets by name, with absolute paths. Those that are listed without a name are called after their folders."""
    if isinstance(datasets, dict):
        return {str(name): _source(str(text), base) for name, text in datasets.items()}
    if not datasets:
        return None
    sources = [_source(str(text), base) for text in (datasets if isinstance(datasets, list) else [datasets])]
    named = {Source.parse(source).name: source for source in sources}
    if len(named) < len(sources):
        raise InputError("datasets: two would have the same name. Name them, as in 'first: coco:PATH'.")
    return named


def _source(text: str, base: Path) -> str:
    source = Source.parse(text)
    return str(source if source.format == "toy" else Source(source.format, absolute(source.path, base)))
