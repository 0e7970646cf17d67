"""Which parts of the feature cache a trial needs."""

from sgg.config.trial import TrialConfig
from sgg.trial.inputs import vision_of
from sgg.vision.feature_cache import ViewSet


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
