"""Plain-text tables. They use no markup and cut nothing short, so names stay as they are and output can be pasted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sgg.errors import abridged
from sgg.metrics.names import KS


def table(header: Sequence[str], lines: Iterable[Sequence[str]], numeric_from: int | None = None) -> str:
    grid = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    aligned = [str.rjust if numeric_from is not None and n >= numeric_from else str.ljust for n in range(len(header))]
    return "\n".join(
        "  ".join(align(text, width) for text, width, align in zip(line, widths, aligned, strict=True)).rstrip()
        for line in grid
    )


def percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def ceiling_notes(results: Iterable[Mapping[str, float | None]]) -> list[str]:
    """A note on the highest possible mR, for each split that lacks predicates."""
    ceilings = (scores.get("mR_ceiling") or 100 for scores in results)
    return [
        f"The split lacks some predicates, which count as 0 in mR, so mR is at most {ceiling:.1f}. "
        "mR_present is the mean over the predicates that it has."
        for ceiling in dict.fromkeys(ceilings)
        if ceiling < 100
    ]


def selection_notes(methods: Iterable[tuple[str, str]]) -> list[str]:
    """A note if these (method, selection rule) pairs do not all have the same rule."""
    by_rule: dict[str, dict[str, None]] = {}
    for method, rule in methods:
        by_rule.setdefault(rule, {})[method] = None
    parts = "; ".join(f"by {rule} for {abridged(names, 6)}" for rule, names in by_rule.items())
    return [f"These rows are not on equal terms, since the checkpoint was chosen {parts}."] if len(by_rule) > 1 else []


def summary_text(
    scores: Mapping[str, float | None], predicates: Sequence[str], per_predicate: Mapping[str, Sequence[float | None]]
) -> str:
    """One split's scores: a row for each metric and a column for each K."""
    notes = ceiling_notes([scores])
    if scores["mR_ceiling"] == 100:
        scores = {name: score for name, score in scores.items() if not name.startswith("mR_")}
    families = [name.replace(f"@{KS[0]}", "@{}") for name in scores if f"@{KS[0]}" in name]
    lines = [[family.format("K"), *(percent(scores[family.format(k)]) for k in KS)] for family in families]
    tables = [table(["K", *map(str, KS)], lines, numeric_from=1)]
    if others := [name for name in scores if "@" not in name]:
        tables.append(table(others, [[percent(scores[name]) for name in others]], numeric_from=0))
    if per_predicate:
        rows = [[name, *map(percent, row)] for name, *row in zip(predicates, *per_predicate.values(), strict=True)]
        tables.append(table(["predicate", *(name.replace("mR", "R") for name in per_predicate)], rows, numeric_from=1))
    return "\n\n".join(tables + notes)


def check_text(found: Mapping[str, Any]) -> str:
    lines = [[split, *(f"{count:,}" for count in counts.values())] for split, counts in found["splits"].items()]
    parts = [
        f"{found['classes']} classes, {found['predicates']} predicates",
        table(["split", "images", "objects", "relations"], lines, numeric_from=1),
        found["caveat"],
        "\n  ".join(["Problems:", *found["problems"]]) if found["problems"] else "No problems.",
    ]
    return "\n".join(filter(None, parts))
