"""The training loop. A step's randomness comes from the seed and its number alone, so on a CPU it resumes exactly."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sgg.config.trial import TrialConfig
from sgg.data.batch import Batch
from sgg.errors import InputError, TrialPruned
from sgg.inference.predict import evaluate
from sgg.io.tensor_files import load_tensors, prefixed, under
from sgg.metrics.names import OPEN_IMAGES_METRICS
from sgg.models.backbones.vctree import link_losses
from sgg.models.relation_model import RelationModel
from sgg.runtime.device import Hardware
from sgg.runtime.memory import memory_for
from sgg.runtime.prefetch import Prefetcher
from sgg.training.checkpoints import CheckpointWriter, latest_checkpoint
from sgg.training.loader import TrainLoader
from sgg.training.optimizer import build_optimizer, finished, learning_rate
from sgg.trial.batch_sources import fitted_probe, open_batch_source
from sgg.trial.build import build_model, build_objective
from sgg.trial.data import TrialData
from sgg.trial.outputs import MetricLog, TrialFiles

CHECKPOINT_SECONDS = 300  # the longest between checkpoints; each validation also writes one

PruneCheck = Callable[[MetricLog], object]  # asked after each validation


@dataclass
class TrainState:
    step: int = 0
    best_step: int = 0
    best_score: float = 0.0
    recalls: list[float] = field(default_factory=list)  # the validations that the plateau schedule goes by
    seconds: float = 0.0
    timed_steps: int = 0
    step_seconds: float = 0.0  # of those steps, without validation


class ForwardPass(nn.Module):
    """All of a step that involves weights: each pair's logits, and the losses of any objects and trees."""

    def __init__(self, model: RelationModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, pairs: Tensor, related: Tensor) -> dict[str, Tensor]:
        encoded = self.model.encode(batch)
        rows, context = {"logits": self.model(encoded, pairs)}, encoded.context
        if context.object_logits is not None and batch.targets is not None:
            rows["objects"] = cross_entropy(context.object_logits.float(), batch.targets, reduction="none")
        if context.link_logits is not None:
            rows["tree"] = link_losses(context.link_logits, batch, related)
        return rows


class Trainer:
    def __init__(self, config: TrialConfig, inputs: TrialData, hardware: Hardware, out: Path) -> None:
        """`out` is the folder whose cache of views it uses."""
        self.config, self.inputs, self.hardware = config, inputs, hardware
        self.probe = fitted_probe(config, out, hardware.device)
        self.views = open_batch_source(config, "train", out, hardware.device, self.probe, training=True)
        self.validation = open_batch_source(config, "val", out, hardware.device, self.probe)
        self._batches = Prefetcher(
            TrainLoader(config, self.views, hardware).load, config.train.steps + 1, hardware.loaders
        )
        with memory_for("building the model", "model.hidden or model.pair"):
            self.model = build_model(config, inputs.counts, inputs.word_vectors).to(hardware.device)
            self._forward = hardware.worker_group.parallel(ForwardPass(self.model), may_skip=bool(config.code))
            self.objective = build_objective(config, inputs.counts.summary(inputs.word_vectors)).to(hardware.device)
            self.optimizer = build_optimizer(self.model, config.train)
        self.scaler = hardware.scaler()
        self.state = TrainState()
        self.best: dict[str, Tensor] = {}

    def resume(self, files: TrialFiles) -> None:
        """Go back to the checkpoint, or to the start if there is none."""
        if checkpoint := self.hardware.worker_group.on_rank_zero(partial(latest_checkpoint, files)):
            with memory_for("resuming", "model.hidden or model.pair"):
                self._restore(*load_tensors(checkpoint))
        self.hardware.worker_group.on_rank_zero(partial(files.log.rewind, self.state.step))

    def fit(self, files: TrialFiles, should_prune: PruneCheck | None = None) -> None:
        """Train to the end. Leaves the chosen weights in `best`."""
        with CheckpointWriter(files) as checkpoints:
            self._fit(files, checkpoints, should_prune)
        if self.config.select_by == "last":
            self._select()

    def _select(self) -> None:
        self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}
        self.state.best_step = self.state.step

    def _fit(self, files: TrialFiles, checkpoints: CheckpointWriter, should_prune: PruneCheck | None) -> None:
        settings, state, worker_group = self.config.train, self.state, self.hardware.worker_group
        saved = time.monotonic()
        while not finished(settings, state.step, state.recalls):
            started = time.monotonic()
            stop = min(settings.steps, *(_next(state.step, n) for n in (settings.log_every, settings.validate_every)))
            state.timed_steps += stop - state.step
            with memory_for("training", "train.batch_size or train.pairs_per_image, or raise resources.workers"):
                metrics = self.train_until(stop)
            state.step_seconds += time.monotonic() - started
            validating = stop % settings.validate_every == 0 or stop == settings.steps
            if validating:
                metrics |= self._validate()
            state.seconds += time.monotonic() - started
            if worker_group.is_rank_zero:
                files.log.append({"step": stop, "time": time.time(), "metrics": metrics})
            if validating and should_prune and worker_group.on_rank_zero(partial(should_prune, files.log)):
                raise TrialPruned
            if worker_group.is_rank_zero and (validating or time.monotonic() - saved > CHECKPOINT_SECONDS):
                checkpoints.save(*self._state())
                saved = time.monotonic()

    def losses(self, step: int) -> dict[str, Tensor]:
        """The terms of a step's loss, over the batch of all workers."""
        device, worker_group = self.hardware.device, self.hardware.worker_group
        batch, sample, idle = self._batches[step]
        pairs, targets, draws, related = (each.to(device, non_blocking=True) for each in sample)
        batch = self.views.on_device(batch, device)
        _seed_dropout(self.config.seed, step, worker_group.rank, device)
        with self.hardware.autocast():
            rows = self._forward(batch, pairs, related) | {"targets": targets, "draws": draws}
        rows = worker_group.all_gather_rows({name: column[:0] if idle else column for name, column in rows.items()})
        terms = self.objective(rows.pop("logits"), rows.pop("targets"), rows.pop("draws"), step)
        for name in terms.keys() & {*rows, "loss", "lr"}:
            raise InputError(f"{self.config.objective} calls a term '{name}', a name that is taken. Choose another.")
        return terms | {name: losses.mean() for name, losses in rows.items()}

    def backward(self, loss: Tensor) -> None:
        """Each worker's gradient is a part of the whole, and they are averaged, so it counts for all the workers."""
        self.optimizer.zero_grad()
        self.scaler.scale(loss * self.hardware.worker_group.size).backward()
        self.scaler.unscale_(self.optimizer)

    def train_until(self, stop: int) -> dict[str, float]:
        """Take steps, and give their mean losses. The losses stay on the device until the last of them."""
        settings, first = self.config.train, self.state.step + 1
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.model.train()
        history = []
        for step in range(first, stop + 1):
            rate = learning_rate(settings, step, self.state.recalls)
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            with self.hardware.arithmetic():
                terms = self.losses(step)
                values = torch.stack(list(terms.values()))
                self.backward(values.sum())
            torch.nn.utils.clip_grad_norm_(parameters, settings.clip_norm, foreach=True)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            history.append(values.detach())
        self.state.step = stop

        losses = torch.stack(history).cpu().numpy()
        for row, term in np.argwhere(~np.isfinite(losses))[:1]:
            overflow = (
                " Or turn vision.half off." if self.views.live_extractor and self.hardware.device.type == "cuda" else ""
            )
            raise FloatingPointError(
                f"The loss term '{list(terms)[term]}' is {losses[row, term]} at step {first + row}. Lower train.lr."
                + overflow
            )
        means = dict(zip(terms, losses.mean(axis=0, dtype=float).tolist(), strict=True))
        curves = {"loss": sum(means.values()), **means, "lr": rate, **self.objective.curves(stop)}
        return {f"train/{name}": value for name, value in curves.items()}

    def _validate(self) -> dict[str, float]:
        metric, state = self.config.select_by, self.state
        settings = self.config.of_run().evaluation.model_copy(update={"open_images": metric in OPEN_IMAGES_METRICS})
        truth = self.inputs.dataset.val, self.inputs.zero_shot["val"]
        self.hardware.worker_group.broadcast_buffers(self.model)
        summary = evaluate(self.model, self.validation, *truth, settings, self.hardware)
        scores = {name: score for name, score in summary.scores.items() if score is not None}
        if metric != "last" and scores[metric] >= state.best_score:  # on a tie, the one that has trained longer
            self._select()
            state.best_score = scores[metric]
        if state.step >= self.config.curriculum_end:  # until then recall is meant to fall
            state.recalls.append(scores["R@100"])
        return {f"val/{name}": score for name, score in scores.items()}

    def _state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = prefixed("model", self.model.state_dict()) | prefixed("best", self.best)
        tensors |= prefixed("objective", self.objective.state_dict())
        for name, parameter in self.model.named_parameters():
            tensors |= prefixed(f"optimizer/{name}", self.optimizer.state.get(parameter, {}))
        return tensors, {"progress": asdict(self.state), "scaler": self.scaler.state_dict()}

    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        self.model.load_state_dict(under("model", tensors))
        self.objective.load_state_dict(under("objective", tensors), strict=False)
        for name, parameter in self.model.named_parameters():
            if moments := under(f"optimizer/{name}", tensors):
                self.optimizer.state[parameter] = {key: value.to(parameter.device) for key, value in moments.items()}
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.best, self.state = under("best", tensors), TrainState(**notes["progress"])


def _next(step: int, every: int) -> int:
    return (step // every + 1) * every


def _seed_dropout(seed: int, step: int, rank: int, device: torch.device) -> None:
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(rank + 1)[rank])
    (torch.cuda.manual_seed if device.type == "cuda" else torch.default_generator.manual_seed)(mixed)
