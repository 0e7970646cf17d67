"""Writing an experiment's report: report/<name>/ in its output folder."""

import base64
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sgg
from orchestrator.privacy import environment
from orchestrator.report.listing import errors_text, results_text, rows
from orchestrator.scheduling.manifest import Manifest
from sgg.io.files import atomic, cache_folder, digest, fingerprint, has_record, read_record, write_record

if TYPE_CHECKING:
    from orchestrator.report.results import Results

PAGE = "report.html"


def report_folder(out: Path, name: str) -> Path:
    return out / "report" / name


def report_text(manifest: Manifest, out: Path, against: str | None = None) -> str:
    """The results and gains, and where the report is. It is written first, if the folder allows."""
    try:
        gains, place = write_report(manifest, out, against), f"Report: {report_folder(out, manifest.name) / PAGE}"
    except OSError as error:
        gains, place = "", f"The report's files could not be written: {error.strerror}."
    return "\n\n".join(filter(None, [results_text(manifest, out), gains, place]))


def write_report(manifest: Manifest, out: Path, against: str | None = None) -> str:
    """Bring the files up to date, and give the gains as plain text. Other files in the folder are left alone."""
    against = against if any(row.cell.method == against for row in manifest.shown_rows()) else None
    folder, described = report_folder(out, manifest.name), rows(manifest, out)
    sources = *Path(__file__).parent.glob("*.*"), *Path(sgg.__file__).with_name("metrics").glob("*.py")
    code = fingerprint(*sorted(sources))
    basis = digest([described, [search.record(out) for search in manifest.searches], against, code])
    index = folder / ".index.json"
    earlier = read_record(index) if has_record(index) else {"basis": None, "files": []}
    if earlier["basis"] == basis and all((folder / name).exists() for name in earlier["files"]):
        return earlier["gains"]

    from orchestrator.report.results import Results

    files, gains = _contents(Results(manifest, out), described, against)
    index.unlink(missing_ok=True)
    for path in list(folder.glob("*/*")):
        if path.relative_to(folder).as_posix() in set(earlier["files"]) - files.keys():
            path.unlink()
    for name, text in files.items():
        with atomic(folder / name) as partial:
            # Without the mark, Excel misreads a name with an accent.
            partial.write_text(text, "utf-8-sig" if name.endswith(".csv") else "utf-8", newline="")
    write_record(index, {"basis": basis, "files": list(files), "gains": gains})
    return gains


def _contents(results: Results, described: list[dict[str, Any]], against: str | None) -> tuple[dict[str, str], str]:
    from jinja2 import Environment

    from orchestrator.report import formats
    from orchestrator.report.gains import comparisons
    from orchestrator.report.tables import gain_tables, score_tables

    with environment(MPLCONFIGDIR=str(cache_folder() / "matplotlib")):  # its list of fonts stays out of the user's home
        from orchestrator.report.plots import plots

    compared, scores, drawn = comparisons(results.entries, against), list(score_tables(results)), plots(results)
    main = [table for table in scores if table.name.endswith("-summary")]
    gains, others = list(gain_tables(results, compared)), [table for table in scores if table not in main]
    tables = [*main, *gains, *others]

    templates = Environment(autoescape=True, trim_blocks=True)
    templates.filters |= {"shown": formats.shown, "spans": formats.spans, "data_address": _data_address}
    sections: dict[str, list[Any]] = {"Scores": main, "Gains": gains, **drawn, "More tables": others}
    statuses = Counter(row["status"] for row in described)
    page = templates.from_string(Path(__file__).with_name("page.html").read_text()).render(
        name=results.manifest.name,
        progress="Trials: " + ", ".join(f"{count:,} {status}" for status, count in statuses.items()),
        caveats=dict.fromkeys(filter(None, (row.get("caveat") for row in described))),
        errors=errors_text(described).splitlines(),
        sections={title: items for title, items in sections.items() if items},
    )
    files = {"tables.md": formats.markdown(tables), "tables.tex": formats.latex(tables)}
    files |= {f"csv/{table.name}.csv": formats.spreadsheet(table) for table in tables}
    files |= {f"plots/{plot.name}.svg": plot.svg for section in drawn.values() for plot in section}
    return files | {PAGE: page}, "\n\n".join(map(formats.plain, gain_tables(results, compared, [100])))


def _data_address(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
