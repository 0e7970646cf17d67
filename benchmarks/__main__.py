"""Speed-ups over the reference code, whose cost is known in units of a yardstick that is timed in the same run."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import evaluator, models
from benchmarks.timing import yardstick
from benchmarks.world import World
from orchestrator import privacy
from sgg.config.trial import BACKBONES
from sgg.runtime.device import cpu_threads


class Row(NamedTuple):
    reference: float  # its cost for an image, in yardsticks
    floor: float | None
    seconds: Callable[[], float]


def rows(world: Callable[[], World]) -> dict[str, Row]:
    def timed(measure: Callable[[World, str, str], float], backbone: str, features: str) -> Callable[[], float]:
        return lambda: measure(world(), backbone, features)

    table = {}
    for name in BACKBONES:
        table[f"cached_train/{name}"] = Row(
            1.56 if name == "vctree" else 1.46, 60, timed(models.training, name, "cached")
        )
    for name in BACKBONES:
        table[f"cached_sgdet_test/{name}"] = Row(9.5, 100, timed(models.sgdet_test, name, "cached"))
    for name in BACKBONES:
        cost, floor = (0.56, 2) if name == "vctree" else (0.46, 1.6)
        table[f"live_train_head/{name}"] = Row(cost, floor, timed(models.training, name, "live"))
    table["live_sgdet_test_head/motifs"] = Row(8.0, 2, timed(models.sgdet_test, "motifs", "live"))
    # How much pruning saves depends on the weights. These rows are the worst case.
    for name, features in (*((name, "cached") for name in BACKBONES), ("motifs", "live")):
        unpruned = timed(partial(models.sgdet_test, every_pair=True), name, features)
        table[f"unpruned_{features}_sgdet/{name}"] = Row(9.5 if features == "cached" else 8.0, None, unpruned)
    table["extraction/given_boxes"] = Row(1.10, None, lambda: models.extraction(world(), "predcls"))
    table["extraction/detections"] = Row(1.57, None, lambda: models.extraction(world(), "sgdet"))
    for mode, cost in (("predcls", 1 / 570), ("sgdet", 1 / 238)):
        table[f"evaluator/{mode}"] = Row(cost, 15, partial(evaluator.ours, mode))
        if find_spec("sgbench"):
            table[f"sgbench/{mode}"] = Row(cost, None, partial(evaluator.peer, mode))
    return table


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="keep the rows whose names hold one of these")
    parser.add_argument("--json", action="store_true", help="print {name: speed-up} on standard output")
    options, speed_ups = parser.parse_args(), {}
    note = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    with TemporaryDirectory() as folder, privacy.environment(SGG_CACHE=folder), cpu_threads(1):
        unit = yardstick()
        note(
            f"Y is {unit:.2f} s. Synthetic inputs and random weights; 'cached' is a cheaper model than the reference's."
        )
        for name, row in rows(cache(lambda: World(Path(folder)))).items():
            if any(part in name for part in options.names or [""]):
                seconds = row.seconds()
                speed_ups[name] = row.reference * unit / seconds
                floor = f" (floor {row.floor:g})" if row.floor else ""
                note(f"{name:34} {1000 * seconds:9.3f} ms an image {speed_ups[name]:7.1f}x{floor}")
    if options.json:
        print(json.dumps(speed_ups, indent=2))


main()
