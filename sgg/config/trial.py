"""Every setting of a trial. Defaults for widths are the reference's; docs/experiments.md explains each one.

This module imports no torch, so an experiment is checked and planned at once.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
    model_validator,
)

from sgg.config.own_part import OwnPart
from sgg.config.plugins import Code, is_plugin, module_of
from sgg.data.source import Source
from sgg.methods.part import Part, Share
from sgg.methods.registry import BUILT_IN, SLOTS, choices
from sgg.metrics.names import METRICS, OPEN_IMAGES_METRICS
from sgg.utils.settings import OWN_PART, Settings, choose, part_name, require_multiple
from sgg.vision.config import VisionConfig

BACKBONES = ("motifs", "vctree", "transformer")
BackboneName = Annotated[str, part_name(*BACKBONES)]
Mode = Literal["predcls", "sgcls", "sgdet"]
Metric = Annotated[str, AfterValidator(lambda name: choose(name, METRICS + OPEN_IMAGES_METRICS))]
Selection = Annotated[str, AfterValidator(lambda name: choose(name, [*METRICS, *OPEN_IMAGES_METRICS, "last"]))]
Options = dict[str, JsonValue]  # the keyword arguments of a user's own part
PLUGGABLE = ("backbone", *SLOTS)
TRAINED = tuple(slot for slot in PLUGGABLE if slot != "decision")  # those that affect the weights
RULE_GROUPS = [name for name, group in BUILT_IN.items() if group.slot == "decision" and group.model_fields]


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


class EvaluationConfig(Settings):
    test: bool = True
    relation_nms: bool = False
    predictions: bool = False
    open_images: bool = False
    zero_shot: Path | None = None
    batch_size: PositiveInt | None = None  # left out, as many images as keep the memory small


if TYPE_CHECKING:
    _PartSettings = Settings
else:
    _PartSettings = create_model(
        "PartSettings",
        __base__=Settings,
        **{name: (group, Field(default_factory=group)) for name, group in BUILT_IN.items() if group.model_fields},
    )


class TrialSettings(_PartSettings):
    """What an experiment may set for any of its trials. Each built-in part with settings adds a group of its name."""

    PATHS: ClassVar = ("word_vectors", "evaluation.zero_shot", "vision.detector", "vision.detections")

    features: Literal["none", "cached", "live"] = "none"
    vision: VisionConfig = Field(default_factory=VisionConfig)
    validation_images: PositiveInt | None = None
    word_vectors: Path | None = None
    relabel: Annotated[str, part_name(*choices("relabel"))] = SLOTS["relabel"]
    sampler: Annotated[str, part_name(*choices("sampler"))] = SLOTS["sampler"]
    head: Annotated[str, part_name(*choices("head"))] = SLOTS["head"]
    logit_module: Annotated[str, part_name(*choices("logit_module"))] = SLOTS["logit_module"]
    objective: Annotated[str, part_name(*choices("objective"))] = SLOTS["objective"]
    decision: Annotated[str, part_name(*choices("decision"))] = SLOTS["decision"]
    teacher: str | None = None  # the method whose PredCls model the relabeller gets
    model: ModelConfig = Field(default_factory=ModelConfig)
    train: TrainConfig
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    backbone_options: Options = Field(default_factory=dict)
    relabel_options: Options = Field(default_factory=dict)
    sampler_options: Options = Field(default_factory=dict)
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
    teacher_config: "TrialConfig | None" = Field(None, exclude=True)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.features == "none" and self.mode != "predcls":
            raise ValueError(f"mode {self.mode} needs image features, and features is 'none'. Use 'cached' or 'live'.")
        if self.features != "none" and bool(self.vision.detector) == bool(self.vision.backbone):
            raise ValueError(f"features '{self.features}' needs one of vision.detector and vision.backbone.")
        if sum(map(bool, (self.vision.detector, self.vision.detections, self.vision.hf_detector))) > 1:
            raise ValueError("give only one of vision.detector, vision.detections and vision.hf_detector.")
        if self.backbone == "transformer":
            require_multiple("model.hidden", self.model.hidden, self.model.heads, "model.heads")
        if self.backbone == "vctree":
            require_multiple("model.hidden", self.model.hidden, 2, "VCTree's directions")
        if self.teacher and self.relabel == SLOTS["relabel"]:
            raise ValueError("teacher has no effect, since the method has no 'relabel: module:Class'.")
        if self.teacher_config and self.teacher_config.source != self.source:
            raise ValueError("a teacher must have the same data and validation_images as its student.")
        for each in self.parts(*SLOTS):
            each.check(self.train.steps)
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
    def curriculum_end(self) -> int:
        """The step from which all its parts stay the same."""
        return max((each.curriculum_end(self.train.steps) for each in self.parts(*SLOTS)), default=0)

    def part(self, slot: str) -> Part | None:
        """What fills a slot: a user's class or a built-in part. None stands for the baseline's choice."""
        if (name := getattr(self, slot)) in BUILT_IN:
            return getattr(self, name, None) or BUILT_IN[name]()
        return self.own_part(slot)

    def parts(self, *slots: str) -> list[Part]:
        return [each for each in map(self.part, slots) if each]

    def own_part(self, slot: str) -> OwnPart | None:
        if not is_plugin(name := getattr(self, slot)):
            return None
        return OwnPart(slot, name, self.code[module_of(name)], getattr(self, f"{slot}_options"))

    def own_files(self, *slots: str) -> list[Path]:
        """What the user's parts in these slots read."""
        return [file for each in map(self.own_part, slots) if each for file in each.files]

    def unreached(self) -> list[str]:
        """The parts of its schedules that training is too short for. A run that is shrunk for a try has some."""
        train = self.train
        late = [train.warmup_steps, max(train.milestones) if train.schedule == "multistep" else 0, self.curriculum_end]
        parts = ("train.warmup_steps", "the last of train.milestones", f"the end of the curriculum of {self.objective}")
        return [part for part, step in zip(parts, late, strict=True) if step > train.steps]

    def training_settings(self) -> dict[str, Any]:
        """The settings that decide the weights, by dotted key: no paths, and none that this trial ignores."""
        used = self.model_dump(include={"mode", "seed", "features", *TRAINED})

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
        for each in self.parts(*TRAINED):
            used |= each.key_settings(self.train.steps)
        return used

    def decision_settings(self) -> dict[str, Any]:
        """The settings that turn logits into triplets, by dotted key. Most trials have none."""
        used: dict[str, Any] = {"evaluation.relation_nms": True} if self.evaluation.relation_nms else {}
        if rule := self.part("decision"):
            return {"decision": self.decision} | rule.key_settings(self.train.steps) | used
        return used

    def of_run(self) -> Self:
        """The settings that its training run stores. Any trial of that run gives the same rule and evaluation."""
        evaluation = EvaluationConfig(batch_size=self.evaluation.batch_size)
        return self.model_copy(update={"decision": SLOTS["decision"], "evaluation": evaluation}).without_unused_rules()

    def without_unused_rules(self) -> Self:
        """These settings, with the defaults of the decision rules that it does not use, and none of their code."""
        unused: dict[str, Any] = {name: BUILT_IN[name]() for name in RULE_GROUPS if name != self.decision}
        unused |= {} if is_plugin(self.decision) else {"decision_options": {}}
        code = {module: self.code[module] for module in own_modules(vars(self))}
        return self.model_copy(update=unused | {"code": code})

    def as_teacher(self) -> Self:
        """The same training run, as a trial that never reads the test split."""
        return self.of_run().model_copy(update={"evaluation": EvaluationConfig(test=False)})


def own_modules(settings: Mapping[str, Any]) -> list[str]:
    """The users' modules that these settings name."""
    parts = (str(settings.get(slot)).strip() for slot in PLUGGABLE)
    return list(dict.fromkeys(module_of(name) for name in parts if re.fullmatch(OWN_PART, name)))
