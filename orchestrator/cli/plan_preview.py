"""What `sgg plan` shows. It writes nothing to the output folder."""

from pathlib import Path
from typing import Any

from orchestrator.planning.config import Cell
from orchestrator.planning.plan import Plan, PlannedTrial
from orchestrator.planning.preflight import preflight
from orchestrator.report.plain_text import table
from orchestrator.scheduling.scheduler import Agenda
from sgg.config.trial import TrialConfig
from sgg.data.word_vectors import awaits_download
from sgg.errors import InputError, OutOfMemory
from sgg.io.files import recall
from sgg.trial.cache_specs import flips, view_sets
from sgg.trial.keys import Trial
from sgg.vision.feature_cache import ViewSet


def preview(plan: Plan, out: Path | None) -> dict[str, Any]:
    """Keys need the data. Status and disk also need `out`."""
    missing = plan.missing()
    trials: list[dict[str, Any]] = [
        {
            **trial.draft.cell._asdict(),
            "key": None,
            "status": None,
            "searches": [search.name for search in trial.searches],
            "settings": _known_settings(trial, {}),
        }
        for trial in plan.trials
    ]
    searches = [
        {"name": search.name, **search.spec.design, "run_on": search.draft.cell._asdict()} for search in plan.searches
    ]
    disk, features, notices = None, None, plan.notices()
    downloads = sorted(map(str, filter(awaits_download, {draft.config.word_vectors for draft in plan.drafts})))
    notices += [f"A run will first download the word vectors {name}." for name in downloads]
    if not (missing or downloads):
        for trial, planned in zip(trials, plan.trials, strict=True):
            trial["key"] = None if planned.searches else Trial.of(planned.draft.config).key
            trial["settings"] |= _flip(planned.draft.config)
    agenda = Agenda(plan, out) if out and not (missing or downloads) else None
    if out and not missing and not (agenda and agenda.finished):
        notices += preflight(plan, download=False)
    if agenda:
        for trial, planned, row in zip(trials, plan.trials, agenda.rows.values(), strict=True):
            trial |= {"key": row.key, "status": row.status(agenda.out)}
            trial["settings"] = _known_settings(planned, row.searched) | _flip(planned.draft.config)
        weights, features = _disk_needed(agenda)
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
    """With None for what a search has yet to decide."""
    config = trial.draft.with_values(searched) if searched else trial.draft.config
    undecided = {key: None for search in trial.searches for key in search.spec.space if not searched}
    return config.used() | config.deciding() | undecided


def _flip(config: TrialConfig) -> dict[str, bool]:
    """Its default follows the data."""
    return {"vision.flip": flips(config)} if config.features != "none" and config.vision.flip is None else {}


def _disk_needed(agenda: Agenda) -> tuple[int, int]:
    """Bytes of weights, and of cached views."""
    configs = [t.draft.config for t in agenda.plan.trials if agenda.rows[t.draft.cell].status(agenda.out) != "done"]
    for search in agenda.searches.values():
        config, left = search.planned.draft.config, search.spec.trials - sum(each.settled for each in search.points)
        configs += [config] * (min(left, 1) if search.spec.space.keys() <= config.deciding().keys() else left)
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
            config.logit_module,
        )
        total += sizes.get(shape) or sizes.setdefault(shape, _weight_bytes(config))
    sets = {views.key: views for views in dict.fromkeys(views for config in configs for views in view_sets(config))}
    return total, sum(_view_bytes(views, agenda.out) for views in sets.values())


def _view_bytes(views: ViewSet, out: Path) -> int:
    def width() -> str:
        from sgg.vision.extract import load_extractor

        return str(load_extractor(views.vision, len(views.dataset.classes), weights=False).width)

    images = sum(shard.stop - shard.start for shard in views.shards if not shard.file(out).exists())
    return images and round(images * views.bytes_per_image(int(recall("sizes", views.key, width))))


def _weight_bytes(config: TrialConfig) -> int:
    """It takes torch and a model, so the answer is kept."""

    def size() -> str:
        from sgg.runtime.memory import memory_for
        from sgg.trial.build import build_model
        from sgg.trial.data import Inputs

        inputs = Inputs.load(config)
        try:
            with memory_for("building the model", "model.hidden or model.pair"):
                model = build_model(config, inputs.counts, inputs.word_vectors)
        except OutOfMemory as error:
            raise InputError(str(error)) from error
        return str(sum(each.nbytes for each in model.state_dict().values()))

    shaping = {key: value for key, value in config.used().items() if not key.startswith(("train.", "eicr.", "seed"))}
    return int(recall("sizes", [shaping, Trial.of(config).inputs], size))
