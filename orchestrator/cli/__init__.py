"""The `sgg` command. Each command imports what it needs, so that the light ones answer at once."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from orchestrator.cli import data, experiments, models
from orchestrator.cli.options import BAD_INPUT, INTERRUPTED, TERMINATED, TRIAL_FAILED
from sgg.errors import InputError, Terminated, disk_is_full


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(BAD_INPUT) from None
        except KeyboardInterrupt as signal:
            print("Interrupted. The same command resumes from here.", file=sys.stderr)
            raise typer.Exit(TERMINATED if isinstance(signal, Terminated) else INTERRUPTED) from None
        except Exception as error:
            if not disk_is_full(error):
                raise
            print(f"Error: The disk is full. Free some space, and run the same command. ({error})", file=sys.stderr)
            raise typer.Exit(TRIAL_FAILED) from None


app = typer.Typer(
    cls=Commands,
    help="Scene graph generation benchmarks. Exit status: 0 done, 1 some trial failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sgg {version('sgg-orchestrator')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


app.add_typer(experiments.app)
app.add_typer(models.app)
app.add_typer(data.app, name="data")
