"""Wall time for an image on a GPU, with the frozen network and all loading, and the peak memory."""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.world import BATCH, World
from orchestrator import privacy
from sgg.config.trial import BACKBONES
from sgg.inference.predict import evaluate
from sgg.runtime.device import Hardware, cpu_threads
from sgg.runtime.gpus import has_gpu
from sgg.training.loop import Trainer
from sgg.trial.cache_specs import cache_spec
from sgg.trial.data import TrialData
from sgg.vision.extract import extract

WARM_UP, STEPS = 10, 20


def milliseconds(action: Callable[[], object], images: int) -> float:
    """Each action ends by reading its results, which waits for the GPU."""
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started) / images


def trial(world: World, hardware: Hardware, features: str, mode: str, backbone: str) -> str:
    config = world.config(backbone, mode, features)
    trainer = Trainer(config, TrialData.load(config), hardware, world.out)
    truth = trainer.data.dataset.val
    unseen = np.zeros(len(truth.relations), bool)
    test = partial(evaluate, trainer.learner.model, trainer.validation, truth, unseen, config.evaluation, hardware)
    trainer.train_until(WARM_UP)
    training = milliseconds(lambda: trainer.train_until(WARM_UP + STEPS), STEPS * BATCH)
    test()
    return f"training {training:6.1f} ms   testing {milliseconds(test, len(truth)):6.1f} ms"


def extraction(world: World, hardware: Hardware, mode: str) -> str:
    views = cache_spec(world.config("transformer", mode, "cached"), "val")
    assert views
    [shard] = views.shards
    warm_up, timed = (partial(extract, shard, world.out / name, hardware.device) for name in ("warm-up", "timed"))
    warm_up()
    return f"a view   {milliseconds(timed, shard.stop):6.1f} ms"


MODES = ("predcls", "sgdet")
ROWS = {"/".join(row): (trial, row) for row in product(("cached", "live"), MODES, BACKBONES)} | {
    f"extraction/{mode}": (extraction, (mode,)) for mode in MODES
}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help="keep the rows whose names hold one of these")
    names = parser.parse_args().names or [""]
    if not has_gpu():
        sys.exit("torch finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Synthetic inputs and random weights.")
    with TemporaryDirectory() as folder, privacy.environment(SGG_CACHE=folder), cpu_threads(1):
        world, hardware = World(Path(folder), varied=True), Hardware.choose(True, "mixed")
        for name, (measure, arguments) in ROWS.items():
            if any(part in name for part in names):
                torch.cuda.reset_peak_memory_stats()
                times = measure(world, hardware, *arguments)
                print(f"{name:28} {times}   {torch.cuda.max_memory_allocated() / 1e9:4.1f} GB", flush=True)


if __name__ == "__main__":
    main()
