"""The papers' table layouts, filled with an experiment's results. `formats` turns them into text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.report.gains import GAIN_KS, Comparison
from orchestrator.report.plain_text import ceiling_notes, selection_notes
from orchestrator.report.published import differences, published
from orchestrator.report.results import AVERAGES, MethodResults, Results, grouped
from sgg.io.files import read_record
from sgg.metrics.bootstrap import FAMILIES, Gain
from sgg.metrics.names import KS

NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
NAMES |= {"motifs": "Motifs", "vctree": "VCTree", "transformer": "Transformer"}


class Score(NamedTuple):
    mean: float
    deviation: float | None = None
    remark: str = ""


Value = Score | Gain | str  # a text says why there is no number


@dataclass
class Table:
    name: str  # safe in a file name
    title: str
    labels: list[str]  # the headings of the columns of text, which come first
    columns: list[tuple[str, str]]  # a group, and a heading within it
    rows: list[tuple[list[str], list[Value]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Layout(NamedTuple):
    title: str
    metrics: Sequence[str]


def _by_k(family: str) -> list[str]:
    return [*(f"{family}@{k}" for k in KS), *(f"{family} {average}" for average in AVERAGES)]


# `summary` has the layout of EICR's main table, and mR, R, MR-mean and zR have those of CAModule's.
LAYOUTS = {
    "summary": Layout("R, mR and their harmonic mean F", [f"{name}@{k}" for name in ("R", "mR", "F") for k in KS[1:]]),
    "mR": Layout("mean recall", _by_k("mR")),
    "mR-present": Layout("mean recall over the predicates that the split has", _by_k("mR_present")),
    "R": Layout("recall", _by_k("R")),
    "MR-mean": Layout("the mean of R and mR", [f"{name} {mean}" for name in ("mR", "R", "MR") for mean in AVERAGES]),
    "zR": Layout("zero-shot recall", _by_k("zR")),
    "listed-zR": Layout("zero-shot recall on the field's list", _by_k("listed_zR")),
    "mT": Layout("mean recall over each predicate's triplets", [f"mT@{k}" for k in KS[1:]]),
    "open-images": Layout("the Open Images protocol", ["oi_R@50", "wmAP_rel", "wmAP_phr", "score_wtd"]),
    "detection": Layout("true relations whose two boxes were detected, which is R's ceiling", ["detected_pairs"]),
    "pairs": Layout("unseen class pairs that CAModule's rules infer", ["zpR", "inferred_pairs"]),
    "time": Layout("milliseconds for each image, as the machine was loaded", ["train ms", "test ms"]),
}


def score_tables(results: Results) -> Iterator[Table]:
    for number, ((dataset,), entries) in enumerate(grouped(results.entries, "dataset").items(), 1):
        for name, layout in LAYOUTS.items():
            if name == "mR-present" and all(value == 100 for entry in entries for value in entry.values("mR_ceiling")):
                continue
            if name == "summary" or any(entry.values(metric) for entry in entries for metric in layout.metrics):
                title = f"{dataset}, {results.split_name} split: {layout.title}"
                yield _score_table(f"dataset{number}-{name}", title, layout.metrics, entries)


def gain_tables(results: Results, compared: list[Comparison], ks: Sequence[int] = GAIN_KS[::-1]) -> Iterator[Table]:
    for number, (dataset,) in enumerate(grouped(results.entries, "dataset"), 1):
        ours = [each for each in compared if each.entry.dataset == dataset]
        for k in ks if ours else ():
            title = f"{dataset}, {results.split_name} split: gains at K = {k}, with 95% intervals"
            columns = [("", f"{family}@{k}") for family in FAMILIES]
            table = Table(
                f"dataset{number}-gains{k}", title, ["Mode", "Backbone", "Method", "Against", "Seeds"], columns
            )
            for entry, base, seeds, gains in sorted(ours, key=lambda each: list(NAMES).index(each.entry.mode)):
                labels = [NAMES[entry.mode], NAMES.get(entry.backbone, entry.backbone), entry.method]
                labels += (
                    [base.method, "single seed" if len(seeds) == 1 else str(len(seeds))] if base else ["none", "0"]
                )
                table.rows.append((labels, [gains.get(metric, "-") for _, metric in columns]))
            table.notes.append(
                "Intervals cover the luck of images and seeds. A gain whose interval holds 0 may be noise."
            )
            if any(len(each.seeds) == 1 for each in ours):
                table.notes.append(
                    "A single-seed interval covers the choice of images alone, not the luck of training."
                )
            if not all(each.base for each in ours):
                table.notes.append(
                    "Against none: no finished one has the same recipe, model, frequency bias, selection and seed."
                )
            involved = list(dict.fromkeys(entry for each in ours for entry in (each.base, each.entry) if entry))
            table.notes += _caveats(involved)
            yield table


def _score_table(name: str, title: str, metrics: Sequence[str], entries: list[MethodResults]) -> Table:
    modes = [mode for (mode,) in grouped(entries, "mode")]
    table = Table(name, title, ["Backbone", "Method"], [(NAMES[mode], metric) for mode in modes for metric in metrics])
    families = {metric.partition("@")[0].split(" AVG")[0] for metric in metrics}
    sources: dict[str, None] = {}
    footnotes: dict[str, str] = {}  # marks, by text
    for (backbone, method), members in grouped(entries, "backbone", "method").items():
        by_mode, label = {entry.mode: entry for entry in members}, NAMES.get(backbone, backbone)
        table.rows.append(([label, method], [_value(by_mode.get(mode), each) for mode in modes for each in metrics]))
        papers = {e.mode: found for e in members if (found := published(e)) and found.scores.keys() & set(metrics)}
        if not papers:
            continue
        marks = set()
        for mode, theirs in papers.items():
            sources |= dict.fromkeys(place for family, place in theirs.sources.items() if family in families)
            texts = ["Second-hand: not read in the paper itself."] if theirs.second_hand else []
            for text in texts + differences(by_mode[mode], theirs, families):
                marks.add(footnotes.setdefault(text, chr(ord("a") + len(footnotes))))
        numbers = [papers[mode].scores.get(each) if mode in papers else None for mode in modes for each in metrics]
        heading = f"{method}, published" + (f" ({', '.join(sorted(marks))})" if marks else "")
        table.rows.append(([label, heading], ["-" if number is None else Score(number) for number in numbers]))
    table.notes += _basis(entries, families) + _caveats(entries)
    table.notes += [f"Published: {'; '.join(sources)}."] if sources else []
    table.notes += [f"({mark}) {text}" for text, mark in footnotes.items()]
    return table


def _value(entry: MethodResults | None, metric: str) -> Value:
    if entry is None:
        return "-"
    if not entry.trials:
        return "failed" if "failed" in entry.lacking else "missing"
    if not (done := len(entry.values(metric))):
        return "-"
    planned, failed = len(entry.trials) + len(entry.lacking), entry.lacking.count("failed")
    remark = f"{done} of {planned} seeds" + (f", {failed} failed" if failed else "") if done < planned else ""
    return Score(entry.mean(metric), entry.deviation(metric), remark)


def _basis(entries: list[MethodResults], families: set[str]) -> list[str]:
    results = [run.result for entry in entries for run in entry.trials.values()]
    seeds = sorted({len(entry.trials) + len(entry.lacking) for entry in entries})
    spread = f"Mean and standard deviation over {' or '.join(map(str, seeds))} seeds."
    notes = ["One seed." if seeds == [1] else spread]
    notes += [f"Features: {' from '.join(filter(None, [each['features'], each['extractor']]))}." for each in results]
    notes += [f"Zero-shot triplets: {each['zero_shot']}." for each in results if "zR" in families]
    if "train ms" in families:
        starts = (
            read_record(run.files.environment)["starts"][-1] for entry in entries for run in entry.trials.values()
        )
        notes += [
            "Device: {device}; threads: {threads}; workers together: {workers}.".format_map(each) for each in starts
        ]
        notes.append("A trial is timed once, when it runs. To time other resources or batches, give another --out.")
    if ceilings := sorted({f"{value:.1f}" for entry in entries for value in entry.values("detected_pairs")}, key=float):
        span = " to ".join(dict.fromkeys([ceilings[0], ceilings[-1]]))
        notes.append(f"In SGDet, both boxes were detected for {span}% of the true relations, which is R's ceiling.")
    if "zpR" in families:
        notes.append("zpR is their share of those that the split has; inferred_pairs, of all that training lacks.")
    return [" ".join(dict.fromkeys(notes))]


def _caveats(entries: list[MethodResults]) -> list[str]:
    done = [entry for entry in entries if entry.trials]
    notes = list(dict.fromkeys(filter(None, (entry.any_trial.result["caveat"] for entry in done))))
    suppressing = dict.fromkeys(entry.method for entry in done if entry.any_trial.result["relation_nms"])
    notes += selection_notes((entry.method, entry.any_trial.result["selected_by"]) for entry in done)
    notes += ceiling_notes(entry.any_trial.scores for entry in done)
    return notes + ([f"With relation NMS: {', '.join(suppressing)}."] if suppressing else [])
