"""The papers' own numbers, from published.yaml, and how the protocol behind ours differs from theirs."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.planning.yaml_file import read_yaml
from orchestrator.report.results import MethodResults, TrialResult, read_arrays, with_averages
from sgg.config.plugins import find_code, is_plugin
from sgg.config.resolve import resolve
from sgg.config.trial import TrialConfig
from sgg.data.word_vectors import OWN_VECTORS, USUAL_WIDTH
from sgg.io.files import read_record
from sgg.methods.registry import METHODS
from sgg.metrics.names import KS
from sgg.trial.outputs import CONFIG
from sgg.utils.dotted_keys import flatten, nest

RECIPE_OF = {"CAModule": "reference", "EICR": "eicr"}
PAPERS_VISION = {"features": "live", "vision.detector": "detector.pth", "vision.flip": True}
# These have footnotes of their own, or change nothing but rounding.
NOT_LISTED: tuple[str, ...] = (
    "seed",
    "features",
    "validation_images",
    "train.select_by",
    "train.precision",
    "vision.half",
)
NOT_LISTED += (
    "vision.backbone",
    "vision.pretrained",
    "vision.hf_detector",
    "vision.box_labels",
    "evaluation.relation_nms",
)


class Published(NamedTuple):
    paper: str
    scores: dict[str, float]
    sources: dict[str, str]  # by family of metrics
    second_hand: bool


def published(entry: MethodResults) -> Published | None:
    """A paper's figures for the method of this name, if ours ran on the full dataset."""
    format_ = _full_dataset(entry.any_trial) if entry.trials else None
    if not format_:
        return None
    method = entry.method
    if method == "baseline" and len(_departures(entry, "EICR")) < len(_departures(entry, "CAModule")):
        method = "baseline-eicr-recipe"
    row = f"{format_} {entry.backbone} {entry.mode} {method}"
    sources = [source for source in _file()["sources"] if row in source["rows"]]
    if not sources:
        return None
    scores: dict[str, float | None] = {}
    places = {}
    for source in sources:
        for family, values in source["rows"][row].items():
            listed = isinstance(values, list)
            scores |= {f"{family}@{k}": v for k, v in zip(KS, values, strict=True)} if listed else {family: values}
            places[family] = f"{source['paper']}: {source['place']}"
    for k in KS:
        if (recall := scores.get(f"R@{k}")) and (mean_recall := scores.get(f"mR@{k}")):
            scores[f"MR@{k}"], places["MR"] = (
                (recall + mean_recall) / 2,
                f"the mean of {sources[0]['paper']}'s R and mR",
            )
    second_hand = any(source.get("second_hand") for source in sources)
    return Published(sources[0]["paper"], with_averages(scores), places, second_hand)


def differences(entry: MethodResults, theirs: Published, families: set[str]) -> list[str]:
    """The differences in protocol that bear on a table of these metric families."""
    run = entry.any_trial
    used, nms = run.record["used"], run.result["relation_nms"]
    their_nms = theirs.paper == "EICR" and entry.mode != "sgdet"
    changed, vectors = _departures(entry, theirs.paper), _other_word_vectors(run)
    is_listed = run.result["zero_shot"].startswith("listed")
    found = {
        f"Ours departs from the paper's settings in {', '.join(changed)}.": bool(changed),
        "Ours is validated on images held out from training; the papers' GQA200 loader validates on test images.": (
            _full_dataset(run) == "gqa200"
        ),
        "Ours has a validation split of another size.": "validation_images" in used,
        "Our zR is on the triplets absent from training; the published one is on the field's list, which gives more.": (
            "zR" in families and not is_listed
        ),
        "Our zR is on a list of triplets that is not the field's.": (
            "zR" in families and is_listed and not run.result.get("usual_zero_shot_list", True)
        ),
        f"Ours has {vectors}, where the papers have GloVe 6B at 200 dimensions.": bool(vectors),
        "Ours has no relation NMS. EICR's code applies one, and its paper does not say whether its numbers did.": (
            their_nms and not nms
        ),
        "Ours has relation NMS, which the published protocol lacks.": nms and not their_nms,
        f"Ours has features '{used['features']}', a smaller model than the papers' live one.": used["features"]
        != "live",
        "Ours sees images through a timm backbone, not the papers' detector.": "vision.backbone" in used,
        "EICR's code carries its mT counts from one K to the next; ours does not.": "mT" in families,
        "Ours is the checkpoint that validates best; the reference code tests its last.": run.result["selected_by"]
        != "last",
    }
    return [text for text, holds in found.items() if holds]


def _departures(entry: MethodResults, paper: str) -> list[str]:
    """The settings, in any seed, that are not those of the paper's row of that name."""
    axes = {"data": "", "backbone": entry.backbone, "mode": entry.mode, "seed": 0}
    if is_plugin(entry.backbone):
        return ["backbone"]
    method, later = _methods().get(entry.method, {}), {}
    if entry.swept:
        method, later = _methods().get(entry.method.partition(" ")[0], {}), {entry.swept.setting: entry.swept.value}
    shared = PAPERS_VISION | {"recipe": RECIPE_OF[paper]}
    settings = resolve(shared=shared, method=method, later=later, axes=axes, find=lambda module: find_code(module, []))
    theirs = TrialConfig.parse(nest(settings))
    expected = theirs.training_settings() | theirs.decision_settings() | {"model.pair": theirs.model.pair}
    ours = [read_record(run.files.model / CONFIG)["used"] for run in entry.trials.values()]
    keys = (key for used in ours for key in used if key not in NOT_LISTED and used[key] != expected.get(key))
    return [key for key in dict.fromkeys(keys) if (key, ours[0].get(key)) != ("model.embedding", USUAL_WIDTH)]


def _other_word_vectors(run: TrialResult) -> str | None:
    """What it has, unless that is the papers' file as far as its name and width tell."""
    if not run.record["identity"]["word_vectors"]:
        return "no word vectors"
    name = Path(run.record["config"]["word_vectors"] or OWN_VECTORS).name
    width = read_arrays(run.files.statistics, "word_vectors")[0].shape[1]
    return None if name.lower().startswith("glove.6b") and width == USUAL_WIDTH else f"{name}, at {width} dimensions"


@cache
def _methods() -> dict[str, dict[str, Any]]:
    """The papers' rows by name: the built-in methods, and those of the shipped ablations."""
    files = sorted(Path(__file__).parents[1].glob("experiments/ablations/*.yaml"))
    return {
        name: flatten(each) for path in files for name, each in read_yaml(path).get("methods", {}).items()
    } | METHODS


def _full_dataset(run: TrialResult) -> str | None:
    format_, images = run.record["config"]["data"].partition(":")[0], run.result["images"]
    fewest = _file()["full_datasets"].get(format_)
    whole = fewest and all(images[split] >= count for split, count in fewest.items())
    return format_ if whole and run.split == "test" and not run.result["caveat"] else None


@cache
def _file() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("published.yaml"))
