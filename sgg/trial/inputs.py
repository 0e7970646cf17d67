"""The files that a trial reads."""

from pathlib import Path

from sgg.config.trial import PLUGGABLE, TrialConfig
from sgg.data.checks.leaks import require_distinct_splits
from sgg.data.detections import OWN_DETECTIONS
from sgg.data.image_index import index_images, require_images
from sgg.data.word_vectors import DOWNLOADS, OWN_VECTORS, locate
from sgg.errors import InputError, abridged
from sgg.vision.config import VisionConfig

USUAL_ZERO_SHOT = "zeroshot_triplet.pytorch"  # the field's list for VG150


def input_files(config: TrialConfig, *, images: bool = False) -> list[Path]:
    """The files that a trial reads. Images are left out, but `images` adds the first of each split."""
    # Each machine fetches its own copy of word vectors that are named.
    vectors = None if str(config.word_vectors) in DOWNLOADS else word_vectors_file(config)
    files = [*config.source.files().values(), *filter(None, [vectors]), *zero_shot_files(config)]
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
    images = (index_images(config.source, split).absent for split in ("train", *config.scored_splits))
    return missing + [abridged(absent, 1) for absent in images if absent]


def check_images(config: TrialConfig) -> list[str]:
    """Refuse images that cannot be trained on or are in two splits, and give notices about lesser flaws."""
    splits = () if config.features == "none" else ("train", *config.scored_splits)
    notices = [notice for split in splits for notice in require_images(config.source, split)]
    require_distinct_splits(config.source)
    return notices


def word_vectors_file(config: TrialConfig) -> Path | None:
    return locate(config.word_vectors) if config.word_vectors else config.source.optional_file(OWN_VECTORS)


def usual_zero_shot_file(config: TrialConfig) -> Path | None:
    """A list in the dataset's folder, which is scored beside the derived set."""
    return config.source.optional_file(USUAL_ZERO_SHOT)


def vision_of(config: TrialConfig) -> VisionConfig:
    """The settings, with the dataset's own detections where SGDet has no other source of boxes."""
    vision = config.vision
    if config.mode != "sgdet" or vision.detector or vision.detections or vision.hf_detector:
        return vision
    if own := config.source.optional_file(OWN_DETECTIONS):
        return vision.model_copy(update={"detections": own})
    raise InputError("Mode sgdet with vision.backbone needs boxes. Set vision.detections or vision.hf_detector.")


def zero_shot_files(config: TrialConfig) -> list[Path]:
    """A list describes the test split, so a trial that stops at validation ignores it."""
    listed = config.evaluation.zero_shot or usual_zero_shot_file(config)
    return [listed] if listed and config.evaluation.test else []
