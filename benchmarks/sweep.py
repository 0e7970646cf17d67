"""What each command costs for each trial, in sweeps of trivial trials: `python -m benchmarks.sweep 100 1000`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_line import seconds

TRIVIAL = {
    "datasets": "toy:20",
    "recipe": "adamw",
    "model": {"hidden": 4, "pair": 4, "heads": 1, "feed_forward": 4, "object_layers": 1, "edge_layers": 1},
    "train": {"steps": 1, "warmup_steps": 0, "batch_size": 2},
}


def measure(trials: int, folder: Path) -> dict[str, float]:
    path, out = folder / "sweep.yaml", folder / "out"
    path.write_text(json.dumps(TRIVIAL | {"matrix": {"backbone": "transformer", "seed": list(range(trials))}}))
    times = {"plan": seconds("plan", path), "run": seconds("run", path, "--out", out)}
    times |= {"run again": seconds("run", path, "--out", out)}
    times |= {command: seconds(command, out) for command in ("status", "report")}
    (out / "mlflow.db").unlink()
    return times | {"sync from nothing": seconds("sync", out)}


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with TemporaryDirectory() as scratch:
            print(json.dumps({"trials": count, "seconds": measure(count, Path(scratch))}), flush=True)
