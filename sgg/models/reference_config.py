"""What a reference checkpoint's tensors do not show, from the config.yml that is saved beside it."""

from pathlib import Path
from typing import Any

from sgg.errors import InputError
from sgg.utils.dotted_keys import flatten

FILE_NAME = "config.yml"
UNKNOWN = object()
BIAS_UNKNOWN = (
    "holds a frequency bias, which Scene-Graph-Benchmark.pytorch's Transformer adds to its logits and that of SHA-GCL "
    f"and EICR never uses. Put the {FILE_NAME} of its training beside it, or give --set model.frequency_bias=trained "
    "for the first and --set model.frequency_bias=none for the others."
)


def model_settings(checkpoint: Path, from_tensors: dict[str, Any]) -> dict[str, Any]:
    """Changes to the `model` settings that the tensors imply. The frequency bias may be UNKNOWN."""
    if from_tensors["backbone"] != "transformer":
        return {}
    config, settings = _beside(checkpoint), {}
    if heads := config.get("MODEL.ROI_RELATION_HEAD.TRANSFORMER.NUM_HEAD"):
        settings["heads"] = heads
    if from_tensors["model"]["frequency_bias"] != "none":
        # SHA-GCL names its predictor under GLOBAL_SETTING, and can keep the reference's entry too.
        name = config.get("GLOBAL_SETTING.RELATION_PREDICTOR") or config.get("MODEL.ROI_RELATION_HEAD.PREDICTOR")
        by_predictor = {"TransformerPredictor": "trained", "TransLikePredictor": "none"}
        settings["frequency_bias"] = by_predictor.get(str(name), UNKNOWN)
    return settings


def mode(checkpoint: Path) -> str | None:
    config = _beside(checkpoint)
    boxes, labels = (
        str(config.get(f"MODEL.ROI_RELATION_HEAD.USE_GT_{what}")).lower() for what in ("BOX", "OBJECT_LABEL")
    )
    return {("true", "true"): "predcls", ("true", "false"): "sgcls", ("false", "false"): "sgdet"}.get((boxes, labels))


def _beside(checkpoint: Path) -> dict[str, Any]:
    return _read(checkpoint.with_name(FILE_NAME)) or _read(checkpoint.resolve().with_name(FILE_NAME))


def _read(path: Path) -> dict[str, Any]:
    import yaml

    if not path.is_file():
        return {}
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text: it ignores tags such as !!python/tuple
    except yaml.YAMLError as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from error
    return flatten(config) if isinstance(config, dict) else {}
