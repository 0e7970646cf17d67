"""Which parts of the feature cache a trial needs."""

from sgg.config.trial import TrialConfig
from sgg.trial.inputs import vision_of
from sgg.vision.feature_cache import CacheSpec


def flips(config: TrialConfig) -> bool:
    """Mirroring swaps left and right, which is known to be harmless or customary only for the published datasets."""
    if config.features == "none":
        return False
    return config.source.load().published if config.vision.flip is None else config.vision.flip


def cache_spec(config: TrialConfig, split: str, *, training: bool = False) -> CacheSpec | None:
    """The cached views that a split needs, if any."""
    if config.features == "none" or (config.features, config.mode) == ("live", "predcls"):
        return None
    appearance = config.features == "cached" or bool(config.vision.backbone)
    vision = vision_of(config).model_copy(update={"flip": flips(config)})
    return CacheSpec(vision, training, config.mode == "sgdet", appearance, config.source, split)


def probe_cache_spec(config: TrialConfig) -> CacheSpec | None:
    """The views that the object classifier is fitted on, where one is needed."""
    if config.mode == "predcls" or not config.vision.backbone:
        return None
    vision = config.vision.model_copy(update={"flip": flips(config)})
    return CacheSpec(vision, training=True, detected=False, appearance=True, source=config.source, split="train")


def cache_specs(config: TrialConfig, *, trained: bool = False) -> list[CacheSpec]:
    """All the cached views that a trial needs before it can start."""
    training = [] if trained else [probe_cache_spec(config), cache_spec(config, "train", training=True)]
    if config.teacher_config and not trained:
        training.append(cache_spec(config.teacher_config, "train"))
    return list(filter(None, [*training, *(cache_spec(config, split) for split in config.scored_splits)]))
