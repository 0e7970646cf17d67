"""Every setting of a trial. Defaults for widths are the reference's; docs/experiments.md explains each one.

This module imports no torch, so an experiment is checked and planned at once.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sgg.config.plugins import Code, is_plugin, module_of
from sgg.config.presets import SLOTS
from sgg.data.source import Source
from sgg.metrics.names import METRICS, OPEN_IMAGES_METRICS
from sgg.utils.settings import OWN_PART, Settings, choose, part
from sgg.vision.config import VisionConfig

BACKBONES = ("motifs", "vctree", "transformer")
BackboneName = Annotated[str, part(*BACKBONES)]
Mode = Literal["predcls", "sgcls", "sgdet"]
Metric = Annotated[str, AfterValidator(lambda name: choose(name, METRICS + OPEN_IMAGES_METRICS))]
Selection = Annotated[str, AfterValidator(lambda name: choose(name, [*METRICS, *OPEN_IMAGES_METRICS, "last"]))]
Environment = Literal["normal", "balanced", "over_balanced"]
Share = Annotated[float, Field(ge=0, lt=1)]
Options = dict[str, JsonValue]  # the keyword arguments of a user's own part
PLUGGABLE = ("backbone", *SLOTS)


class ModelConfig(Settings):
    TRANSFORMER_ONLY: ClassVar = ("heads", "feed_forward", "object_layers", "edge_layers", "dropout")

    hidden: PositiveInt = 512
    pair: PositiveInt = 4096
    embedding: PositiveInt | None = None  # the word vectors' width, or 200 without any
    frequency_bias: Literal["trained", "fixed", "none"] = "trained"
    heads: PositiveInt = 8
    feed_forward: PositiveInt = 2048
    object_layers: PositiveInt = 4
    edge_layers: PositiveInt = 2
    dropout: Share = 0.1


class TrainConfig(Settings):
    optimizer: Literal["sgd", "adam", "adamw"]
    lr: PositiveFloat  # as applied: never multiplied by the batch size
    momentum: Share = 0.9
    weight_decay: float = Field(1e-4, ge=0)
    clip_norm: PositiveFloat = 5.0
    batch_size: PositiveInt
    steps: PositiveInt
    warmup_steps: NonNegativeInt = 500
    schedule: Literal["plateau", "multistep", "cosine", "constant"]
    milestones: list[PositiveInt] = Field(default_factory=list)
    pairs_per_image: PositiveInt = 1024
    positives_per_image: PositiveInt = 256
    precision: Literal["mixed", "float32"] = "mixed"  # a CPU always computes in float32
    validate_every: PositiveInt = 2000
    select_by: Selection | None = None
    log_every: PositiveInt = 50

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.positives_per_image >= self.pairs_per_image:
            raise ValueError(
                f"positives_per_image ({self.positives_per_image}) must be below pairs_per_image "
                f"({self.pairs_per_image}), to leave room for background pairs."
            )
        if self.schedule == "multistep" and not self.milestones:
            raise ValueError("the multistep schedule needs train.milestones.")
        return self


class CAModuleConfig(Settings):
    width: PositiveInt = 128
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 256
    dropout: Share = 0.1
    rules: bool = True
    alpha: float = Field(0.7, ge=0, le=1)
    beta: float = Field(0.4, ge=0, le=1)


class EICRConfig(Settings):
    lambda_max: float = Field(0.9, ge=0.5, le=1)
    T: PositiveFloat = 0.25  # up to 1, a fraction of training; above, a number of steps
    irm_weight: float = Field(1.0, ge=0)
    environments: list[Environment] = Field(list(get_args(Environment)), min_length=1)
    curriculum: Literal["both", "normal", "over_balanced", "none"] = "both"

    @property
    def scheduled(self) -> list[str]:
        """The environments whose weight follows lambda."""
        following = ("normal", "over_balanced") if self.curriculum == "both" else (self.curriculum,)
        return [name for name in following if name in self.environments]


class ReweightingConfig(Settings):
    beta: Share = 0.9999


class AdditiveConfig(Settings):
    tau: float = Field(1.0, ge=0)


class BayesConfig(Settings):
    gamma: float = Field(0.7, ge=0, le=1)
    mix: float = Field(0.35, ge=0, le=1)
    unseen: float = Field(0.5, ge=0.01, le=100)
    alpha: float = Field(0.7, ge=0, le=1)
    beta: float = Field(0.4, ge=0, le=1)


class EvaluationConfig(Settings):
    test: bool = True
    relation_nms: bool = False
    predictions: bool = False
    open_images: bool = False
    zero_shot: Path | None = None
    batch_size: PositiveInt | None = None  # left out, as many images as keep the memory small


class TrialSettings(Settings):
    """What an experiment may set for any of its trials."""

    PATHS: ClassVar = ("word_vectors", "evaluation.zero_shot", "vision.detector", "vision.detections")

    features: Literal["none", "cached", "live"] = "none"
    vision: VisionConfig = Field(default_factory=VisionConfig)
    validation_images: PositiveInt | None = None
    word_vectors: Path | None = None
    head: Annotated[str, part("reference")] = "reference"
    logit_module: Annotated[str, part("none", "camodule")] = "none"
    objective: Annotated[str, part("cross_entropy", "eicr", "reweighting", "resampling")] = "cross_entropy"
    decision: Annotated[str, part("plain", "additive", "multiplicative", "bayes")] = "plain"
    model: ModelConfig = Field(default_factory=ModelConfig)
    train: TrainConfig
    camodule: CAModuleConfig = Field(default_factory=CAModuleConfig)
    eicr: EICRConfig = Field(default_factory=EICRConfig)
    reweighting: ReweightingConfig = Field(default_factory=ReweightingConfig)
    additive: AdditiveConfig = Field(default_factory=AdditiveConfig)
    bayes: BayesConfig = Field(default_factory=BayesConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    backbone_options: Options = Field(default_factory=dict)
    head_options: Options = Field(default_factory=dict)
    logit_module_options: Options = Field(default_factory=dict)
    objective_options: Options = Field(default_factory=dict)
    decision_options: Options = Field(default_factory=dict)


class TrialConfig(TrialSettings):
    data: str  # FORMAT:PATH
    backbone: BackboneName
    mode: Mode
    seed: int = Field(ge=0, lt=2**63)
    code: dict[str, Code] = Field(default_factory=dict)  # of its own parts, by module

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.features == "none" and self.mode != "predcls":
            raise ValueError(f"mode {self.mode} needs image features, and features is 'none'. Use 'cached' or 'live'.")
        if self.features != "none" and bool(self.vision.detector) == bool(self.vision.backbone):
            raise ValueError(f"features '{self.features}' needs one of vision.detector and vision.backbone.")
        if sum(map(bool, (self.vision.detector, self.vision.detections, self.vision.hf_detector))) > 1:
            raise ValueError("give only one of vision.detector, vision.detections and vision.hf_detector.")
        if self.backbone == "transformer":
            _divides("model.hidden", self.model.hidden, self.model.heads, "model.heads")
        if self.backbone == "vctree":
            _divides("model.hidden", self.model.hidden, 2, "VCTree's directions")
        if self.logit_module == "camodule":
            _divides("camodule.width", self.camodule.width, self.camodule.heads, "camodule.heads")
        if self.curriculum_end and self.eicr.T > 1 and (self.eicr.T % 1 or self.train.steps < self.eicr.T):
            raise ValueError(
                f"eicr.T must be a fraction of training, or a whole number of steps up to train.steps "
                f"({self.train.steps}), not {self.eicr.T:g}."
            )
        return self

    @property
    def source(self) -> Source:
        return replace(Source.parse(self.data), validation_images=self.validation_images)

    @property
    def scored_splits(self) -> dict[str, Path | None]:
        """Each with its list of zero-shot triplets, if one is given."""
        return {"val": None} | ({"test": self.evaluation.zero_shot} if self.evaluation.test else {})

    @property
    def predictions(self) -> bool:
        """Whether the predictions on the test split are written to a file."""
        return self.evaluation.predictions and self.evaluation.test

    @property
    def select_by(self) -> str:
        """The validation metric that chooses the checkpoint, or 'last'. Every method has the same default."""
        return self.train.select_by or "F@100"

    @property
    def curriculum_steps(self) -> int:
        """EICR's T, in steps."""
        return max(1, round(self.eicr.T * self.train.steps if self.eicr.T <= 1 else self.eicr.T))

    @property
    def curriculum_end(self) -> int:
        """The step from which the objective stays the same."""
        return 2 * self.curriculum_steps if self.objective == "eicr" and self.eicr.scheduled else 0

    def unreached(self) -> list[str]:
        """The parts of its schedules that training is too short for. A run that is shrunk for a try has some."""
        train = self.train
        late = [train.warmup_steps, max(train.milestones) if train.schedule == "multistep" else 0, self.curriculum_end]
        parts = ("train.warmup_steps", "the last of train.milestones", "the end of the curriculum, twice eicr.T")
        return [part for part, step in zip(parts, late, strict=True) if step > train.steps]

    def training_settings(self) -> dict[str, Any]:
        """The settings that decide the weights, by dotted key: no paths, and none that this trial ignores."""
        used = self.model_dump(include={"backbone", "mode", "seed", "features", "head", "logit_module", "objective"})

        def add(group: str, without: Iterable[str] = ()) -> None:
            values = getattr(self, group).model_dump(exclude=set(without))
            used.update({f"{group}.{name}": value for name, value in values.items()})

        add("model", without=() if self.backbone == "transformer" else self.model.TRANSFORMER_ONLY)
        add("train", without=("log_every", "milestones"))
        if self.validation_images:
            used["validation_images"] = self.validation_images
        if self.features != "none":
            used |= {f"vision.{name}": value for name, value in self.vision.used(self.mode == "sgdet").items()}
        if self.features == "live":
            used["vision.half"] = self.vision.half
        if self.features == "live" and self.vision.detector:
            del used["model.pair"]  # it is the width of the detector's box MLP
        used["train.select_by"] = self.select_by
        if self.train.schedule == "multistep":
            used["train.milestones"] = sorted(self.train.milestones)
        if self.logit_module == "camodule":
            add("camodule", without=() if self.camodule.rules else ("alpha", "beta"))
        if self.objective == "eicr":
            used["eicr.irm_weight"] = self.eicr.irm_weight
            if self.eicr.scheduled:
                used |= {"eicr.lambda_max": self.eicr.lambda_max, "eicr.T": self.curriculum_steps}
            if self.eicr.curriculum != "both":
                used["eicr.curriculum"] = self.eicr.curriculum
            if set(self.eicr.environments) != set(get_args(Environment)):
                used["eicr.environments"] = sorted(set(self.eicr.environments))
        if self.objective == "reweighting":
            add("reweighting")
        return used | self._own("backbone") | self._own("head") | self._own("logit_module") | self._own("objective")

    def decision_settings(self) -> dict[str, Any]:
        """The settings that turn logits into triplets, by dotted key. Most trials have none."""
        used: dict[str, Any] = {} if self.decision == "plain" else {"decision": self.decision}
        if self.decision in ("additive", "bayes"):
            used |= {f"{self.decision}.{name}": value for name, value in getattr(self, self.decision)}
        return (
            used | self._own("decision") | ({"evaluation.relation_nms": True} if self.evaluation.relation_nms else {})
        )

    def of_run(self) -> Self:
        """The settings that its training run stores. Any trial of that run gives the same rule and evaluation."""
        evaluation = EvaluationConfig(batch_size=self.evaluation.batch_size)
        return self.model_copy(update={"decision": "plain", "evaluation": evaluation}).of_trial()

    def of_trial(self) -> Self:
        """These settings, with the defaults of the decision rules that it does not use, and none of their code."""
        unused = {"additive": AdditiveConfig(), "bayes": BayesConfig(), "decision_options": {}}
        unused.pop("decision_options" if is_plugin(self.decision) else self.decision, None)
        code = {module: self.code[module] for module in own_modules(vars(self))}
        return self.model_copy(update=unused | {"code": code})

    def own_files(self, *slots: str) -> list[Path]:
        """What its own parts in these slots read: the files that their code or their options name."""
        files = []
        for slot in filter(lambda slot: is_plugin(getattr(self, slot)), slots):
            options = getattr(self, f"{slot}_options").values()
            texts = (each for value in options for each in (value if isinstance(value, list) else [value]))
            files += self.code[module_of(getattr(self, slot))].inputs
            files += [Path(text).absolute() for text in texts if isinstance(text, str) and os.path.isfile(text)]  # noqa: PTH113 (any text)
        return files

    def _own(self, slot: str) -> dict[str, Any]:
        """What a user's part in that slot adds to a key."""
        if not is_plugin(name := getattr(self, slot)):
            return {}
        options = {f"{slot}_options.{key}": value for key, value in getattr(self, f"{slot}_options").items()}
        return options | {f"{slot}.code": self.code[module_of(name)].digest}


def own_modules(settings: Mapping[str, Any]) -> list[str]:
    """The users' modules that these settings name."""
    parts = (str(settings.get(slot)).strip() for slot in PLUGGABLE)
    return list(dict.fromkeys(module_of(name) for name in parts if re.fullmatch(OWN_PART, name)))


def _divides(key: str, value: int, parts: int, what: str) -> None:
    if value % parts:
        closest = max(1, round(value / parts)) * parts
        raise ValueError(f"{key} ({value}) must be a multiple of {what} ({parts}). The nearest is {closest}.")
