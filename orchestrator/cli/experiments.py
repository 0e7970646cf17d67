"""The commands that take an experiment from its file to its report."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from orchestrator.cli.options import TRIAL_FAILED, Data, Experiment, Folder, Json, Only, Out, Rerun, Set, json_text
from sgg.errors import InputError

if TYPE_CHECKING:
    from orchestrator.planning.plan import Plan
    from orchestrator.scheduling.scheduler import Scheduler

app = typer.Typer(rich_markup_mode=None)


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="Default: here.", show_default=False)] = Path()) -> None:
    """Write the shipped experiments, and their JSON Schema, into DIR/experiments."""
    from orchestrator.cli.starter import write_starter

    print(*write_starter(folder.expanduser()), sep="\n")


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from orchestrator.planning.json_schema import experiment_schema

    print(json_text(experiment_schema()))


@app.command()
def plan(
    experiment: Experiment,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also check the files, and show what is done and the disk needed.")
    ] = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Check an experiment, and list its trials and any missing data."""
    from orchestrator.cli.plan_preview import preview, preview_text

    shown = preview(_plan(experiment, only, changes, data), out and out.expanduser())
    print(json_text(shown) if as_json else preview_text(shown))


@app.command()
def run(
    experiment: Experiment,
    out: Out = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    rerun: Rerun = False,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster.")] = None,
    origin: Annotated[tuple[Path, Path] | None, Option(hidden=True)] = None,  # 'submit' passes it; see `load_spec`
) -> None:
    """Run or resume an experiment on Ray."""
    from orchestrator.driver import run_on_ray

    planned = _plan(experiment, only, changes, data, rerun, origin)
    _conclude(run_on_ray(planned, out or Path("runs", planned.name), address))


@app.command()
def submit(
    experiment: Experiment,
    out: Out = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    rerun: Rerun = False,
    address: Annotated[
        str | None, Option(metavar="URL", help="The dashboard's. Default: $RAY_ADDRESS, or port 8265 here.")
    ] = None,
    wait: Annotated[
        bool, Option("--wait/--detach", " /--no-wait", help="Follow the log, or print the job's id.")
    ] = True,
) -> None:
    """Run or resume an experiment as a Ray Job, and exit with its status."""
    from orchestrator.cluster.submit import submit

    planned = _plan(experiment, only, changes, data)
    out = out or Path("runs", planned.name)
    given = {"--out": [str(out.expanduser().resolve())], "--only": only, "--set": changes, "--data": data and [data]}
    options = [f"{flag}={value}" for flag, values in given.items() for value in values or ()] + ["--rerun"] * rerun
    raise typer.Exit(submit(experiment.expanduser(), planned.code.values(), options, address, wait=wait))


@app.command()
def trial(
    experiment: Experiment,
    out: Out = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    rerun: Rerun = False,
) -> None:
    """Run one trial in this process, without Ray, after any search that it needs."""
    from orchestrator.driver import run_in_process

    planned = _plan(experiment, only, changes, data, rerun)
    cells = [each.template.cell for each in planned.trials]
    if len(cells) > 1:
        choice = [
            f"--only {axis}={v}" for axis, v in cells[0]._asdict().items() if {getattr(c, axis) for c in cells} != {v}
        ]
        raise InputError(f"'sgg trial' runs one trial, and {len(cells)} are left. Add, for example: {' '.join(choice)}")
    _conclude(run_in_process(planned, out or Path("runs", planned.name)))


@app.command()
def status(out: Folder, as_json: Json = False) -> None:
    """Show how far each trial and search is."""
    from orchestrator.report.listing import status_text

    _show(out, status_text, as_json)


@app.command()
def report(
    out: Folder,
    against: Annotated[
        str | None, Option(metavar="METHOD", help="Give gains on this method, in place of the baseline.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the results, and write the papers' tables and a page with plots."""
    from orchestrator.report.folder import report_text
    from orchestrator.scheduling.manifest import Manifest
    from sgg.utils.settings import names_among

    if against:
        methods = [row.cell.method for manifest in Manifest.all_in(out.expanduser()) for row in manifest.shown_rows()]
        [against] = names_among([against], methods, "--against")
    _show(out, lambda manifest, folder: report_text(manifest, folder, against), as_json)


@app.command()
def sync(out: Folder) -> None:
    """Rebuild or catch up MLflow from the files: the folder's own store, or the one at $MLFLOW_TRACKING_URI."""
    from orchestrator.tracking.writer import catch_up

    for name, runs in catch_up(out.expanduser().resolve()).items():
        print(f"MLflow is up to date with {name}: {runs:,} runs.")


@app.command()
def ui(out: Folder, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve MLflow's UI for an experiment, to this machine only."""
    from orchestrator.tracking.store import serve_ui

    serve_ui(out.expanduser(), port)


def _plan(
    experiment: Path,
    only: list[str] | None,
    changes: list[str] | None,
    data: str | None,
    rerun: bool = False,
    origin: tuple[Path, Path] | None = None,
) -> Plan:
    from orchestrator.planning.plan import Plan
    from orchestrator.planning.spec import load_spec

    return Plan(load_spec(experiment.expanduser(), changes or (), data, origin), only or (), rerun=rerun)


def _conclude(scheduler: Scheduler) -> None:
    from orchestrator.report.folder import report_text
    from orchestrator.scheduling.manifest import Manifest
    from orchestrator.tracking.store import outside_store

    print(f"\n{report_text(Manifest.open(scheduler.out, scheduler.plan.name), scheduler.out)}")
    print(f"Models: {scheduler.out / 'models' / scheduler.plan.name}")
    if outside_store():
        print(f"MLflow: experiment '{scheduler.plan.name}' at $MLFLOW_TRACKING_URI")
    else:
        program = sys.argv[0] if Path(sys.argv[0]).name == "sgg" and not Path(sys.argv[0]).is_absolute() else "sgg"
        print(f"To open MLflow: {shlex.join([program, 'ui', str(scheduler.out)])}")
    if scheduler.halted:
        print(f"Error: {scheduler.halted}", file=sys.stderr)
    raise typer.Exit(TRIAL_FAILED if scheduler.failed else 0)


def _show(out: Path, text: Any, as_json: bool) -> None:
    from orchestrator.report.listing import rows
    from orchestrator.scheduling.manifest import Manifest

    out = out.expanduser()
    manifests = Manifest.all_in(out)
    if as_json:
        print(json_text([row for manifest in manifests for row in rows(manifest, out)]))
    else:
        print("\n\n".join(text(manifest, out) for manifest in manifests))
