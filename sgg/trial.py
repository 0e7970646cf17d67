"""A trial's identity: its settings together with the content of the files that it reads."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from sgg import CORE_VERSION
from sgg.config import TrialConfig
from sgg.data.source import Source
from sgg.files import digest, fingerprint


def word_vectors_file(config: TrialConfig) -> Path | None:
    return config.word_vectors or Source.parse(config.data).own_word_vectors()


def input_files(config: TrialConfig) -> list[Path]:
    named = word_vectors_file(config), _zero_shot_file(config)
    return [*Source.parse(config.data).files().values(), *filter(None, named)]


@dataclass(frozen=True)
class Trial:
    config: TrialConfig
    data: str  # this and the next two are fingerprints
    word_vectors: str | None
    zero_shot: str | None

    @classmethod
    def of(cls, config: TrialConfig) -> Self:
        vectors, listed = word_vectors_file(config), _zero_shot_file(config)
        data = Source.parse(config.data).fingerprint()
        return cls(config, data, fingerprint(vectors) if vectors else None, fingerprint(listed) if listed else None)

    @cached_property
    def run_key(self) -> str:
        """Names the training run: all that decides the weights. Trials that share it train once."""
        return digest([CORE_VERSION, self.config.used(), self.data, self.word_vectors])

    @cached_property
    def key(self) -> str:
        """Names the result: the run, and how it is evaluated."""
        evaluation = self.config.evaluation.model_dump(exclude={"zero_shot"})
        return digest([self.run_key, evaluation, self.zero_shot])


def _zero_shot_file(config: TrialConfig) -> Path | None:
    """A list describes the test split, so a trial that stops at validation ignores it."""
    return config.evaluation.zero_shot if config.evaluation.test else None
