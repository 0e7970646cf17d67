"""A trained model, ours or the reference's, ready to be scored on any split of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from sgg.config import TrialConfig
from sgg.data.scenes import Scenes
from sgg.data.statistics import Statistics
from sgg.errors import InputError
from sgg.features.checkpoint import fill, read_checkpoint
from sgg.features.probe import Probe
from sgg.files import cache_folder, read_record
from sgg.metrics.evaluator import Summary
from sgg.metrics.recall import recalls
from sgg.metrics.zero_shot import zero_shot_mask
from sgg.store import TrialFiles
from sgg.tensors import load_tensors, under
from sgg.training import reference
from sgg.training.build import build_model
from sgg.training.device import Hardware
from sgg.training.inference import evaluate
from sgg.training.views import open_views
from sgg.trial import usual_zero_shot_file

# A reference checkpoint is only evaluated, but a trial's settings include some for training.
UNTRAINED = {"optimizer": "sgd", "lr": 1, "batch_size": 1, "steps": 1, "schedule": "constant"}


@dataclass(frozen=True)
class Trained:
    settings: dict[str, Any]  # as a `TrialConfig` takes them
    weights: dict[str, Tensor]
    path: Path
    cache: Path  # the folder whose views it uses
    vocabulary: tuple[list[str], list[str]] | None = None  # the reference's checkpoints hold no names
    training: dict[str, Any] = field(default_factory=dict)  # how its checkpoint was chosen
    detector: str | None = None  # the fingerprint of the one that it was trained on

    @classmethod
    def open(cls, path: Path) -> Self:
        """From a training run's folder, anything within it, or a relation checkpoint of the reference."""
        for folder in (path.resolve(), *path.resolve().parents[:2]):
            files = TrialFiles(folder.parent.parent, folder.name, "")
            if path.exists() and files.folder == folder and files.config.exists():
                return cls.of_run(files)
        if path.is_dir():
            raise InputError(
                f"{path} is not a training run's folder. 'sgg report --json' gives each trial's as 'model'."
            )
        weights, settings = reference.convert(read_checkpoint(path), path)
        given = {"features": "live", "vision": {"detector": path.absolute()}, "seed": 0, "train": UNTRAINED}
        return cls(settings | given, weights, path, cache_folder())

    @classmethod
    def of_run(cls, files: TrialFiles) -> Self:
        if not files.weights.exists():
            raise InputError(f"{files.folder} has not finished training.")
        weights, notes = load_tensors(files.weights)
        record = read_record(files.config)
        settings, detector = record["config"], record["identity"].get("detector")
        return cls(
            settings,
            weights,
            files.weights,
            files.out,
            (notes["classes"], notes["predicates"]),
            notes["training"],
            detector,
        )

    def score(self, config: TrialConfig, splits: Mapping[str, Path | None], hardware: Hardware) -> dict[str, Summary]:
        """On the dataset of `config`. Each split comes with its list of zero-shot triplets, or None to derive them."""
        dataset = config.source.load()
        sizes = len(self.weights["backbone.object_embedding.weight"]), len(self.weights["head.classify.weight"])
        names = list(dataset.classes), list(dataset.predicates)
        if sizes != tuple(map(len, names)) or self.vocabulary not in (None, names):
            raise InputError(
                f"{self.path} was trained on another vocabulary: {sizes[0] - 1} classes and {sizes[1] - 1} predicates, "
                f"where {config.data} has {len(names[0]) - 1} and {len(names[1]) - 1} or names them differently."
            )
        if self.detector and self.detector != config.vision.fingerprints(False).get("detector"):
            raise InputError(f"{config.vision.detector} is not the detector that {self.path} was trained on.")
        # All that the model took from word vectors and training counts is in its weights.
        width = self.weights["backbone.object_embedding.weight"].shape[1]
        blank = config.model_copy(
            update={
                "model": config.model.model_copy(update={"embedding": width}),
                "camodule": config.camodule.model_copy(update={"rules": False}),
            }
        )
        model = build_model(blank, Statistics(Scenes.of([]), *sizes), None)
        fill(model, self.weights, self.path)
        model.to(hardware.device)
        probe = Probe(**stored) if (stored := under("probe", self.weights)) else None

        summaries = {}
        for split, listed in splits.items():
            truth, views = dataset.splits[split], open_views(config, split, self.cache, hardware.device, probe)
            summary = evaluate(model, views, truth, zero_shot_mask(dataset, truth, listed), config.evaluation, hardware)
            if split == "test" and not listed and (usual := usual_zero_shot_file(config)):
                other, _ = recalls(truth, model.num_predicates, zero_shot_mask(dataset, truth, usual), summary.ranks)
                summary.scores.update(
                    {f"listed_{name}": score for name, score in other.items() if name.startswith("zR")}
                )
            summaries[split] = summary
        return summaries
