"""Each command on synthetic datasets of given sizes: `python -m benchmarks.commands 1000 108000`."""

import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.command_line import seconds
from benchmarks.scale import SMALL, write
from benchmarks.world import PREDICATES
from sgg.data.source import Source
from sgg.ops import ragged


def write_predictions(data: str, path: Path) -> None:
    """PredCls, with up to 100 pairs for each test image."""
    test, random = Source.parse(data).load().test, np.random.default_rng(0)
    with path.open("w") as file:
        for scene in (test.take(np.array([image])) for image in range(len(test))):
            pairs = ragged.ordered_pairs(scene.box_counts)[:100]
            line = {"boxes": scene.boxes, "labels": scene.labels, "scores": np.ones(len(scene.labels)), "pairs": pairs}
            line["predicate_probs"] = random.dirichlet(np.ones(PREDICATES), len(pairs)).round(4)
            file.write(
                json.dumps({"image": scene.names[0]} | {key: each.tolist() for key, each in line.items()}) + "\n"
            )


def measure(folder: Path, images: int) -> dict[str, float]:
    data, path, out = f"coco:{folder}/data", folder / "one.yaml", folder / "out"
    write(folder / "data", images)
    for split in ("train", "test"):  # a plan looks for the images, and only hashes them
        for image in json.loads((folder / "data" / split / "_annotations.coco.json").read_text())["images"]:
            (folder / "data" / split / image["file_name"]).touch()
    time.sleep(2)  # the fingerprints of younger files are not kept
    settings = {"recipe": "adamw", "model": SMALL, "train": {"steps": 100}}
    path.write_text(json.dumps({"datasets": data, "matrix": {"backbone": "transformer"}, **settings}))
    times = {"--help": seconds("--help"), "data check, first": seconds("data", "check", data)}
    write_predictions(data, folder / "predictions.jsonl")
    seeing = "--set", "features=cached", "--set", "vision.backbone=resnet18"
    for name, line in {
        "data check": ("data", "check", data),
        "data export": ("data", "export", data, folder / "copy"),
        "plan": ("plan", path),
        "plan with images, first": ("plan", path, *seeing),
        "plan with images": ("plan", path, *seeing),
        "plan --out, first": ("plan", path, "--out", out),
        "plan --out": ("plan", path, "--out", out),
        "run": ("run", path, "--out", out),
        "run again": ("run", path, "--out", out),
        "status": ("status", out),
        "report": ("report", out),
        "sync": ("sync", out),
        "score": ("score", data, folder / "predictions.jsonl", "--mode", "predcls"),
    }.items():
        times[name] = seconds(*line)
    return times | {"evaluate": seconds("evaluate", next(out.glob("trials/*")), data)}


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with TemporaryDirectory() as scratch:
            os.environ["SGG_CACHE"] = scratch
            print(json.dumps({"images": count, "seconds": measure(Path(scratch), count)}), flush=True)
