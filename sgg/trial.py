"""What a trial reads, and its identity: its settings together with the content of those files."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from sgg import CORE_VERSION
from sgg.config import PLUGGABLE, TrialConfig
from sgg.data.detections import OWN_DETECTIONS
from sgg.data.images import require_images, survey
from sgg.data.leaks import require_distinct_splits
from sgg.data.words import DOWNLOADS, OWN_VECTORS, located
from sgg.errors import DataChanged, InputError, some
from sgg.features import cache
from sgg.features.cache import ViewSet
from sgg.features.settings import VisionConfig
from sgg.files import digest, fingerprint

USUAL_ZERO_SHOT = "zeroshot_triplet.pytorch"  # the field's list for VG150


@dataclass(frozen=True)
class Trial:
    config: TrialConfig
    inputs: dict[str, str | None]  # fingerprints of what training reads
    test_inputs: list[str | None]  # and of what only testing does
    rule_inputs: str | None = None  # and of what a user's decision rule does
    rerun: int = 0  # how often its run was asked for again

    @classmethod
    def of(cls, config: TrialConfig) -> Self:
        vectors, source = word_vectors_file(config), config.source
        inputs = {"data": source.fingerprint(), "word_vectors": fingerprint(vectors) if vectors else None}
        test_inputs: list[str | None] = [fingerprint(path) for path in _zero_shot_files(config)]
        if config.features != "none":
            inputs["images"] = digest(
                [cache.VERSION, *(survey(source, split).fingerprint for split in ("train", "val"))]
            )
            inputs |= vision_of(config).fingerprints(config.mode == "sgdet")
            test_inputs += [survey(source, "test").fingerprint] if config.evaluation.test else []
            config = config.model_copy(update={"vision": config.vision.model_copy(update={"flip": flips(config)})})
        if files := config.own_files("backbone", "logit_module", "objective"):
            inputs["own_files"] = fingerprint(*files)
        return cls(
            config, inputs, test_inputs, fingerprint(*files) if (files := config.own_files("decision")) else None
        )

    def check_unchanged(self) -> None:
        if replace(Trial.of(self.config), rerun=self.rerun) != self:
            raise DataChanged

    def under_plain_rule(self) -> Self:
        """The trial that scores the same weights in the same way, without its decision rule."""
        return replace(self, config=self.config.model_copy(update={"decision": "plain"}).of_trial(), rule_inputs=None)

    @cached_property
    def run_key(self) -> str:
        """Names the training run: all that decides the weights. Trials that share it train once."""
        return digest([CORE_VERSION, self.config.used(), self.inputs, self.rerun])

    @cached_property
    def key(self) -> str:
        """Names the result: the run, its decision rule, and how it is evaluated."""
        evaluation = self.config.evaluation.model_dump(include={"test", "open_images"}) | self.config.deciding()
        evaluation |= {"predictions": True} if self.config.predictions else {}
        listed = bool(self.config.scored_splits.get("test"))
        return digest([self.run_key, evaluation, listed, self.test_inputs, self.rule_inputs])


def input_files(config: TrialConfig, *, images: bool = False) -> list[Path]:
    """All but the images, or with `images` the first of each split as well."""
    vectors = (
        None if str(config.word_vectors) in DOWNLOADS else word_vectors_file(config)
    )  # each machine fetches its own
    files = [*config.source.files().values(), *filter(None, [vectors]), *_zero_shot_files(config)]
    files += config.own_files(*PLUGGABLE)
    if config.features != "none":
        files += vision_of(config).files(config.mode == "sgdet")
        for split in ("train", *config.scored_splits) if images else ():
            dataset = config.source.load()
            files += [dataset.image_file(split, name) for name in dataset.splits[split].names[:1]]
    return files


def missing_inputs(config: TrialConfig) -> list[str]:
    """The files that are not there. Images can be looked for only once the annotations are."""
    missing = [str(path) for path in input_files(config) if not path.is_file()]
    if config.features == "none" or not all(map(Path.is_file, config.source.files().values())):
        return missing
    images = (survey(config.source, split).absent for split in ("train", *config.scored_splits))
    return missing + [some(absent, 1) for absent in images if absent]


def check_images(config: TrialConfig) -> list[str]:
    """Refuse images that cannot be trained on or are in two splits, and give notices about lesser flaws."""
    splits = () if config.features == "none" else ("train", *config.scored_splits)
    notices = [notice for split in splits for notice in require_images(config.source, split)]
    require_distinct_splits(config.source.load())
    return notices


def word_vectors_file(config: TrialConfig) -> Path | None:
    return located(config.word_vectors) if config.word_vectors else config.source.own(OWN_VECTORS)


def usual_zero_shot_file(config: TrialConfig) -> Path | None:
    """A list in the dataset's folder, which is scored beside the derived set."""
    return config.source.own(USUAL_ZERO_SHOT)


def vision_of(config: TrialConfig) -> VisionConfig:
    """The settings, with the dataset's own detections where SGDet has no other source of boxes."""
    vision = config.vision
    if config.mode != "sgdet" or vision.detector or vision.detections or vision.hf_detector:
        return vision
    if own := config.source.own(OWN_DETECTIONS):
        return vision.model_copy(update={"detections": own})
    raise InputError("Mode sgdet with vision.backbone needs boxes. Set vision.detections or vision.hf_detector.")


def flips(config: TrialConfig) -> bool:
    """Mirroring swaps left and right, which is known to be harmless or customary only for the published datasets."""
    if config.features == "none":
        return False
    return config.source.load().published if config.vision.flip is None else config.vision.flip


def view_set(config: TrialConfig, split: str, *, training: bool = False) -> ViewSet | None:
    """The cached views that a split needs, if any."""
    if config.features == "none" or (config.features, config.mode) == ("live", "predcls"):
        return None
    appearance = config.features == "cached" or bool(config.vision.backbone)
    vision = vision_of(config).model_copy(update={"flip": flips(config)})
    return ViewSet(vision, training, config.mode == "sgdet", appearance, config.source, split)


def probe_set(config: TrialConfig) -> ViewSet | None:
    """The views that the object classifier is fitted on, where one is needed."""
    if config.mode == "predcls" or not config.vision.backbone:
        return None
    vision = config.vision.model_copy(update={"flip": flips(config)})
    return ViewSet(vision, training=True, detected=False, appearance=True, source=config.source, split="train")


def view_sets(config: TrialConfig, *, trained: bool = False) -> list[ViewSet]:
    """All that a trial waits for."""
    training = [] if trained else [probe_set(config), view_set(config, "train", training=True)]
    return list(filter(None, [*training, *(view_set(config, split) for split in config.scored_splits)]))


def _zero_shot_files(config: TrialConfig) -> list[Path]:
    """A list describes the test split, so a trial that stops at validation ignores it."""
    listed = config.evaluation.zero_shot or usual_zero_shot_file(config)
    return [listed] if listed and config.evaluation.test else []
