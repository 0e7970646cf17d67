"""A table as plain text, Markdown, LaTeX and CSV. In each of them a name stays text."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import groupby

from orchestrator.report.plain_text import table as aligned
from orchestrator.report.tables import Score, Table, Value
from sgg.metrics.bootstrap import Gain

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
}
PREAMBLE = r"""% Each table can be pasted by itself. It needs booktabs and graphicx.
\documentclass{article}
\usepackage[margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
"""


def shown(value: Value) -> str:
    if isinstance(value, Gain):
        return f"{value.value:+z.1f} [{value.low:+.1f}, {value.high:+.1f}]"
    if isinstance(value, Score):
        spread = "" if value.deviation is None else f" ± {value.deviation:.1f}"
        return f"{value.mean:.1f}{spread}" + (f" ({value.remark})" if value.remark else "")
    return value


def spans(table: Table) -> list[tuple[str, int]]:
    """The groups of columns with their widths, if they have names."""
    return [(group, len(list(members))) for group, members in groupby(group for group, _ in table.columns) if group]


def plain(table: Table) -> str:
    body = aligned(_headings(table), _lines(table), numeric_from=len(table.labels))
    return "\n".join([table.title, body, *table.notes])


def markdown(tables: Iterable[Table]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", _one_line(text))

    parts = []
    for table in tables:
        rule = ["---"] * len(table.labels) + ["---:"] * len(table.columns)
        body = [[*map(escaped, labels), *map(shown, values)] for labels, values in table.rows]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in [list(map(escaped, _headings(table))), rule, *body])
        parts += [f"## {escaped(table.title)}", grid, *map(escaped, table.notes)]
    return "\n\n".join(parts) + "\n"


def latex(tables: Iterable[Table]) -> str:
    return PREAMBLE + "".join(f"\n{_latex_table(table)}\n\\clearpage\n" for table in tables) + "\n\\end{document}\n"


def spreadsheet(table: Table) -> str:
    """Numbers are unrounded, each in a column of its own."""

    def text(cell: str) -> str:
        return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") else cell  # or it would be run as a formula

    gains = any(isinstance(value, Gain) for _, values in table.rows for value in values)
    parts = ("", " low", " high") if gains else ("", " sd", " remark")
    headings = _headings(table)[len(table.labels) :]
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow([*table.labels, *(heading + part for heading in headings for part in parts), "notes"])
    for labels, values in table.rows:
        triples = (value if isinstance(value, tuple) else (None, None, value.strip("-")) for value in values)
        writer.writerow([*map(text, labels), *(cell for triple in triples for cell in triple), text(_about(table))])
    return stream.getvalue()


def _latex_table(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(LATEX.get(character, character) for character in _one_line(text)))

    def line(cells: Iterable[str]) -> str:
        return "{}" + " & ".join(cells) + r" \\"  # the braces keep a leading [ or * from the line break before it

    def number(value: Value) -> str:
        return re.sub(r"-(?=\d)", "$-$", escaped(shown(value)))

    first, groups, rules = len(table.labels), [], []
    for group, width in spans(table):
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(group)}}}")
        rules.append(rf"\cmidrule(lr){{{first + 1}-{first + width}}}")
        first += width
    head = [line([""] * len(table.labels) + groups), "".join(rules)] if groups else []
    body = []
    for _, rows in groupby(table.rows, lambda row: row[0][0]):
        body += [r"\midrule", *(line([*map(escaped, labels), *map(number, values)]) for labels, values in rows)]
    lines = [
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{escaped(table.title)}.}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.labels)}{'r' * len(table.columns)}}}",
        r"\toprule",
        *head,
        line(map(escaped, [*table.labels, *(heading for _, heading in table.columns)])),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\raggedright\footnotesize {escaped(' '.join(table.notes))}\par}}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _headings(table: Table) -> list[str]:
    return [*table.labels, *(f"{group} {heading}".strip() for group, heading in table.columns)]


def _lines(table: Table) -> list[list[str]]:
    return [[*labels, *map(shown, values)] for labels, values in table.rows]


def _about(table: Table) -> str:
    return " ".join([f"{table.title}.", *table.notes])


def _one_line(text: str) -> str:
    return " ".join(text.split())
