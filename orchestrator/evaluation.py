"""What `sgg evaluate` does: a trained model's own settings, turned to another dataset or split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from orchestrator.document import flatten, nest
from sgg.config import BayesConfig, TrialConfig
from sgg.data.images import survey
from sgg.errors import InputError, some
from sgg.metrics.evaluator import Summary
from sgg.training.device import Hardware
from sgg.training.trained import Trained

# Settings that weights leave open: where things are, where the boxes come from, and how to score.
OPEN = (
    *("mode", "vision.detector", "vision.detections", "vision.hf_detector", "vision.max_detections"),
    *("train.precision", "evaluation.open_images", "evaluation.zero_shot", "evaluation.batch_size"),
    *("evaluation.relation_nms", "decision", "additive.tau", *(f"bayes.{name}" for name in BayesConfig.model_fields)),
)
UNKNOWN_IN_REFERENCE = ("model.heads", "vision.image_size", "validation_images")


def evaluate_model(model: Path, data: str, split: str, changes: Mapping[str, Any]) -> tuple[Summary, TrialConfig]:
    trained = Trained.open(model)
    settings, own_mode = flatten(trained.settings), trained.settings.get("mode")
    allowed = OPEN if own_mode else OPEN + UNKNOWN_IN_REFERENCE
    if fixed := [key for key in changes if key not in allowed]:
        raise InputError(f"--set {fixed[0]} does not apply to a trained model. These do: {', '.join(allowed[1:])}.")
    if not (own_mode or "mode" in changes):
        raise InputError(f"{model} does not say which mode it was trained in. Give --mode predcls, sgcls or sgdet.")
    if split != "test":
        settings["evaluation.zero_shot"] = None  # a trial's list describes the test split
    config = TrialConfig.parse(nest({**settings, "data": data, **changes}))
    if own_mode not in (None, config.mode):
        raise InputError(f"{model} was trained in {own_mode}, and cannot be scored in {config.mode}.")
    if not len(config.source.load().splits[split]):
        raise InputError(f"{data} has no {split} split.")
    if config.features != "none" and (absent := survey(config.source, split).absent):
        raise InputError(f"These images are missing: {some(absent)}.")
    hardware = Hardware.choose(torch.cuda.is_available(), config.train.precision)
    return trained.score(config, {split: config.evaluation.zero_shot}, hardware)[split], config
