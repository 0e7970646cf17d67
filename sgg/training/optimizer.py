"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from sgg.config.trial import TrainConfig

DECAY = 0.1
WARMUP_START = 0.1
PLATEAU_MARGIN = 0.1  # points by which a validation must beat the best so far
PLATEAU_PATIENCE = 2
PLATEAU_LAST_DECAY = 3


def build_optimizer(model: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """The optimiser.

    As in the reference, nothing with 'bias' in its name decays, and that includes the frequency bias.
    """
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = [
        {"params": [p for name, p in trained.items() if "bias" not in name], "weight_decay": config.weight_decay},
        {"params": [p for name, p in trained.items() if "bias" in name], "weight_decay": 0.0},
    ]
    if config.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, config.lr, momentum=config.momentum, fused=True)
        # The fused kernel's own buffers stay uninitialised if float16 overflows and the first step is skipped.
        for parameter in trained.values() if config.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    adam = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, config.lr, betas=(config.momentum, 0.999), fused=True)


def learning_rate(config: TrainConfig, step: int, recalls: Sequence[float]) -> float:
    """The rate of a step, counted from 1, given R@100 at each validation so far. There is no state to save."""
    done = max(step - 1, 1) if config.schedule == "plateau" else step - 1  # the reference's starts one count ahead
    warmup = WARMUP_START + (1 - WARMUP_START) * done / config.warmup_steps if done < config.warmup_steps else 1
    match config.schedule:
        case "plateau":
            factor = DECAY ** _plateaus(recalls)
        case "multistep":
            factor = DECAY ** sum(done >= milestone for milestone in config.milestones)
        case "cosine":
            factor = (1 + math.cos(math.pi * done / config.steps)) / 2
        case "constant":
            factor = 1
    return config.lr * warmup * factor


def finished(config: TrainConfig, step: int, recalls: Sequence[float]) -> bool:
    return step >= config.steps or (config.schedule == "plateau" and _plateaus(recalls) >= PLATEAU_LAST_DECAY)


def _plateaus(recalls: Sequence[float]) -> int:
    best, stalled, plateaus = 0.0, 0, 0
    for score in recalls:
        best, stalled = (score, 0) if score > best + PLATEAU_MARGIN else (best, stalled + 1)
        if stalled == PLATEAU_PATIENCE:
            stalled, plateaus = 0, plateaus + 1
    return plateaus
