"""One trial from start to result: train unless that is done, then score the chosen weights."""

import os
import platform
import shutil
import time
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from sgg import CORE_VERSION
from sgg.config.trial import TrialConfig
from sgg.data.published import is_usual_list
from sgg.data.word_vectors import without_vector
from sgg.errors import InputError, TrialPruned
from sgg.inference.saved_model import SavedModel
from sgg.io.files import FileWatcher, has_record, link, read_record, write_record
from sgg.io.tensor_files import prefixed, save_tensors
from sgg.metrics.zero_shot import read_triplets, zero_shot_origin
from sgg.runtime.device import Hardware, cpu_threads
from sgg.training.checkpoints import drop_checkpoints
from sgg.training.loop import PruneCheck, Trainer
from sgg.training.relabelling import new_relations
from sgg.trial.batch_sources import fill_cache
from sgg.trial.data import TrialData
from sgg.trial.inputs import input_files
from sgg.trial.keys import Trial
from sgg.trial.outputs import ANNOTATED, CONFIG, ResultRecord, TrainingRecord, TrialFiles
from sgg.vision.feature_cache import Shard


def run_trial(
    trial: Trial, out: Path, *, gpu: bool = False, threads: int = 1, should_prune: PruneCheck | None = None
) -> ResultRecord:
    """Do what is left of a trial under `out`, and return its result. Each worker of a process group calls this."""
    files, hardware = TrialFiles(out, trial.run_key, trial.key), Hardware.choose(gpu, trial.config.train.precision)
    worker_group = hardware.worker_group
    with files.lock() if worker_group.is_rank_zero else nullcontext(), cpu_threads(threads):
        if not worker_group.on_rank_zero(partial(has_record, files.result)):
            watch = FileWatcher(input_files(trial.config))  # it also notices a change that is undone again
            data = TrialData.load(trial.config)
            trial.check_unchanged()
            trained_before = worker_group.on_rank_zero(partial(_tidy, files))
            if trial.teacher and not trained_before:
                _train_teacher(trial.teacher, out, gpu, threads, hardware)
            if relabeller := trial.config.part("relabel"):
                relabel = partial(new_relations, relabeller, trial, data, files, hardware)
                data = data.relabelled(worker_group.on_rank_zero(relabel))
            if not trained_before:
                _train(trial, data, hardware, files, watch, should_prune)
            worker_group.on_rank_zero(partial(drop_checkpoints, files))
            _score(trial, data, hardware, files, watch, trained_before)
        return worker_group.on_rank_zero(files.read_result)


def run_extraction(shard: Shard, out: Path, *, gpu: bool = False, threads: int = 1) -> None:
    """Fill a part of the cache ahead of the trials that need it, which would otherwise do so themselves."""
    with cpu_threads(threads):
        fill_cache(shard, out, Hardware.choose(gpu, "float32").device)


def _train_teacher(teacher: Trial, out: Path, gpu: bool, threads: int, hardware: Hardware) -> None:
    """In an experiment the scheduler has done this already, unless that failed."""
    if hardware.worker_group.on_rank_zero(lambda: TrialFiles(out, teacher.run_key, teacher.key).has_model):
        return
    try:
        run_trial(teacher, out, gpu=gpu, threads=threads)
    except FloatingPointError as error:
        raise InputError(f"Its teacher diverged. {error}") from error


def _tidy(files: TrialFiles) -> bool:
    """Delete what killed processes left half written, and say whether training is over."""
    for leftover in files.folder.rglob(".*.partial"):
        leftover.unlink()
    return files.weights.exists()


def _train(
    trial: Trial,
    data: TrialData,
    hardware: Hardware,
    files: TrialFiles,
    watch: FileWatcher,
    should_prune: PruneCheck | None,
) -> None:
    config, worker_group = trial.config, hardware.worker_group
    worker_group.on_rank_zero(lambda: _write_config(files.config, trial, config.of_run()))
    trainer = Trainer(config, data, hardware, files.out)
    watch.require_unchanged()
    trainer.resume(files)
    worker_group.on_rank_zero(lambda: _note_start(files, hardware, trainer.learner.state.step))
    trainer.fit(files, should_prune)
    if trainer.learner.status == "diverged":
        may_overflow = config.features == "live" and hardware.device.type == "cuda"
        advice = "Lower train.lr." + " Or turn vision.half off." * may_overflow
        raise FloatingPointError(f"{trainer.learner.divergence} {advice}")
    if trainer.learner.status == "pruned":
        worker_group.on_rank_zero(partial(drop_checkpoints, files))
        raise TrialPruned
    worker_group.on_rank_zero(lambda: _save_weights(trainer, files))


def _write_config(path: Path, trial: Trial, config: TrialConfig) -> None:
    settings = {
        "config": config.model_dump(mode="json"),
        "used": config.training_settings() | config.decision_settings(),
    }
    identity = {"core_version": CORE_VERSION, **trial.inputs}
    if trial.rule_inputs and config.decision != "plain":
        identity["decision_files"] = trial.rule_inputs
    if trial.teacher:
        identity["teacher"] = trial.teacher.run_key
    write_record(path, {**settings, "identity": identity})


def _save_weights(trainer: Trainer, files: TrialFiles) -> None:
    config, dataset, state = trainer.config, trainer.data.dataset, trainer.learner.state
    training: TrainingRecord = {
        "selected_by": config.select_by,
        "selected_step": state.best_step,
        "steps": state.step,
        "train_seconds": state.seconds,
    }
    if state.timed_steps:
        training["train_seconds_per_image"] = state.step_seconds / state.timed_steps / config.train.batch_size
    notes = {
        "training": training,
        "used": config.training_settings(),
        "classes": dataset.classes,
        "predicates": dataset.predicates,
    }
    probe = trainer.probe._asdict() if trainer.probe else {}
    save_tensors(files.weights, trainer.learner.best | prefixed("probe", probe), notes)


def _score(
    trial: Trial, data: TrialData, hardware: Hardware, files: TrialFiles, watch: FileWatcher, trained_before: bool
) -> None:
    config, dataset = trial.config, data.dataset
    trial.check_unchanged()
    hardware.worker_group.on_rank_zero(partial(_save_counts, data, files))
    trained = SavedModel.of_folder(files.folder)
    # The points of a rule's search share stored logits.
    reuses_logits = trained_before and bool(config.decision_settings()) and not config.evaluation.test
    written = {"test": files.predictions} if config.predictions else {}
    summaries = trained.score(
        config, config.scored_splits, hardware, logits=files.logits if reuses_logits else None, written=written
    )
    watch.require_unchanged()
    if not hardware.worker_group.is_rank_zero:
        return
    ranks: dict[str, torch.Tensor] = {}
    for split, summary in summaries.items():
        scenes = dataset.splits[split]
        truth = {"image": scenes.relation_images, "triplet": scenes.triplets, "zero_shot": data.zero_shot[split]}
        ranks |= {f"{split}/{name}": torch.from_numpy(column) for name, column in (truth | summary.ranks).items()}
    save_tensors(files.ranks, ranks, {})
    listed = config.scored_splits.get("test")
    if config.decision_settings() or listed or config.evaluation.open_images:
        _save_trial_model(trial, files)
    result: ResultRecord = {
        "key": trial.key,
        "run_key": trial.run_key,
        "finished": time.time(),
        "features": config.features,
        "extractor": None if config.features == "none" else config.vision.extractor_name,
        "synthetic": dataset.synthetic,
        "caveat": dataset.caveat,
        "images": {split: len(scenes) for split, scenes in dataset.splits.items()},
        "zero_shot": zero_shot_origin(listed),
        "usual_zero_shot_list": bool(listed and is_usual_list(read_triplets(listed, dataset))),
        "without_word_vector": None
        if data.word_vectors is None
        else without_vector(data.word_vectors, dataset.classes),
        "decision": config.decision,
        "relation_nms": config.evaluation.relation_nms,
        **cast(TrainingRecord, trained.training),
        "test_seconds_per_image": summaries["test"].seconds / len(dataset.test) if "test" in summaries else None,
        "val": summaries["val"].scores,
        "predicates": list(dataset.predicates[1:]),
        "per_predicate": {split: summary.per_predicate for split, summary in summaries.items()},
    }
    if "test" in summaries:
        result["test"] = summaries["test"].scores
    write_record(files.result, result)


def _save_counts(data: TrialData, files: TrialFiles) -> None:
    if not files.statistics.exists():
        counts = dict(vars(data.counts))
        if files.relabelled.exists():
            counts[ANNOTATED] = np.unique(data.dataset.train.triplets, axis=0)
        tensors = {name: torch.from_numpy(column) for name, column in counts.items() if column is not None}
        save_tensors(files.statistics, tensors, {"classes": data.dataset.classes})


def _save_trial_model(trial: Trial, files: TrialFiles) -> None:
    """Save the model of a trial that decides or scores in its own way. Once one is tested, its folder stands alone."""
    folder = files.result.parent
    _write_config(folder / CONFIG, trial, trial.config.without_unused_rules())
    if not trial.config.evaluation.test:
        return
    if trial.config.decision_settings():  # so any search of that rule is over
        shutil.rmtree(files.logits, ignore_errors=True)
    for shared in (files.weights, files.statistics):
        link(shared, folder / shared.name)


def _note_start(files: TrialFiles, hardware: Hardware, step: int) -> None:
    earlier = read_record(files.environment)["starts"] if has_record(files.environment) else []
    write_record(files.environment, {"starts": [*earlier, {"from_step": step, **_environment(hardware)}]})


def _environment(hardware: Hardware) -> dict[str, Any]:
    on_gpu = hardware.device.type == "cuda"
    return {
        "started": time.time(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": {name: version(name) for name in ("torch", "numpy", "safetensors")},
        "device": torch.cuda.get_device_name() if on_gpu else f"cpu ({torch.backends.cpu.get_cpu_capability()})",
        "precision": str(hardware.half or torch.float32).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "workers": hardware.worker_group.size,
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "host": platform.node(),
    }
