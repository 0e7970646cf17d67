"""Trying a user's parts, so that their mistakes show early and never as a wrong score."""

import numpy as np
import torch
from torch import Tensor

from sgg.config.plugins import describe_error, is_plugin
from sgg.config.trial import TrialConfig
from sgg.errors import InputError, abridged
from sgg.models.relation_model import RelationModel
from sgg.ops import ragged
from sgg.runtime.precision import without_tf32
from sgg.trial.build import initial_model
from sgg.trial.data import TrialData
from sgg.vision.batch_source import BatchSource

IMAGES, PAIRS = 4, 256  # that are tried
TOLERANCE = 2e-3  # of the largest logit


def check_own_parts(config: TrialConfig) -> None:
    """Make a user's parts once, and try their rule, which would otherwise fail only after all the training."""
    if not config.code:
        return
    data = TrialData.load(config)
    initial_model(config, data)
    for part in config.parts("relabel", "sampler", "objective"):
        part.build(data.counts, config.train.steps)
    for rule in (part.build(data.counts, config.train.steps) for part in config.parts("decision")):
        try:
            rule(torch.linspace(-2, 2, len(data.counts.predicates)).repeat(3, 1), torch.ones(3, 2, dtype=torch.int64))
        except InputError:
            raise
        except Exception as error:  # it is the user's code, which can raise anything
            cause = describe_error(error, *config.code.values())
            raise InputError(f"{config.decision} fails on sample logits. {cause}") from error


@torch.no_grad()
def check_own_model(
    model: RelationModel, config: TrialConfig, data: TrialData, validation: BatchSource, device: torch.device
) -> None:
    """Check on a few images that the model's scores survive saving, reloading and batching.

    Call it after some training, so that any state has moved.
    """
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
        reloaded = initial_model(config, data).to(device)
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
