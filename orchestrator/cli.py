"""The `sgg` command. Each command imports what it needs, so that the light ones answer at once."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from sgg.errors import InputError, Terminated, disk_is_full, some

if TYPE_CHECKING:
    from orchestrator.agenda import Agenda
    from orchestrator.plan import Plan
    from sgg.data import scenes
    from sgg.metrics.evaluator import Summary

TRIAL_FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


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
data_app = typer.Typer(help="Work with datasets.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")

Experiment = Annotated[Path, Argument(metavar="EXP.yaml", help="The experiment file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="An experiment's output folder.")]
Dataset = Annotated[str, Argument(metavar="FORMAT:PATH", help="vg150:PATH, gqa200:PATH, oiv6:PATH, coco:PATH or toy.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output folder. Default: runs/<experiment name>.")]
Only = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Keep these trials only. Repeatable.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Data = Annotated[str | None, Option(metavar="FORMAT:PATH", help="Use this dataset in place of the experiment's.")]
OpenImages = Annotated[bool, Option("--open-images", help="Add the Open Images protocol.")]
ZeroShot = Annotated[Path | None, Option(metavar="FILE", help="A list of the zero-shot triplets.")]
PerPredicate = Annotated[bool, Option("--per-predicate", help="Add each predicate's scores.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]


@app.command()
def plan(
    experiment: Experiment,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also show what is done there, and the disk needed.")
    ] = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Check an experiment, and list its trials and any missing data."""
    from orchestrator.preview import preview, preview_text

    shown = preview(_plan(experiment, only, changes, data), out and out.expanduser())
    print(_json(shown) if as_json else preview_text(shown))


@app.command()
def run(
    experiment: Experiment,
    out: Out = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster.")] = None,
    origin: Annotated[tuple[Path, Path] | None, Option(hidden=True)] = None,  # 'submit' passes it; see `load_spec`
) -> None:
    """Run or resume an experiment on Ray."""
    from orchestrator.driver import run_on_ray

    planned = _plan(experiment, only, changes, data, origin)
    _conclude(run_on_ray(planned, out or Path("runs", planned.name), address))


@app.command()
def submit(
    experiment: Experiment,
    out: Out = None,
    only: Only = None,
    changes: Set = None,
    data: Data = None,
    address: Annotated[
        str | None, Option(metavar="URL", help="The dashboard's. Default: $RAY_ADDRESS, or port 8265 here.")
    ] = None,
    wait: Annotated[
        bool, Option("--wait/--detach", " /--no-wait", help="Follow the log, or print the job's id.")
    ] = True,
) -> None:
    """Run or resume an experiment as a Ray Job, and exit with its status."""
    from orchestrator.submit import submit

    planned = _plan(experiment, only, changes, data)
    out = out or Path("runs", planned.name)
    given = {"--out": [str(out.expanduser().resolve())], "--only": only, "--set": changes, "--data": data and [data]}
    options = [f"{flag}={value}" for flag, values in given.items() for value in values or ()]
    raise typer.Exit(submit(experiment.expanduser(), options, address, wait=wait))


@app.command()
def trial(experiment: Experiment, out: Out = None, only: Only = None, changes: Set = None, data: Data = None) -> None:
    """Run one trial in this process, without Ray, after any search that it needs."""
    from orchestrator.driver import run_in_process

    planned = _plan(experiment, only, changes, data)
    cells = [each.draft.cell for each in planned.trials]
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
    from orchestrator.manifest import Manifest
    from orchestrator.report.folder import report_text
    from orchestrator.spec import names_among

    if against:
        methods = [row.cell.method for manifest in Manifest.all_in(out.expanduser()) for row in manifest.rows]
        [against] = names_among([against], methods, "--against")
    _show(out, lambda manifest, folder: report_text(manifest, folder, against), as_json)


@app.command()
def sync(out: Folder) -> None:
    """Rebuild or catch up MLflow from the files: the folder's own store, or the one at $MLFLOW_TRACKING_URI."""
    from orchestrator.tracking import catch_up

    for name, runs in catch_up(out.expanduser().resolve()).items():
        print(f"MLflow is up to date with {name}: {runs:,} runs.")


@app.command()
def ui(out: Folder, port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve MLflow's UI for an experiment, to this machine only."""
    from orchestrator.mlflow_store import serve_ui

    serve_ui(out.expanduser(), port)


@app.command()
def score(
    dataset: Dataset,
    predictions: Annotated[Path, Argument(metavar="PRED.jsonl", help="One JSON object for each test image.")],
    mode: Annotated[str, Option(help="predcls, sgcls or sgdet.")],
    open_images: OpenImages = False,
    relation_nms: Annotated[bool, Option("--relation-nms", help="Apply EICR's relation NMS first.")] = False,
    zero_shot: ZeroShot = None,
    per_predicate: PerPredicate = False,
    as_json: Json = False,
) -> None:
    """Score anyone's predictions on the test split."""
    from typing import get_args

    from orchestrator.spec import names_among
    from sgg.config import Mode
    from sgg.data.source import Source
    from sgg.metrics.prediction_file import score_file

    [mode] = names_among([mode], get_args(Mode), "--mode")
    loaded = Source.parse(dataset).load()
    summary, absent = score_file(
        loaded, predictions, mode, zero_shot=zero_shot, open_images=open_images, relation_nms=relation_nms
    )
    notes = [
        f"Test images without a prediction score 0: {some(absent)}." if absent else "",
        "With relation NMS." * relation_nms,
    ]
    note = " ".join(filter(None, notes))
    _print_scores(summary, loaded, "test", zero_shot, note, per_predicate, as_json)


@app.command()
def evaluate(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A trial's folder, or a relation checkpoint of the reference.")
    ],
    dataset: Dataset,
    mode: Annotated[str | None, Option(help="The mode that a reference checkpoint was trained in.")] = None,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    changes: Set = None,
    open_images: OpenImages = False,
    zero_shot: ZeroShot = None,
    per_predicate: PerPredicate = False,
    as_json: Json = False,
) -> None:
    """Score a trained model, ours or the reference's, on any split."""
    from orchestrator.evaluation import evaluate_model
    from orchestrator.spec import changed_settings, names_among

    [split] = names_among([split], ["train", "val", "test"], "--split")
    options = {"mode": mode, "evaluation.open_images": open_images, "evaluation.zero_shot": zero_shot}
    changed = changed_settings(changes or ()) | {key: value for key, value in options.items() if value}
    summary, config = evaluate_model(model.expanduser(), dataset, split, changed)
    note = f"{config.backbone}, {config.mode}; features: {config.features}"
    note += "".join(f"; {key}: {value}" for key, value in config.deciding().items())
    _print_scores(summary, config.source.load(), split, config.evaluation.zero_shot, note, per_predicate, as_json)


@data_app.command()
def export(dataset: Dataset, folder: Annotated[Path, Argument(metavar="DIR", help="Where to write.")]) -> None:
    """Write a dataset's annotations in the coco format, with the same class ids."""
    from sgg.data.export import export
    from sgg.data.source import Source

    print(*export(Source.parse(dataset).load(), folder.expanduser()), sep="\n")


@data_app.command()
def check(dataset: Dataset, as_json: Json = False) -> None:
    """Count a dataset's images, objects and relations, and list its problems."""
    from orchestrator.text import check_text
    from sgg.data.check import check
    from sgg.data.source import Source

    found = check(Source.parse(dataset).load())
    print(_json(found) if as_json else check_text(found))


def _print_scores(
    summary: "Summary",
    dataset: "scenes.Dataset",
    split: str,
    listed: Path | None,
    note: str | None,
    per_predicate: bool,
    as_json: bool,
) -> None:
    from orchestrator.text import summary_text
    from sgg.metrics.zero_shot import zero_shot_origin

    each = summary.per_predicate if per_predicate else {}
    if as_json:
        print(_json(summary.scores | ({"predicates": dataset.predicates[1:], "per_predicate": each} if each else {})))
    else:
        print(summary_text(summary.scores, dataset.predicates[1:], each))
    basis = f"{len(dataset.splits[split]):,} {split} images; zero-shot triplets: {zero_shot_origin(listed)}"
    print(*filter(None, [basis, note, dataset.caveat]), sep="\n", file=sys.stderr if as_json else sys.stdout)


def _plan(
    experiment: Path,
    only: list[str] | None,
    changes: list[str] | None,
    data: str | None,
    origin: tuple[Path, Path] | None = None,
) -> "Plan":
    from orchestrator.plan import Plan
    from orchestrator.spec import load_spec

    return Plan(load_spec(experiment.expanduser(), changes or (), data, origin), only or ())


def _conclude(agenda: "Agenda") -> None:
    from orchestrator.manifest import Manifest
    from orchestrator.mlflow_store import outside_store
    from orchestrator.report.folder import report_text

    print(f"\n{report_text(Manifest.open(agenda.out, agenda.plan.name), agenda.out)}\n")
    if outside_store():
        print(f"MLflow: experiment '{agenda.plan.name}' at $MLFLOW_TRACKING_URI")
    else:
        program = sys.argv[0] if Path(sys.argv[0]).name == "sgg" and not Path(sys.argv[0]).is_absolute() else "sgg"
        print(f"To open MLflow: {shlex.join([program, 'ui', str(agenda.out)])}")
    if agenda.halted:
        print(f"Error: {agenda.halted}", file=sys.stderr)
    raise typer.Exit(TRIAL_FAILED if agenda.failed else 0)


def _show(out: Path, text: Any, as_json: bool) -> None:
    from orchestrator.manifest import Manifest
    from orchestrator.report.listing import rows

    out = out.expanduser()
    manifests = Manifest.all_in(out)
    if as_json:
        print(_json([row for manifest in manifests for row in rows(manifest, out)]))
    else:
        print("\n\n".join(text(manifest, out) for manifest in manifests))


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False)
