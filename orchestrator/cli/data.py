"""The commands under `sgg data`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from orchestrator.cli.options import Dataset, Json, json_text

app = typer.Typer(help="Work with datasets.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def export(dataset: Dataset, folder: Annotated[Path, Argument(metavar="DIR", help="Where to write.")]) -> None:
    """Write a dataset's annotations in the coco format, with the same class ids."""
    from sgg.data.export import export
    from sgg.data.source import Source

    print(*export(Source.parse(dataset).load(), folder.expanduser()), sep="\n")


@app.command()
def check(dataset: Dataset, as_json: Json = False) -> None:
    """Count a dataset's images, objects and relations, and list its problems."""
    from orchestrator.report.plain_text import check_text
    from sgg.data.checks.summary import check
    from sgg.data.source import Source

    found = check(Source.parse(dataset).load())
    print(json_text(found) if as_json else check_text(found))
