"""What `sgg plan` shows. It writes nothing to the output folder."""

from pathlib import Path
from typing import Any

from orchestrator.agenda import Agenda
from orchestrator.plan import Plan
from orchestrator.spec import Cell
from orchestrator.text import table
from sgg.config import TrialConfig
from sgg.files import digest


def preview(plan: Plan, out: Path | None) -> dict[str, Any]:
    """Keys need the data. Status and disk also need `out`."""
    missing = plan.missing()
    trials: list[dict[str, Any]] = [
        {
            **trial.draft.cell._asdict(),
            "key": None,
            "status": None,
            "searches": [search.name for search in trial.searches],
            "settings": trial.draft.config.used(),
        }
        for trial in plan.trials
    ]
    searches = [
        {"name": search.name, **search.draft.cell._asdict(), "random_starts": search.spec.starts}
        | search.spec.model_dump(include={"trials", "metric", "space"})
        for search in plan.searches
    ]
    disk = None
    if not missing:
        agenda = Agenda(plan, out or Path("runs", plan.name))
        for trial, row in zip(trials, agenda.rows.values(), strict=True):
            trial["settings"] |= row.searched
            trial |= {"key": row.key, "status": row.status(agenda.out) if out else None}
        disk = _disk_needed(agenda) if out else None
    return {"name": plan.name, "trials": trials, "searches": searches, "missing": missing, "disk_bytes": disk}


def preview_text(shown: dict[str, Any]) -> str:
    lines = [
        [*(str(trial[axis]) for axis in Cell._fields), ", ".join(trial["searches"]) or "-", trial["status"] or ""]
        for trial in shown["trials"]
    ]
    points = sum(search["trials"] for search in shown["searches"])
    text = [f"{shown['name']}: {len(lines)} trials" + (f", and {points} search points" if points else "")]
    text.append(table([*Cell._fields, "search", "" if shown["disk_bytes"] is None else "status"], lines))
    for search in shown["searches"]:
        cell = Cell(*(search[axis] for axis in Cell._fields))
        text.append(f"search {search['name']} on {cell}: {search['trials']} points over {', '.join(search['space'])}")
    if shown["disk_bytes"]:
        text.append(f"Disk: about {shown['disk_bytes'] / 1e6:,.0f} MB more, for the weights that trials keep.")
    if shown["missing"]:
        text.append("\n  ".join(["These files are missing:", *shown["missing"]]))
    return "\n".join(text)


def _disk_needed(agenda: Agenda) -> int:
    configs = [t.draft.config for t in agenda.plan.trials if agenda.rows[t.draft.cell].status(agenda.out) != "done"]
    for search in agenda.searches:
        configs += [search.planned.draft.config] * (search.spec.trials - sum(each.settled for each in search.points))
    sizes: dict[str, int] = {}
    total = 0
    for config in configs:
        shape = digest([config.data, {k: v for k, v in config.used().items() if k != "seed"}])
        total += sizes.get(shape) or sizes.setdefault(shape, _weight_bytes(config))
    return total


def _weight_bytes(config: TrialConfig) -> int:
    from sgg.training.build import build_model
    from sgg.training.inputs import Inputs

    inputs = Inputs.load(config)
    return sum(each.nbytes for each in build_model(config, inputs.counts, inputs.word_vectors).state_dict().values())
