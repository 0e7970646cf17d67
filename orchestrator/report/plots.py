"""The report's plots, as SVG."""

import io
import warnings
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.report.results import MethodResults, Results, grouped, read_arrays
from orchestrator.report.searches import cross_validated_score, importance
from orchestrator.report.tables import NAMES
from orchestrator.scheduling.manifest import SearchRow
from sgg.data.statistics import Counts

STYLE = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "sgg",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288")
MARKERS = "osD^v"
MOST_NAMED_PREDICATES, MOST_PLOTS = 120, 30  # the second for each section


class Plot(NamedTuple):
    name: str  # safe in a file name
    caption: str
    svg: str


def plots(results: Results) -> dict[str, list[Plot]]:
    """All of the report's plots, by section."""
    done = [entry for entry in results.entries if entry.trials]
    sweeps = {}
    for place, members in grouped(done, "dataset", "mode").items():
        for name in dict.fromkeys(entry.swept.sweep for entry in members if entry.swept):
            sweeps[*place, name] = [entry for entry in members if entry.swept and entry.swept.sweep == name]
    sections: dict[str, tuple[str, Any, list[Any]]] = {
        "The R-mR frontier": ("frontier", _frontier, list(grouped(done, "dataset", "mode").values())),
        "Recall from head to tail": ("predicates", _head_to_tail, list(grouped(done, "dataset", "mode").values())),
        "Sweeps": ("sweep", _sweep, list(sweeps.values())),
        "Searches": ("search", lambda search: _search(search, results.out), results.manifest.searches),
        "The training data": ("training", _distributions, [each[0] for each in grouped(done, "dataset").values()]),
    }
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the font
        return {
            title: [_plot(f"{name}{number}", *draw(subject)) for number, subject in enumerate(subjects[:MOST_PLOTS], 1)]
            for title, (name, draw, subjects) in sections.items()
            if subjects
        }


def _plot(name: str, figure: Figure, caption: str) -> Plot:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Plot(name, caption, stream.getvalue())


def _figure(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def _place(entry: MethodResults) -> str:
    return f"{entry.dataset}, {NAMES[entry.mode]}, {'test' if entry.any_trial.split == 'test' else 'validation'} split"


def _series(entry: MethodResults) -> str:
    """The methods that are drawn as one series. Those of a sweep belong together."""
    return entry.method.rpartition("=")[0] if entry.swept else entry.method


def _legend(figure: Figure, lines: dict[str, dict[str, Any]]) -> None:
    shown = list(lines)[: 2 * len(COLOURS)]
    figure.legend([Line2D([], [], **lines[name]) for name in shown], shown, loc="outside right upper")


def _frontier(entries: list[MethodResults]) -> tuple[Figure, str]:
    figure, [axes] = _figure(7.5, 4.2)
    colours = dict(zip(dict.fromkeys(map(_series, entries)), cycle(COLOURS)))
    markers = dict(zip(dict.fromkeys(entry.backbone for entry in entries), cycle(MARKERS)))
    lines: dict[tuple[str, str], list[MethodResults]] = {}
    for entry in entries:
        lines.setdefault((_series(entry), entry.backbone), []).append(entry)
    for (series, backbone), members in lines.items():
        x, y = ([entry.mean(metric) for entry in members] for metric in ("R@100", "mR@100"))
        style: dict[str, Any] = {"color": colours[series], "marker": markers[backbone], "linewidth": 0.8}
        if members[0].swept:
            axes.plot(x, y, markersize=3, alpha=0.6, **style)
        else:
            axes.errorbar(
                x, y, members[0].deviation("mR@100"), members[0].deviation("R@100"), markersize=6, zorder=3, **style
            )
    axes.margins(0.12)
    across, up = (np.linspace(max(low, 0.01), high, 60) for low, high in (axes.get_xlim(), axes.get_ylim()))
    harmonic = 2 * np.outer(up, across) / np.add.outer(up, across)
    axes.clabel(
        axes.contour(across, up, harmonic, 6, colors="#bbbbbb", linewidths=0.6, zorder=0), fmt="F %g", fontsize=7
    )
    axes.set(xlabel="R@100", ylabel="mR@100", title=_place(entries[0]))
    shapes = {
        NAMES.get(name, name): {"marker": m, "color": "k", "mfc": "none", "ls": ""} for name, m in markers.items()
    }
    _legend(figure, shapes | {name: {"color": colour, "lw": 4} for name, colour in colours.items()})
    return figure, "Up and to the right is better. Bars are one standard deviation over seeds, and lines are sweeps."


def _head_to_tail(entries: list[MethodResults]) -> tuple[Figure, str]:
    first = entries[0].any_trial
    names, tested = first.result["predicates"], first.ranks()[0].triplet[:, 2]
    counts = np.bincount(tested, minlength=len(names) + 1)[1:]
    order = np.argsort(-_counts(entries[0]).predicates[1:], stable=True)
    order = order[counts[order] > 0]
    figure, [axes] = _figure(min(max(6.5, 2 + len(order) / 9), 14), 4.2)
    methods = list(grouped([entry for entry in entries if not entry.swept] or entries, "method").items())
    lines: dict[str, dict[str, Any]] = {}
    for ((method,), members), colour in zip(methods, COLOURS, strict=False):
        each = [run.result["per_predicate"][run.split]["mR@100"] for entry in members for run in entry.trials.values()]
        lines[method] = {"color": colour, "marker": "o", "markersize": 3, "linewidth": 0.5}
        axes.plot(np.array(each, float).mean(axis=0)[order], **lines[method])
    if len(order) <= MOST_NAMED_PREDICATES:
        axes.set_xticks(range(len(order)), [f"{names[p]:.24} ({counts[p]:,})" for p in order], rotation=90, fontsize=7)
    axes.set(ylabel="R@100 of the predicate", title=_place(entries[0]), xlim=(-1, len(order)))
    _legend(figure, lines)
    caption = "Frequent predicates first, with their examples in this split. Means over backbones and seeds."
    return figure, caption + (f" Only the first {len(lines)} methods are drawn." if len(lines) < len(methods) else "")


def _sweep(entries: list[MethodResults]) -> tuple[Figure, str]:
    metrics = [name for name in ("R@100", "mR@100", "F@100", "zR@100", "zpR") if any(e.values(name) for e in entries)]
    figure, panels = _figure(2.1 * len(metrics) + 1.2, 2.6, len(metrics))
    [setting], lines = {entry.swept.setting for entry in entries if entry.swept}, {}
    for ((backbone,), members), colour in zip(grouped(entries, "backbone").items(), cycle(COLOURS[1:])):
        style: dict[str, Any] = {"color": colour, "marker": "o", "markersize": 3}
        lines[NAMES.get(backbone, backbone)] = style
        values = [entry.swept.value for entry in members if entry.swept]
        x = values if all(type(value) in (int, float) for value in values) else list(map(str, values))
        for axes, metric in zip(panels, metrics, strict=True):
            spread = [entry.deviation(metric) or 0 for entry in members]
            axes.errorbar(x, [entry.mean(metric) for entry in members], spread, elinewidth=0.6, **style)
            axes.set(title=metric, xlabel=setting)
    _legend(figure, lines)
    return figure, f"{_series(entries[0])}: {_place(entries[0])}. Bars are one standard deviation over seeds."


def _search(search: SearchRow, out: Path) -> tuple[Figure, str]:
    record = search.record(out)
    figure, [history, shares] = _figure(8, 2.8, 2)
    scores = np.array([point["score"] for point in record["points"]], float)
    history.plot(scores, "o", color=COLOURS[1], markersize=4)
    history.step(range(len(scores)), np.fmax.accumulate(scores), where="post", color=COLOURS[2])
    history.set(xlabel="point", ylabel=f"validation {record['metric']}", title="History, and the best so far")
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    weights = importance(record)
    shares.barh(list(weights)[::-1], list(weights.values())[::-1], 0.6, color=COLOURS[1])
    shares.set(
        title="Importance (PED-ANOVA)" if weights else "Too few different scores to tell importance", xlim=(0, 1)
    )
    caption = f"{search}.".replace("search", "Search", 1)
    if record["best"] is not None:
        best = record["points"][record["best"]]
        values = ", ".join(f"{key} = {value}" for key, value in best["values"].items())
        caption += f" The best point has {values}, and scores {best['score']:.1f}."
    if (honest := cross_validated_score(record, out)) is not None:
        caption += f" Cross-validated, choosing the best point earns {honest:.1f}."
    return figure, caption


def _counts(entry: MethodResults) -> Counts:
    return Counts(*read_arrays(entry.any_trial.files.statistics, "objects", "predicates", "triplets"))


def _distributions(entry: MethodResults) -> tuple[Figure, str]:
    counts = _counts(entry)
    columns = {"object classes": counts.objects, "predicates": counts.predicates[1:]}
    columns |= {"class pairs": counts.pairs.ravel(), "triplets": counts.triplets[:, 3]}
    figure, panels = _figure(10, 2.6, len(columns))
    for axes, (title, each) in zip(panels, columns.items(), strict=True):
        falling = np.sort(each[each > 0])[::-1]
        axes.plot(np.arange(1, len(falling) + 1), falling, color=COLOURS[1])
        axes.set(title=f"{len(falling):,} {title}", xlabel="rank", yscale="log", ylim=(0.8, None))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter("")
    panels[0].set_ylabel("training examples")
    return figure, f"{entry.dataset}: how often each occurs in training."
