"""Plain-text tables. They use no markup and cut nothing short, so names stay as they are and output can be pasted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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


def summary_text(
    scores: Mapping[str, float | None], predicates: Sequence[str], per_predicate: Mapping[str, Sequence[float]]
) -> str:
    """One split's scores: a row for each metric and a column for each K."""
    families = [name.replace(f"@{KS[0]}", "@{}") for name in scores if f"@{KS[0]}" in name]
    lines = [[family.format("K"), *(percent(scores[family.format(k)]) for k in KS)] for family in families]
    tables = [table(["K", *map(str, KS)], lines, numeric_from=1)]
    if others := [name for name in scores if "@" not in name]:
        tables.append(table(others, [[percent(scores[name]) for name in others]], numeric_from=0))
    if per_predicate:
        rows = [[name, *map(percent, row)] for name, *row in zip(predicates, *per_predicate.values(), strict=True)]
        tables.append(table(["predicate", *(name.replace("mR", "R") for name in per_predicate)], rows, numeric_from=1))
    return "\n\n".join(tables)


def check_text(found: Mapping[str, Any]) -> str:
    lines = [[split, *(f"{count:,}" for count in counts.values())] for split, counts in found["splits"].items()]
    parts = [
        f"{found['classes']} classes, {found['predicates']} predicates",
        table(["split", "images", "objects", "relations"], lines, numeric_from=1),
        found["caveat"],
        "\n  ".join(["Problems:", *found["problems"]]) if found["problems"] else "No problems.",
    ]
    return "\n".join(filter(None, parts))
