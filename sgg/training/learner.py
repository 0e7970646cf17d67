"""One model in training. It takes a step on each batch that it is given, and reads neither data nor files."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from sgg.config.trial import TrialConfig
from sgg.data.batch import Batch
from sgg.errors import InputError
from sgg.io.tensor_files import prefixed, under
from sgg.methods.objective import CrossEntropy
from sgg.models.relation_model import RelationModel
from sgg.runtime.device import Hardware
from sgg.runtime.memory import memory_for
from sgg.training.loader import TrainBatch
from sgg.training.optimizer import build_optimizer, finished, learning_rate
from sgg.trial.build import initial_model
from sgg.trial.data import TrialData

Status = Literal["training", "finished", "pruned", "diverged"]
TAKEN_NAMES = {"loss", "lr", "logits", "targets", "draws"}  # which no loss term may have


@dataclass
class TrainState:
    """What a checkpoint holds besides tensors."""

    step: int = 0
    best_step: int = 0
    best_score: float = 0.0
    recalls: list[float] = field(default_factory=list)  # the validations that the plateau schedule goes by
    seconds: float = 0.0
    timed_steps: int = 0
    step_seconds: float = 0.0  # of those steps, without validation


class _ForwardPass(nn.Module):
    """A model's training pass as `forward`, which is what DistributedDataParallel wraps."""

    def __init__(self, model: RelationModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, pairs: Tensor, targets: Tensor, related: Tensor) -> Any:
        return self.model.logits_and_losses(batch, pairs, targets, related)


class Learner:
    def __init__(self, config: TrialConfig, data: TrialData, hardware: Hardware) -> None:
        self.config, self.hardware = config, hardware
        with memory_for("building the model", "model.hidden or model.pair"):
            self.model = initial_model(config, data).to(hardware.device)
            self._forward = hardware.worker_group.parallel(_ForwardPass(self.model), may_skip=bool(config.code))
            objective = config.part("objective")
            self.objective = objective.build(data.counts, config.train.steps) if objective else CrossEntropy()
            self.objective.to(hardware.device)
            self.optimizer = build_optimizer(self.model, config.train)
        self._parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self._scaler = hardware.scaler()
        self._unread_losses: list[Tensor] = []  # each step's terms, on the device
        self._unread_terms: list[tuple[int, str]] = []  # the step and name of each of those
        self.state = TrainState()
        self.best: dict[str, Tensor] = {}  # the chosen weights
        self.pruned = False
        self.divergence: str | None = None  # which loss was not finite, and when

    @property
    def status(self) -> Status:
        if self.divergence:
            return "diverged"
        if self.pruned:
            return "pruned"
        return "finished" if finished(self.config.train, self.state.step, self.state.recalls) else "training"

    def step(self, batch: TrainBatch) -> None:
        """Take one optimiser step. Its losses stay on the device until `read_losses`, so the host does not wait."""
        if not self.model.training:
            self.model.train()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.config.train, batch.step, self.state.recalls)
        with self.hardware.arithmetic():
            terms = self.losses(batch)
            values = torch.stack(list(terms.values()))
            self.backward(values.sum())
        torch.nn.utils.clip_grad_norm_(self._parameters, self.config.train.clip_norm, foreach=True)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self._unread_losses.append(values.detach())
        self._unread_terms += [(batch.step, name) for name in terms]
        self.state.step = batch.step

    def losses(self, batch: TrainBatch) -> dict[str, Tensor]:
        """The terms of a step's loss, over the batches of all workers."""
        workers, (pairs, targets, draws, related) = self.hardware.worker_group, batch.sample
        _seed_dropout(self.config.seed, batch.step, workers.rank, self.hardware.device)
        with self.hardware.autocast():
            logits, of_model = self._forward(batch.inputs, pairs, targets, related)
        _require_new_names(of_model, TAKEN_NAMES, "The model")
        rows = {"logits": logits, **of_model, "targets": targets, "draws": draws}
        rows = workers.all_gather_rows({name: column[:0] if batch.idle else column for name, column in rows.items()})
        terms = self.objective(rows.pop("logits"), rows.pop("targets"), rows.pop("draws"), batch.step)
        _require_new_names(terms, {*rows, "loss", "lr"}, self.config.objective)
        return terms | {name: losses.mean() if len(losses) else losses.sum() for name, losses in rows.items()}

    def backward(self, loss: Tensor) -> None:
        """Compute the gradients. Each worker's is a part of the whole and they are averaged, so it is scaled up."""
        self.optimizer.zero_grad()
        self._scaler.scale(loss * self.hardware.worker_group.size).backward()
        self._scaler.unscale_(self.optimizer)

    def read_losses(self) -> dict[str, float]:
        """The mean losses since the last call, with the rate, for the log. One that is not finite is a divergence."""
        steps, terms, values = (
            len(self._unread_losses),
            self._unread_terms,
            torch.cat(self._unread_losses).cpu().numpy(),
        )
        self._unread_losses, self._unread_terms = [], []
        means: dict[str, float] = defaultdict(float)
        for (step, name), value in zip(terms, values.tolist(), strict=True):
            if not np.isfinite(value):
                self.divergence = f"The loss term '{name}' is {value} at step {step}."
                return {}
            means[name] += value / steps
        rate = self.optimizer.param_groups[0]["lr"]
        return {"loss": sum(means.values()), **means, "lr": rate, **self.objective.curves(self.state.step)}

    def note_validation(self, scores: dict[str, float]) -> None:
        """Keep the weights if they score best, and tell the plateau schedule. On a tie the later ones win."""
        metric = self.config.select_by
        if metric != "last" and scores[metric] >= self.state.best_score:
            self.choose_weights()
            self.state.best_score = scores[metric]
        if self.state.step >= self.config.curriculum_end:  # until then recall is meant to fall
            self.state.recalls.append(scores["R@100"])

    def choose_weights(self) -> None:
        self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}
        self.state.best_step = self.state.step

    def checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and notes that `restore` takes."""
        tensors = prefixed("model", self.model.state_dict()) | prefixed("best", self.best)
        tensors |= prefixed("objective", self.objective.state_dict())
        for name, parameter in self.model.named_parameters():
            tensors |= prefixed(f"optimizer/{name}", self.optimizer.state.get(parameter, {}))
        return tensors, {"progress": asdict(self.state), "scaler": self._scaler.state_dict()}

    def restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        self.model.load_state_dict(under("model", tensors))
        self.objective.load_state_dict(under("objective", tensors))
        for name, parameter in self.model.named_parameters():
            if moments := under(f"optimizer/{name}", tensors):
                self.optimizer.state[parameter] = {key: value.to(parameter.device) for key, value in moments.items()}
        if notes["scaler"]:
            self._scaler.load_state_dict(notes["scaler"])
        self.best, self.state = under("best", tensors), TrainState(**notes["progress"])


def _require_new_names(terms: dict[str, Tensor], taken: set[str], owner: str) -> None:
    for name in terms.keys() & taken:
        raise InputError(f"{owner} calls a term '{name}', a name that is taken. Choose another.")


def _seed_dropout(seed: int, step: int, rank: int, device: torch.device) -> None:
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(rank + 1)[rank])
    (torch.cuda.manual_seed if device.type == "cuda" else torch.default_generator.manual_seed)(mixed)
