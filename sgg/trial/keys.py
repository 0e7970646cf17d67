"""A trial's keys: hashes of its settings together with the content of the files that it reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sgg import CORE_VERSION
from sgg.config.trial import TRAINED, TrialConfig
from sgg.data.image_index import index_images
from sgg.errors import DataChanged
from sgg.io.files import digest, fingerprint
from sgg.trial.cache_specs import flips
from sgg.trial.inputs import vision_of, word_vectors_file, zero_shot_files
from sgg.vision import feature_cache


@dataclass(frozen=True)
class Trial:
    config: TrialConfig
    inputs: dict[str, str | None]  # fingerprints of what training reads
    test_inputs: list[str | None]  # and of what only testing does
    rule_inputs: str | None = None  # and of what a user's decision rule does
    rerun: int = 0  # how often its run was asked for again
    teacher: "Trial | None" = None  # whose model its relabeller gets

    @classmethod
    def of(cls, config: TrialConfig) -> Self:
        vectors, source = word_vectors_file(config), config.source
        inputs = {"data": source.fingerprint(), "word_vectors": fingerprint(vectors) if vectors else None}
        test_inputs: list[str | None] = [fingerprint(path) for path in zero_shot_files(config)]
        if config.features != "none":
            inputs["images"] = digest(
                [feature_cache.VERSION, *(index_images(source, split).fingerprint for split in ("train", "val"))]
            )
            inputs |= vision_of(config).fingerprints(config.mode == "sgdet")
            test_inputs += [index_images(source, "test").fingerprint] if config.evaluation.test else []
            config = config.model_copy(update={"vision": config.vision.model_copy(update={"flip": flips(config)})})
        for slot in TRAINED:
            if files := config.own_files(slot):
                inputs[f"{slot}_files"] = fingerprint(*files)
        rule_inputs = fingerprint(*files) if (files := config.own_files("decision")) else None
        teacher = cls.of(config.teacher_config) if config.teacher_config else None
        return cls(config, inputs, test_inputs, rule_inputs, teacher=teacher)

    def check_unchanged(self) -> None:
        if replace(Trial.of(self.config), rerun=self.rerun, teacher=self.teacher) != self:
            raise DataChanged
        if self.teacher:
            self.teacher.check_unchanged()

    def under_plain_rule(self) -> Self:
        """The trial that scores the same weights in the same way, without its decision rule."""
        return replace(
            self, config=self.config.model_copy(update={"decision": "plain"}).without_unused_rules(), rule_inputs=None
        )

    @cached_property
    def run_key(self) -> str:
        """Names the training run: all that decides the weights. Trials that share it train once."""
        teacher = self.teacher and self.teacher.run_key
        return digest([CORE_VERSION, self.config.training_settings(), self.inputs, self.rerun, teacher])

    @cached_property
    def key(self) -> str:
        """Names the result: the run, its decision rule, and how it is evaluated."""
        evaluation = (
            self.config.evaluation.model_dump(include={"test", "open_images"}) | self.config.decision_settings()
        )
        evaluation |= {"predictions": True} if self.config.predictions else {}
        listed = bool(self.config.scored_splits.get("test"))
        return digest([self.run_key, evaluation, listed, self.test_inputs, self.rule_inputs])
