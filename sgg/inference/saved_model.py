"""A trained model, ours or the reference's, ready to be scored on any split of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sgg.config.plugins import Code
from sgg.config.recipes import on_recipe
from sgg.config.trial import PLUGGABLE, TrialConfig, own_modules
from sgg.data.statistics import Counts
from sgg.errors import InputError, abridged
from sgg.inference.predict import evaluate
from sgg.io.files import cache_folder, fingerprint, read_json, read_record
from sgg.io.reference_weights import fill, read_checkpoint
from sgg.io.tensor_files import load_tensors, under
from sgg.methods.rule import Plain, Rule
from sgg.metrics.evaluator import Summary
from sgg.metrics.recall import recalls
from sgg.metrics.zero_shot import zero_shot_mask
from sgg.models import reference_checkpoint, reference_config
from sgg.models.relation_model import RelationModel
from sgg.runtime.device import Hardware
from sgg.runtime.memory import memory_for
from sgg.trial.batch_sources import open_batch_source
from sgg.trial.build import ModelSpec, build_model
from sgg.trial.inputs import usual_zero_shot_file
from sgg.trial.outputs import ANNOTATED, CONFIG, STATISTICS, WEIGHTS
from sgg.utils.dotted_keys import flatten, nest
from sgg.vision.linear_probe import Probe


@dataclass(frozen=True)
class SavedModel:
    settings: dict[str, Any]  # as a `TrialConfig` takes them
    weights: dict[str, Tensor]
    path: Path
    cache: Path  # the folder whose views it uses
    vocabulary: tuple[list[str], list[str]] | None = None  # the reference's checkpoints hold no names
    training: dict[str, Any] = field(default_factory=dict)  # how its checkpoint was chosen
    identity: dict[str, Any] = field(default_factory=dict)  # the fingerprints of what it was trained on
    counts: Counts | None = None  # for decision rules
    annotated: np.ndarray | None = None  # [T, 3] the triplets of its training split, before any relabelling

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a model's folder, anything within it, or a relation checkpoint of the reference."""
        named, path = path, path.resolve()
        if path.is_dir() or (path.exists() and path.suffix in (".json", ".jsonl", ".safetensors")):
            for folder in (path, *path.parents[:2]):
                if (folder / CONFIG).is_file() and "identity" in read_json(folder / CONFIG):
                    return cls.of_folder(folder)
        if path.is_dir():
            raise InputError(
                f"{path} is not a trained model's folder. An experiment's are in models/, in its output folder."
            )
        weights, settings = reference_checkpoint.convert(read_checkpoint(path), path)
        settings["model"] |= reference_config.model_settings(named, settings)
        given: dict[str, Any] = {"mode": mode} if (mode := reference_config.mode(named)) else {}
        given |= {"features": "live", "vision": {"detector": path}, "seed": 0}
        return cls(nest(on_recipe(flatten(settings | given))), weights, path, cache_folder())

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        """A trial that stopped at validation has only its settings, and the rest is in its training run's folder."""
        record = read_record(folder / CONFIG)
        home = next(
            (each for each in (folder, folder.parent) if (each / WEIGHTS).exists() and (each / STATISTICS).exists()),
            None,
        )
        if home is None:
            raise InputError(
                f"{folder} has no weights. Its training has not ended, or it was copied without the folder above it."
            )
        weights, notes = load_tensors(home / WEIGHTS)
        outputs = (each for each in folder.parents[1:3] if (each / "trials") in folder.parents)
        stored = {name: column.numpy() for name, column in load_tensors(home / STATISTICS)[0].items()}
        annotated = stored.pop(ANNOTATED, stored["triplets"][:, :3])
        return cls(
            record["config"],
            weights,
            home / WEIGHTS,
            next(outputs, cache_folder()),
            (notes["classes"], notes["predicates"]),
            notes["training"],
            record["identity"],
            Counts(**stored),
            annotated,
        )

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of classes and of predicates, each with background."""
        if self.vocabulary:
            return len(self.vocabulary[0]), len(self.vocabulary[1])
        return len(self.weights["backbone.object_embedding.weight"]), len(self.weights["head.classify.weight"])

    @property
    def probe(self) -> Probe | None:
        return Probe(**stored) if (stored := under("probe", self.weights)) else None

    def model(self, config: TrialConfig) -> RelationModel:
        """Build the model. It needs no dataset: what it took from one is in its weights and its stored counts."""
        for name in self.identity.keys() & {"detector", "backbone"}:
            if self.identity[name] != config.vision.fingerprints(False).get(name):
                raise InputError(f"{getattr(config.vision, name)} is not the {name} that {self.path} was trained on.")
        width = self.weights["backbone.object_embedding.weight"].shape[1]
        spec = ModelSpec.of(config, *self.sizes, width)
        with torch.random.fork_rng(devices=[]):  # building draws random numbers, which the caller must not notice
            model = build_model(spec, self.counts)
        fill(model, self.weights, self.path)
        return model

    def rule(self, config: TrialConfig) -> Rule:
        if not (part := config.part("decision")):
            return Plain()
        if self.counts is None:
            raise InputError(
                f"{self.path} comes without its training counts, which the rule '{config.decision}' needs."
            )
        return part.build(self.counts, config.train.steps)

    def on_device(self, config: TrialConfig, device: torch.device) -> tuple[RelationModel, Rule]:
        with memory_for("loading the model", "model.hidden or model.pair"):
            return self.model(config).to(device), self.rule(config).to(device).eval()

    def code(self, settings: Mapping[str, Any], *, trust: bool) -> dict[str, Code]:
        """The code of the users' parts that these settings name.

        A model's folder may be anyone's, so new code needs `trust`.
        """
        found = {}
        for module in own_modules(settings):
            if not (stored := self.settings.get("code", {}).get(module)):
                raise InputError(f"{self.path} holds no code for {module}. Name that part in an experiment instead.")
            found[module] = Code.parse(stored | {"module": module, "root": None})
            if not (trust or found[module].copy_folder.exists()):
                raise InputError(
                    f"{self.path} needs the module {module}, which has never run here. Its source is under 'code' in "
                    f"the model's {CONFIG}. If you trust it, add --trust-code."
                )
        return found

    def require_own_files(self, config: TrialConfig) -> None:
        """Refuse a user's part whose imports or data files are no longer those that it was trained with."""
        for slot in PLUGGABLE:
            expected, part = self.identity.get(f"{slot}_files"), getattr(config, slot)
            if expected and part == self.settings[slot]:
                files = config.own_files(slot)
                if not all(map(Path.is_file, files)) or fingerprint(*files) != expected:
                    raise InputError(
                        f"{self.path} was made with {part}, and what that reads has changed or gone since: "
                        f"{abridged(files) or 'a file in its options'}. "
                        "Put that back, or add --trust-code to use it as it is now."
                    )

    def checked_names(self, config: TrialConfig) -> tuple[list[str], list[str]]:
        """The vocabulary of the dataset of `config`, which must be its own."""
        dataset, sizes = config.source.load(), self.sizes
        names = list(dataset.classes), list(dataset.predicates)
        if sizes != tuple(map(len, names)) or self.vocabulary not in (None, names):
            raise InputError(
                f"{self.path} was trained on another vocabulary: {sizes[0] - 1} classes and {sizes[1] - 1} predicates, "
                f"where {config.data} has {len(names[0]) - 1} and {len(names[1]) - 1} or names them differently."
            )
        return names

    def trained_on(self, config: TrialConfig) -> np.ndarray:
        """[T, 3] the triplets of its training. A reference checkpoint had the dataset of `config`."""
        if self.annotated is not None:
            return self.annotated
        dataset = config.source.load()
        splits = [dataset.train, dataset.val] if self.saw_validation(config) else [dataset.train]
        return np.unique(np.concatenate([split.triplets for split in splits]), axis=0)

    def saw_validation(self, config: TrialConfig) -> bool:
        """The reference's GQA200 loader trains on the whole training file, from which we hold validation out."""
        return self.vocabulary is None and config.source.format == "gqa200"

    def score(
        self,
        config: TrialConfig,
        splits: Mapping[str, Path | None],
        hardware: Hardware,
        *,
        logits: Path | None = None,
        written: Mapping[str, Path],
    ) -> dict[str, Summary]:
        """On the dataset of `config`. Each split comes with its list of zero-shot triplets, or None to derive them.

        `logits` is a folder in which those of the validation split are kept, and `written` has files for predictions.
        """
        self.checked_names(config)
        dataset = config.source.load()
        model, rule = self.on_device(config, hardware.device)
        summaries, seen = {}, self.trained_on(config)
        for split, listed in splits.items():
            truth, batch_source = (
                dataset.splits[split],
                open_batch_source(config, split, self.cache, hardware.device, self.probe),
            )
            unseen, stored = zero_shot_mask(dataset, truth, listed, seen), logits if split == "val" else None
            summary = evaluate(
                model, batch_source, truth, unseen, config.evaluation, hardware, rule, stored, written.get(split), seen
            )
            if split == "test" and not listed and (usual := usual_zero_shot_file(config)):
                other, _ = recalls(truth, model.num_predicates, zero_shot_mask(dataset, truth, usual), summary.ranks)
                summary.scores.update(
                    {f"listed_{name}": score for name, score in other.items() if name.startswith("zR")}
                )
            if self.counts:
                for part in config.parts("logit_module", "decision"):
                    summary.scores.update(part.scores(self.counts, truth.triplets))
            summaries[split] = summary
        return summaries
