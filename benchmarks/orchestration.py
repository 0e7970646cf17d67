"""What Ray and MLflow add to trials of about a minute: `python -m benchmarks.orchestration [trials for each core]`."""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_line import seconds
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from sgg.config.trial import TrialConfig
from sgg.trial.keys import Trial

EXPERIMENT = {
    "datasets": "toy",
    "recipe": "adamw",
    "model": {"hidden": 64, "pair": 128, "heads": 4, "feed_forward": 128, "object_layers": 1, "edge_layers": 1},
    "train": {"steps": 4000},
    "resources": {"gpus": 0},
}


def bare_trial(out: Path, config: TrialConfig) -> None:
    from sgg.training.run import run_trial

    run_trial(Trial.of(config), out)


def measure(folder: Path, rounds: int) -> dict[str, float]:
    """The same trials in a plain pool with a process for each core, and then through `sgg run`."""
    path, cores = folder / "minute.yaml", len(os.sched_getaffinity(0))
    path.write_text(
        json.dumps(EXPERIMENT | {"matrix": {"backbone": "transformer", "seed": list(range(rounds * cores))}})
    )
    configs = [template.config for template in Plan(load_spec(path)).templates]
    configs[0].source.load()
    started = time.perf_counter()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        list(pool.map(partial(bare_trial, folder / "bare"), configs))
    bare, run = time.perf_counter() - started, seconds("run", path, "--out", folder / "out")
    return {
        "trials": len(configs),
        "bare": round(bare, 2),
        "sgg run": run,
        "added, %": round(100 * (run / bare - 1), 1),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2)))
