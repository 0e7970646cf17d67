"""The papers' own numbers, from published.yaml, and how the protocol behind ours differs from theirs."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.document import read_yaml
from orchestrator.report.results import Entry, Run, with_averages
from sgg.config import TrialConfig
from sgg.dotted import nest
from sgg.errors import some
from sgg.metrics.names import KS
from sgg.plugins import is_plugin
from sgg.presets import METHODS, on_recipe

RECIPE_OF = {"CAModule": "reference", "EICR": "eicr"}


class Published(NamedTuple):
    paper: str
    scores: dict[str, float]
    sources: dict[str, str]  # by family of metrics
    second_hand: bool


def published(entry: Entry) -> Published | None:
    """For a method of that name, if ours ran on the full dataset."""
    format_ = _full_dataset(entry.any_run) if entry.runs else None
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


def differences(entry: Entry, theirs: Published, families: set[str]) -> list[str]:
    """Those that bear on a table of these families."""
    run = entry.any_run
    used, nms = run.record["used"], run.result.get("relation_nms", False)
    their_nms = theirs.paper == "EICR" and entry.mode != "sgdet"
    changed = _departures(entry, theirs.paper)
    found = {
        f"Ours departs from the paper's settings in {some(changed, 8)}.": bool(changed),
        "Ours is validated on images held out from training; the papers' GQA200 loader validates on test images.": (
            _full_dataset(run) == "gqa200"
        ),
        "Ours has a validation split of another size.": "validation_images" in used,
        "Our zR is on the triplets absent from training; the published one is on the field's list, which gives more.": (
            "zR" in families and not run.result["zero_shot"].startswith("listed")
        ),
        "Ours has no relation NMS. EICR's code applies one, and its paper does not say whether its numbers did.": (
            their_nms and not nms
        ),
        "Ours has relation NMS, which the published protocol lacks.": nms and not their_nms,
        f"Ours has features '{used['features']}', a smaller model than the papers' live one.": used["features"]
        != "live",
        "Ours sees images through a timm backbone, not the papers' detector.": "vision.backbone" in used,
        "EICR's code carries its mT counts from one K to the next; ours does not.": "mT" in families,
        "Ours is the checkpoint that validates best; the reference code tests its last.": theirs.paper == "CAModule",
    }
    return [text for text, holds in found.items() if holds]


def _departures(entry: Entry, paper: str) -> list[str]:
    """The settings that are not the paper's. An ablation's name says how its method differs, so that is not listed."""
    used = entry.any_run.record["used"]
    given = {name: used[name] for name in ("backbone", "logit_module", "objective", "seed")}
    theirs = on_recipe(given | {"recipe": RECIPE_OF[paper], "mode": "predcls", "data": ""})
    if any(map(is_plugin, map(str, given.values()))):
        return ["its parts"]
    expected = TrialConfig.parse(nest(theirs)).used()
    groups = ("train.", "model.", *(("eicr.", "camodule.") if entry.method in METHODS else ()))
    keys = (key for key in used if key.startswith(groups) and key not in ("train.select_by", "train.precision"))
    return [key for key in keys if used[key] != expected.get(key)]


def _full_dataset(run: Run) -> str | None:
    format_, images = run.record["config"]["data"].partition(":")[0], run.result["images"]
    fewest = _file()["full_datasets"].get(format_)
    whole = fewest and all(images[split] >= count for split, count in fewest.items())
    return format_ if whole and run.split == "test" and not run.result["caveat"] else None


@cache
def _file() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("published.yaml"))
