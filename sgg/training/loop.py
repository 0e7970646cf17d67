"""The training loop: it gives a loader's batches to a learner, and validates, logs and writes checkpoints.

A step's randomness comes from the seed and its number alone, so on a CPU it resumes exactly.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sgg.config.trial import TrialConfig
from sgg.inference.predict import evaluate
from sgg.io.tensor_files import load_tensors
from sgg.metrics.names import OPEN_IMAGES_METRICS
from sgg.runtime.device import Hardware
from sgg.runtime.memory import memory_for
from sgg.runtime.seeding import seeded
from sgg.training.checkpoints import CheckpointWriter, latest_checkpoint
from sgg.training.learner import Learner
from sgg.training.loader import TrainLoader
from sgg.training.model_checks import check_own_model
from sgg.trial.batch_sources import fitted_probe, open_batch_source
from sgg.trial.data import TrialData
from sgg.trial.outputs import MetricLog, TrialFiles

CHECKPOINT_SECONDS = 300  # the longest between checkpoints; each validation also writes one

PruneCheck = Callable[[MetricLog], object]  # asked after each validation


class Trainer:
    def __init__(self, config: TrialConfig, data: TrialData, hardware: Hardware, out: Path) -> None:
        """`out` is the folder whose feature cache it uses."""
        self.config, self.data, self.hardware = config, data, hardware
        self.probe = fitted_probe(config, out, hardware.device)
        training = open_batch_source(config, "train", out, hardware.device, self.probe, training=True)
        self.validation = open_batch_source(config, "val", out, hardware.device, self.probe)
        if config.part("relabel"):
            training = replace(training, scenes=data.statistics.scenes.usable())
        with seeded(config.seed):
            sampler = part.build(data.counts, config.train.steps) if (part := config.part("sampler")) else None
            self.loader = TrainLoader(config, training, hardware, sampler)
        self.learner = Learner(config, data, hardware)
        self._is_checked = False

    def resume(self, files: TrialFiles) -> None:
        """Go back to the checkpoint, or to the start if there is none."""
        if checkpoint := self.hardware.worker_group.on_rank_zero(partial(latest_checkpoint, files)):
            with memory_for("resuming", "model.hidden or model.pair"):
                self.learner.restore(*load_tensors(checkpoint))
        self.hardware.worker_group.on_rank_zero(partial(files.log.rewind, self.learner.state.step))

    def fit(self, files: TrialFiles, should_prune: PruneCheck | None = None) -> None:
        """Train until the learner has finished, is pruned or has diverged. Its `status` says which."""
        with CheckpointWriter(files) as checkpoints:
            self._fit(files, checkpoints, should_prune)
        if self.config.select_by == "last":
            self.learner.choose_weights()

    def train_until(self, stop: int) -> dict[str, float]:
        """Take steps up to that one, and give their mean losses."""
        with memory_for("training", "train.batch_size or train.pairs_per_image, or raise resources.workers"):
            for step in range(self.learner.state.step + 1, stop + 1):
                self.learner.step(self.loader[step])
            return {f"train/{name}": value for name, value in self.learner.read_losses().items()}

    def _fit(self, files: TrialFiles, checkpoints: CheckpointWriter, should_prune: PruneCheck | None) -> None:
        settings, learner, workers = self.config.train, self.learner, self.hardware.worker_group
        state, saved = learner.state, time.monotonic()
        while learner.status == "training":
            started = time.monotonic()
            stop = min(settings.steps, *(_next(state.step, n) for n in (settings.log_every, settings.validate_every)))
            state.timed_steps += stop - state.step
            metrics = self.train_until(stop)
            if learner.divergence:
                return
            state.step_seconds += time.monotonic() - started
            validating = stop % settings.validate_every == 0 or stop == settings.steps
            if validating:
                metrics |= self._validate()
            state.seconds += time.monotonic() - started
            if workers.is_rank_zero:
                files.log.append({"step": stop, "time": time.time(), "metrics": metrics})
            if validating and should_prune and workers.on_rank_zero(partial(should_prune, files.log)):
                learner.pruned = True
            elif workers.is_rank_zero and (validating or time.monotonic() - saved > CHECKPOINT_SECONDS):
                checkpoints.save(*learner.checkpoint())
                saved = time.monotonic()

    def _validate(self) -> dict[str, float]:
        model, open_images = self.learner.model, self.config.select_by in OPEN_IMAGES_METRICS
        settings = self.config.of_run().evaluation.model_copy(update={"open_images": open_images})
        truth = self.data.dataset.val, self.data.zero_shot["val"]
        self.hardware.worker_group.broadcast_buffers(model)
        if not self._is_checked:
            check_own_model(model, self.config, self.data, self.validation, self.hardware.device)
            self._is_checked = True
        summary = evaluate(model, self.validation, *truth, settings, self.hardware)
        scores = {name: score for name, score in summary.scores.items() if score is not None}
        self.learner.note_validation(scores)
        return {f"val/{name}": score for name, score in scores.items()}


def _next(step: int, every: int) -> int:
    return (step // every + 1) * every
