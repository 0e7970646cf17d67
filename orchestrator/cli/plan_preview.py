"""What `sgg plan` shows. It writes nothing to the output folder."""

from pathlib import Path
from typing import Any

from orchestrator.planning.config import Cell
from orchestrator.planning.plan import Plan, PlannedTrial
from orchestrator.planning.preflight import preflight
from orchestrator.report.plain_text import table
from orchestrator.scheduling.scheduler import Scheduler
from sgg.config.trial import TrialConfig
from sgg.data.word_vectors import awaits_download
from sgg.errors import InputError, OutOfMemory
from sgg.io.files import disk_cached
from sgg.trial.cache_specs import cache_specs, flips
from sgg.trial.keys import Trial
from sgg.vision.feature_cache import CacheSpec


def preview(plan: Plan, out: Path | None) -> dict[str, Any]:
    """Keys need the data. Status and disk also need `out`."""
    missing = plan.missing()
    trials: list[dict[str, Any]] = [
        {
            **trial.template.cell._asdict(),
            "key": None,
            "status": None,
            "searches": [search.name for search in trial.searches],
            "settings": _known_settings(trial, {}),
        }
        for trial in plan.trials
    ]
    searches = [
        {"name": search.name, **search.spec.design, "run_on": search.template.cell._asdict()}
        for search in plan.searches
    ]
    disk, features, notices = None, None, plan.notices()
    downloads = sorted(map(str, filter(awaits_download, {template.config.word_vectors for template in plan.templates})))
    notices += [f"A run will first download the word vectors {name}." for name in downloads]
    if not (missing or downloads):
        for trial, planned in zip(trials, plan.trials, strict=True):
            trial["key"] = None if planned.searches else Trial.of(planned.template.config).key
            trial["settings"] |= _flip(planned.template.config)
    scheduler = Scheduler(plan, out) if out and not (missing or downloads) else None
    if out and not missing and not (scheduler and scheduler.finished):
        notices += preflight(plan, download=False)
    if scheduler:
        for trial, planned, row in zip(trials, plan.trials, scheduler.rows.values(), strict=True):
            trial |= {"key": row.key, "status": row.status(scheduler.out)}
            trial["settings"] = _known_settings(planned, row.searched) | _flip(planned.template.config)
        weights, features = _disk_needed(scheduler)
        disk = weights + features
    return {
        "name": plan.name,
        "trials": trials,
        "searches": searches,
        "missing": missing,
        "notices": notices,
        "disk_bytes": disk,
        "feature_bytes": features,
    }


def preview_text(shown: dict[str, Any]) -> str:
    lines = [
        [*(str(trial[axis]) for axis in Cell._fields), ", ".join(trial["searches"]) or "-", trial["status"] or ""]
        for trial in shown["trials"]
    ]
    points = sum(search["trials"] for search in shown["searches"])
    text = [f"{shown['name']}: {len(lines)} trials" + (f", and {points} search points" if points else "")]
    text.append(table([*Cell._fields, "search", "" if shown["disk_bytes"] is None else "status"], lines))
    for search in shown["searches"]:
        cell = Cell(**search["run_on"])
        text.append(f"search {search['name']} on {cell}: {search['trials']} points over {', '.join(search['space'])}")
    if shown["disk_bytes"]:
        weights, features = (shown["disk_bytes"] - shown["feature_bytes"]) / 1e6, shown["feature_bytes"] / 1e6
        text.append(
            f"Disk still needed: about {weights:,.0f} MB of weights, and at most {features:,.0f} MB of features."
        )
    if shown["missing"]:
        text.append("\n  ".join(["These files are missing:", *shown["missing"]]))
    return "\n".join(text + shown["notices"])


def _known_settings(trial: PlannedTrial, searched: dict[str, Any]) -> dict[str, Any]:
    """A trial's settings, with None for what a search has yet to decide."""
    config = trial.template.with_values(searched) if searched else trial.template.config
    undecided = {key: None for search in trial.searches for key in search.spec.space if not searched}
    return config.training_settings() | config.decision_settings() | undecided


def _flip(config: TrialConfig) -> dict[str, bool]:
    """The value of vision.flip, whose default follows the data."""
    return {"vision.flip": flips(config)} if config.features != "none" and config.vision.flip is None else {}


def _disk_needed(scheduler: Scheduler) -> tuple[int, int]:
    """Bytes of weights, and of cached views."""
    configs = [
        t.template.config
        for t in scheduler.plan.trials
        if scheduler.rows[t.template.cell].status(scheduler.out) != "done"
    ]
    for search in scheduler.searches.values():
        config, left = (
            search.planned.template.config,
            search.spec.trials - sum(each.settled for each in search.points),
        )
        configs += [config] * (min(left, 1) if search.spec.space.keys() <= config.decision_settings().keys() else left)
    sizes: dict[tuple[object, ...], int] = {}
    total = 0
    for config in configs:
        shape = (
            config.source,
            config.backbone,
            config.mode,
            config.features,
            config.vision,
            config.model,
            config.head,
            config.logit_module,
        )
        total += sizes.get(shape) or sizes.setdefault(shape, _weight_bytes(config))
    sets = {spec.key: spec for spec in dict.fromkeys(spec for config in configs for spec in cache_specs(config))}
    return total, sum(_view_bytes(spec, scheduler.out) for spec in sets.values())


def _view_bytes(spec: CacheSpec, out: Path) -> int:
    def width() -> str:
        from sgg.vision.extract import load_extractor

        return str(load_extractor(spec.vision, len(spec.dataset.classes), weights=False).width)

    images = sum(shard.stop - shard.start for shard in spec.shards if not shard.file(out).exists())
    return images and round(images * spec.bytes_per_image(int(disk_cached("sizes", spec.key, width))))


def _weight_bytes(config: TrialConfig) -> int:
    """The size of a trial's weights. That needs torch and a model, so the answer is cached."""

    def size() -> str:
        from sgg.runtime.memory import memory_for
        from sgg.trial.build import initial_model
        from sgg.trial.data import TrialData

        try:
            with memory_for("building the model", "model.hidden or model.pair"):
                model = initial_model(config, TrialData.load(config))
        except OutOfMemory as error:
            raise InputError(str(error)) from error
        return str(sum(each.nbytes for each in model.state_dict().values()))

    shaping = {
        key: value
        for key, value in config.training_settings().items()
        if not key.startswith(("train.", f"{config.objective}.", "seed"))
    }
    return int(disk_cached("sizes", [shaping, Trial.of(config).inputs], size))
