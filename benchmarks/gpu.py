"""Milliseconds of wall time for an image in training on a GPU, frozen network included: `python -m benchmarks.gpu`."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.world import BATCH, World
from orchestrator import privacy
from sgg.config import BACKBONES
from sgg.training.device import Hardware
from sgg.training.gpus import has_gpu
from sgg.training.inputs import Inputs
from sgg.training.loop import Trainer

WARM_UP, STEPS = 10, 50
PHOTO_SIZES = [(800, 600), (800, 600), (900, 600), (900, 600), (800, 800), (1000, 600), (800, 1066), (800, 1200)]


def milliseconds(world: World, backbone: str, features: str) -> float:
    config = world.config(backbone, "predcls", features)
    trainer = Trainer(config, Inputs.load(config), Hardware.choose(True, config.train.precision), world.out)
    trainer.train_until(WARM_UP)
    started = time.perf_counter()
    trainer.train_until(WARM_UP + STEPS)  # it ends by reading the losses, which waits for the GPU
    return 1000 * (time.perf_counter() - started) / (STEPS * BATCH)


if __name__ == "__main__":
    if not has_gpu():
        sys.exit("torch finds no GPU.")
    with TemporaryDirectory() as folder, privacy.environment(SGG_CACHE=folder):
        world, backbones = World(Path(folder), PHOTO_SIZES), BACKBONES
        times = {f"{kind}/{name}": milliseconds(world, name, kind) for kind in ("cached", "live") for name in backbones}
        print(json.dumps({"device": torch.cuda.get_device_name(), **times}, indent=2))
