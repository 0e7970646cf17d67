"""Checking that a model with a user's parts will give the same scores when it is saved, reloaded and batched."""

import numpy as np
import torch
from torch import Tensor

from sgg.config.plugins import is_plugin
from sgg.config.trial import TrialConfig
from sgg.errors import InputError, abridged
from sgg.models.relation_model import RelationModel
from sgg.ops import ragged
from sgg.runtime.precision import without_tf32
from sgg.trial.build import build_model
from sgg.trial.data import TrialData
from sgg.vision.batch_source import BatchSource

IMAGES, PAIRS = 4, 256  # that are tried
TOLERANCE = 2e-3  # of the largest logit


@torch.no_grad()
def check_own_model(
    model: RelationModel, config: TrialConfig, data: TrialData, validation: BatchSource, device: torch.device
) -> None:
    """Try the model on a few validation images. Call it after some training, so that any state has moved."""
    parts = ", ".join(name for name in (config.backbone, config.head, config.logit_module) if is_plugin(name))
    images = np.flatnonzero(validation.counts > 1)[:IMAGES]
    if not (parts and len(images)):
        return
    batch = validation.on_device(validation.batch(images)[0], device)
    pairs = torch.from_numpy(ragged.ordered_pairs(batch.counts)[:PAIRS]).to(device)

    def logits(model: RelationModel, pairs: Tensor) -> Tensor:
        with without_tf32():
            return model.eval()(model.encode(batch), pairs)

    def differ(first: Tensor, second: Tensor) -> bool:
        return bool((first - second).abs().max() > TOLERANCE * first.abs().max())

    saved = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    expected = logits(model, pairs)
    if changed := [
        name for name, now in model.state_dict().items() if not torch.equal(now.nan_to_num(), saved[name].nan_to_num())
    ]:
        raise InputError(
            f"The model with {parts} changes {abridged(changed)} while it is evaluated, so it would learn from test "
            "images. Update that only where self.training is true."
        )
    with torch.random.fork_rng(devices=[]):
        reloaded = build_model(config, data.statistics, data.word_vectors).to(device)
    reloaded.load_state_dict(saved)
    if differ(expected, logits(reloaded, pairs)):
        raise InputError(
            f"The model with {parts} gives other logits once it is saved and loaded. Keep all its state in parameters "
            "or persistent buffers, and draw random numbers only where self.training is true."
        )
    if differ(expected[:1], logits(model, pairs[:1])):
        raise InputError(
            f"In the model with {parts}, a pair's logits depend on the other pairs in its chunk, so its scores would "
            "depend on the batch size. Use statistics over pairs only where self.training is true."
        )
