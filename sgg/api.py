"""The functions of the Python API; docs/api.md shows them. Bad input raises `InputError`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from sgg.config.plugins import code_of_class, find_code
from sgg.config.resolve import resolve
from sgg.config.trial import PLUGGABLE, Mode, TrialConfig
from sgg.data.image_index import forget_image_indexes
from sgg.data.scenes import Dataset
from sgg.data.source import Source
from sgg.data.statistics import Counts, TrainStatistics
from sgg.data.word_vectors import class_vectors, locate, unknown_notice
from sgg.errors import InputError, writing_to
from sgg.methods.registry import METHODS, SLOT_SETTINGS
from sgg.metrics.prediction_file import score_file
from sgg.trial.outputs import TrialFiles, training_triplets
from sgg.utils.dotted_keys import flatten, nest
from sgg.utils.settings import names_among

log = logging.getLogger(__name__)


class Result(NamedTuple):
    model: Path  # the folder that `Model` opens
    val: dict[str, float | None]
    test: dict[str, float | None] | None  # None if evaluation.test is off
    predictions: Path | None  # on the test split, if evaluation.predictions is on


def load_dataset(name: str) -> Dataset:
    """Load the dataset that FORMAT:PATH names."""
    return Source.parse(name).load()


def training_counts(dataset: Dataset, word_vectors: Path | str | None = None) -> Counts:
    """What CAModule, EICR and Bayes are made from. `word_vectors` is a file, its zip, or a name to download."""
    vectors = class_vectors(locate(Path(word_vectors)), dataset.classes) if word_vectors else None
    if vectors is not None and (notice := unknown_notice(vectors, dataset.classes)):
        log.warning(notice)
    return TrainStatistics(dataset.train, len(dataset.classes), len(dataset.predicates)).summary(vectors)


def train(
    data: str,
    out: Path | str,
    *,
    backbone: str | type = "transformer",
    mode: str = "predcls",
    method: str = "baseline",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    rerun: bool = False,
) -> Result:
    """Run or resume one trial in this process, on a GPU if there is one.

    `settings` are those at the top level of an experiment file. A slot or the backbone may also be given
    as a class. With `rerun` it trains again, even if it is done.
    """
    import torch

    from sgg.runtime.gpus import has_gpu, require_gpu
    from sgg.training.model_checks import check_own_parts
    from sgg.training.run import run_trial
    from sgg.trial.data import TrialData
    from sgg.trial.inputs import check_images
    from sgg.trial.keys import Trial
    from sgg.trial.reruns import Reruns

    [method], source, given = (
        names_among([method], list(METHODS), "method"),
        Source.parse(data),
        flatten(settings or {}),
    )
    axes = {"backbone": backbone, "mode": mode, "seed": seed}
    axes["data"] = str(source if source.format == "toy" else Source(source.format, str(source.root.resolve())))
    for name in given.keys() & {*axes, "method", "code"}:
        raise InputError(f"{name} is not among the settings. Give it to train() itself.")
    given |= {key: locate(Path(given[key]), fetch=False) for key in TrialConfig.PATHS if given.get(key)}
    for key in given.keys() & METHODS[method].keys():
        if str(given[key]).lower() != METHODS[method][key]:
            log.warning(f"{key} is {METHODS[method][key]}, since the method {method} sets that, as in an experiment.")
    config = _config(given, method, axes)
    forget_image_indexes()
    for notice in TrialData.load(config).notices() + check_images(config):
        log.warning(notice)
    out = Path(out).expanduser().resolve()
    reruns = Reruns(out, again=rerun)
    trial = reruns.latest(Trial.of(config))
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
    if gpu := has_gpu():
        require_gpu()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if gpu else [], device_type="cuda"):
        for each in filter(None, (config.teacher_config, config)):
            check_own_parts(each)
        reruns.save()
        result = run_trial(trial, out, gpu=gpu)
    files = TrialFiles(out, trial.run_key, trial.key)
    return Result(files.model, result["val"], result.get("test"), files.predictions if config.predictions else None)


def _config(given: Mapping[str, Any], method: str, axes: Mapping[str, Any]) -> TrialConfig:
    classes = {key: value for key, value in {**given, **axes}.items() if key in PLUGGABLE and isinstance(value, type)}
    named, code = {}, {}
    for slot, kind in classes.items():
        named[slot], found = code_of_class(kind)
        code[found.module] = found

    def resolved(shared: Mapping[str, Any], method: str, **other_axes: Any) -> dict[str, Any]:
        shared, of_trial = ({key: named.get(key, value) for key, value in layer.items()} for layer in (shared, axes))
        find = lambda module: code.get(module) or find_code(module, [Path.cwd()])  # noqa: E731
        return nest(resolve(shared=shared, method=METHODS[method], later={}, axes=of_trial | other_axes, find=find))

    settings = resolved(given, method)
    if teacher := given.get("teacher"):
        of_student = (*SLOT_SETTINGS, "teacher")
        shared = {key: value for key, value in given.items() if key.partition(".")[0] not in of_student}
        [teacher] = names_among([teacher], list(METHODS), "teacher")
        settings["teacher_config"] = TrialConfig.parse(resolved(shared, teacher, mode="predcls")).as_teacher()
    return TrialConfig.parse(settings)


def score(
    dataset: Dataset,
    predictions: Path | str,
    mode: str,
    *,
    zero_shot: Path | str | None = None,
    model: Path | str | None = None,
    open_images: bool = False,
    relation_nms: bool = False,
    allow_gaps: bool = False,
) -> dict[str, float | None]:
    """Anyone's predictions on the test split, from a file as `sgg score` reads it. Ours may name its `model`."""
    [mode] = names_among([mode], get_args(Mode), "mode")
    scored = score_file(
        dataset,
        Path(predictions).expanduser(),
        mode,
        zero_shot=Path(zero_shot) if zero_shot else None,
        trained_on=training_triplets(Path(model).expanduser(), dataset) if model else None,
        open_images=open_images,
        relation_nms=relation_nms,
        allow_gaps=allow_gaps,
    )
    for notice in scored.notices:
        log.warning(notice)
    return scored.summary.scores
