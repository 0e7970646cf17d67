"""An experiment's trials and searches, as rows and as plain text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from orchestrator.report.plain_text import ceiling_notes, percent, selection_notes, table
from orchestrator.scheduling.manifest import Manifest, Row, SearchRow
from sgg.io.files import read_record
from sgg.trial.outputs import TrialFiles

Split = Literal["val", "test"]
COLUMNS = ("R@50", "R@100", "mR@50", "mR@100", "zR@50", "zR@100", "F@100")
OCCASIONAL_COLUMNS = (
    "listed_zR@100",
    "zpR",
    "object_accuracy",
    "detected_pairs",
    "oi_R@50",
    "wmAP_rel",
    "wmAP_phr",
    "score_wtd",
)
BULKY = ("predicates", "per_predicate")


def rows(manifest: Manifest, out: Path) -> list[dict[str, Any]]:
    """One for each matrix trial, and for any plain rule that stands beside a decision rule."""
    return [{"experiment": manifest.name, **_describe(row, out)} for row in manifest.shown_rows()]


def reported_split(results: Iterable[Mapping[str, object]]) -> Split:
    """The test split, unless trials have finished and none has scored it."""
    split: Split = "test"
    for result in results:  # each may cost a file read, so the first with test scores settles it
        if result.get("test"):
            return "test"
        split = "val"
    return split


def results_text(manifest: Manifest, out: Path) -> str:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    described = rows(manifest, out)
    split = reported_split(row for row in described if row["val"])
    for row in described:
        groups.setdefault((row["dataset"], row["mode"]), []).append(row)
    sections = [_scores_table(manifest.name, *group, split, members) for group, members in groups.items()]
    return "\n\n".join(filter(None, [*sections, _searches_text(manifest, out), errors_text(described)]))


def status_text(manifest: Manifest, out: Path) -> str:
    described = rows(manifest, out)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row["status"] for row in described).items())
    lines = [[*map(str, row.cell), _standing(row, out)] for row in manifest.shown_rows()]
    trials = f"{manifest.name}: {counts}\n" + table(["dataset", "backbone", "mode", "method", "seed", "status"], lines)
    return "\n\n".join(filter(None, [trials, _searches_text(manifest, out), errors_text(described)]))


def latest(files: TrialFiles) -> str:
    """How far a training run is."""
    entries = files.log.read()
    if not entries:
        return "starting"
    steps = read_record(files.config)["used"]["train.steps"]
    text = f"step {entries[-1]['step']:,}/{steps:,}, loss {entries[-1]['metrics']['train/loss']:.3f}"
    validated = [entry["metrics"] for entry in entries if "val/R@100" in entry["metrics"]]
    return text + "".join(f", val R/mR@100 {last['val/R@100']:.1f}/{last['val/mR@100']:.1f}" for last in validated[-1:])


def _describe(row: Row, out: Path) -> dict[str, Any]:
    files, status = row.files(out), row.status(out)
    result: Mapping[str, Any] = files.read_result() if files and status == "done" else {}
    return {
        **row.cell._asdict(),
        "key": row.key,
        "status": status,
        "error": files.error() if files else row.error,
        "searched": row.searched,
        "model": str(files.model) if files and result else None,
        "test": None,
        "val": None,
        **{name: value for name, value in result.items() if name not in BULKY},
    }


def _standing(row: Row, out: Path) -> str:
    files, status = row.files(out), row.status(out)
    if files is None:
        return "waiting for a search" if status == "pending" else status
    return f"{status}: {latest(files)}" if status in ("running", "interrupted") else status


def _scores_table(name: str, dataset: str, mode: str, split: str, members: list[dict[str, Any]]) -> str:
    done = [row for row in members if row[split]]
    columns = [*COLUMNS, *(column for column in OCCASIONAL_COLUMNS if any(column in row[split] for row in done))]
    if ceilings := ceiling_notes(row[split] for row in done):
        columns.insert(len(COLUMNS), "mR_present@100")
    lines = []
    for row in members:
        scores = [percent((row[split] or {}).get(column)) for column in columns]
        remark = "" if row[split] else "validation only" if row["status"] == "done" else row["status"]
        lines.append([row["backbone"], row["method"], str(row["seed"]), *scores, remark])
    notes = [f"{row['images'][split]:,} images" for row in done[:1]]
    notes += dict.fromkeys(
        " from ".join(filter(None, [f"features: {row['features']}", row["extractor"]])) for row in done
    )
    notes += dict.fromkeys(f"zero-shot triplets: {row['zero_shot']}" for row in done)
    if suppressing := dict.fromkeys(row["method"] for row in done if row["relation_nms"]):
        notes.append(f"with relation NMS: {', '.join(suppressing)}")
    title = f"{name}: {dataset}, {mode}, {'test' if split == 'test' else 'validation'} split, in percent"
    body = table(["backbone", "method", "seed", *columns, ""], lines, numeric_from=2)
    caveats = dict.fromkeys(row["caveat"] for row in done)
    return "\n".join(
        filter(
            None,
            [
                title,
                body,
                "; ".join(notes),
                *ceilings,
                *selection_notes((row["method"], row["selected_by"]) for row in done),
                *caveats,
            ],
        )
    )


def _searches_text(manifest: Manifest, out: Path) -> str:
    return "\n".join(_search_line(search, out) for search in manifest.searches)


def _search_line(search: SearchRow, out: Path) -> str:
    record = search.record(out)
    points = record["points"]
    text = f"{search}: {sum(point['score'] is not None for point in points)} of {record['trials']} points scored"
    if pruned := sum(bool(point["pruned"]) for point in points):
        text += f", {pruned} pruned"
    if errors := [point["error"] for point in points if point["error"]]:
        text += f", {len(errors)} failed ({errors[0]})"
    if record["best"] is None:
        return text
    best = points[record["best"]]
    values = ", ".join(f"{key}={value}" for key, value in best["values"].items())
    return f"{text}\n  best on validation: {record['metric']} {best['score']:.1f} with {values}"


def errors_text(described: list[dict[str, Any]]) -> str:
    return "\n".join(
        "{dataset} {backbone} {mode} {method} seed {seed} failed: {error}".format_map(row)
        for row in described
        if row["error"]
    )
