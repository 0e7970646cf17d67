"""Time and memory against the number of images, each in a new process: `python -m benchmarks.scale 10800 108000`."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sgg.config.recipes import on_recipe
from sgg.config.trial import TrialConfig
from sgg.trial.data import TrialData
from sgg.utils.dotted_keys import nest

SMALL = {"hidden": 32, "pair": 64, "heads": 4, "feed_forward": 64, "object_layers": 1, "edge_layers": 1}


def write(root: Path, images: int) -> None:
    """VG150's shares of training and test images, and its 10 boxes an image."""
    from benchmarks.world import random_scene, write_annotations

    random = np.random.default_rng(0)
    for split, share in (("train", 0.7), ("test", 0.3)):
        counts = 2 + random.negative_binomial(3, 3 / 11.2, round(share * images))
        write_annotations(root, split, [random_scene(random, f"{split}{n}", count) for n, count in enumerate(counts)])


def load(config: TrialConfig) -> float:
    """A trial's annotations and all its statistics."""
    started = time.perf_counter()
    counts = TrialData.load(config).statistics
    _ = counts.summary().pairs, counts.frequency_bias
    return time.perf_counter() - started


def test(config: TrialConfig) -> float:
    from sgg.inference.predict import evaluate
    from sgg.runtime.device import Hardware, cpu_threads
    from sgg.trial.batch_sources import open_batch_source
    from sgg.trial.build import initial_model

    inputs, hardware = TrialData.load(config), Hardware.choose(False, "float32")
    model, views = (
        initial_model(config, inputs),
        open_batch_source(config, "test", Path(), hardware.device, None),
    )
    started = time.perf_counter()
    with cpu_threads(1):
        evaluate(model, views, inputs.dataset.test, inputs.zero_shot["test"], config.evaluation, hardware)
    return time.perf_counter() - started


def _with_memory(action: Callable[[], float | None]) -> dict[str, float]:
    return {"seconds": round(action() or 0, 2), "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def _alone(action: Callable[[], float | None]) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_memory, action).result()


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with TemporaryDirectory() as folder:
            os.environ["SGG_CACHE"] = folder
            _alone(partial(write, Path(folder), count))
            axes = {"data": f"coco:{folder}", "backbone": "transformer", "mode": "predcls", "seed": 0, "model": SMALL}
            config = TrialConfig.parse(nest(on_recipe(axes | {"recipe": "adamw"})))
            stages = {"first load": load, "later load": load, "test": test}
            print(
                json.dumps({"images": count} | {name: _alone(partial(each, config)) for name, each in stages.items()})
            )
