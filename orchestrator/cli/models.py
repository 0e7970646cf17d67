"""The commands that use a trained model, or score predictions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from orchestrator.cli.options import Dataset, Json, OpenImages, PerPredicate, Set, ZeroShot, json_text

if TYPE_CHECKING:
    from sgg.data import scenes
    from sgg.inference.model import Model
    from sgg.metrics.evaluator import Summary

app = typer.Typer(rich_markup_mode=None)


ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A model under an output folder's models/, or a checkpoint of the reference.")
]
Mode = Annotated[str | None, Option(help="The mode that a reference checkpoint was trained in.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the model's own modules, even if new or changed.")]


@app.command()
def predict(
    model: ModelPath,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="JPEG or PNG files.")],
    boxes: Annotated[Path | None, Option(metavar="FILE", help="The images' boxes, and perhaps their labels.")] = None,
    compare: Annotated[Path | None, Option(metavar="MODEL", help="A second model, drawn beside the first.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where each image's JSON and picture go.")] = Path("predictions"),
    top: Annotated[int, Option(min=1, max=100, help="Relations for each image.")] = 10,
    mode: Mode = None,
    data: Annotated[
        str | None, Option(metavar="FORMAT:PATH", help="A reference checkpoint's dataset, for its names.")
    ] = None,
    changes: Set = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Make scene graphs of your own images."""
    from sgg.data.image_io import check_image
    from sgg.inference.boxes_file import read_boxes
    from sgg.inference.graph_files import predict_files

    images = [image.expanduser() for image in images]
    for image in images:
        check_image(image)
    given = read_boxes(boxes.expanduser(), images) if boxes else None
    models = [
        _model(path, changes, {"mode": mode, "data": data}, trust_code) for path in filter(None, (model, compare))
    ]
    found = []
    for graphs, picture in predict_files(models, images, given, out.expanduser(), top):
        found += graphs
        for graph in () if as_json else graphs:
            print(f"{graph['file']}, {graph['mode']}, by {graph['model']}")
            for relation in graph["relations"]:
                print("  {score:6.3f}  {subject_class} - {predicate} - {object_class}".format_map(relation))
        print(f"Drawn in {picture}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json_text(found))


@app.command()
def evaluate(
    model: ModelPath,
    dataset: Dataset,
    mode: Mode = None,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    changes: Set = None,
    open_images: OpenImages = False,
    zero_shot: ZeroShot = None,
    per_predicate: PerPredicate = False,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="Also write them, as 'score' reads them.")] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Score a trained model, ours or the reference's, on any split."""
    from sgg.metrics.zero_shot import zero_shot_origin
    from sgg.utils.settings import names_among

    [split] = names_among([split], ["train", "val", "test"], "--split")
    options = {"data": dataset, "mode": mode, "evaluation.open_images": open_images, "evaluation.zero_shot": zero_shot}
    opened = _model(model, changes, options, trust_code)
    summary, config = opened.evaluate(split=split, predictions=predictions), opened.config_for(split)
    note = f"{config.backbone}, {config.mode}; features: {config.features}"
    note += "".join(f"; {key}: {value}" for key, value in config.decision_settings().items())
    _print_scores(
        summary, config.source.load(), split, zero_shot_origin(opened.zero_shot(split)), note, per_predicate, as_json
    )


@app.command()
def score(
    dataset: Dataset,
    predictions: Annotated[Path, Argument(metavar="PRED.jsonl", help="One JSON object for each test image.")],
    mode: Annotated[str, Option(help="predcls, sgcls or sgdet.")],
    open_images: OpenImages = False,
    relation_nms: Annotated[bool, Option("--relation-nms", help="Apply EICR's relation NMS first.")] = False,
    allow_gaps: Annotated[bool, Option("--allow-gaps", help="Give test images without a line a score of 0.")] = False,
    zero_shot: ZeroShot = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="The one that made them, for its training triplets.")
    ] = None,
    per_predicate: PerPredicate = False,
    as_json: Json = False,
) -> None:
    """Score anyone's predictions on the test split."""
    from typing import get_args

    from sgg.config import trial
    from sgg.data.source import Source
    from sgg.metrics.prediction_file import score_file
    from sgg.trial.outputs import training_triplets
    from sgg.utils.settings import names_among

    [mode] = names_among([mode], get_args(trial.Mode), "--mode")
    loaded = Source.parse(dataset).load()
    seen = training_triplets(model.expanduser(), loaded) if model else None
    summary, origin, notices = score_file(
        loaded,
        predictions,
        mode,
        zero_shot=zero_shot,
        trained_on=seen,
        open_images=open_images,
        relation_nms=relation_nms,
        allow_gaps=allow_gaps,
    )
    note = " ".join(notices + ["With relation NMS."] * relation_nms)
    _print_scores(summary, loaded, "test", origin, note, per_predicate, as_json)


def _model(path: Path, changes: list[str] | None, options: dict[str, Any], trust_code: bool) -> Model:
    from orchestrator.planning.spec import changed_settings
    from sgg.inference.model import Model

    settings = changed_settings(changes or ()) | {key: value for key, value in options.items() if value}
    return Model(path, settings, trust_code=trust_code)


def _print_scores(
    summary: Summary,
    dataset: scenes.Dataset,
    split: str,
    zero_shot: str,
    note: str | None,
    per_predicate: bool,
    as_json: bool,
) -> None:
    from orchestrator.report.plain_text import summary_text

    each = summary.per_predicate if per_predicate else {}
    if as_json:
        print(
            json_text(summary.scores | ({"predicates": dataset.predicates[1:], "per_predicate": each} if each else {}))
        )
    else:
        print(summary_text(summary.scores, dataset.predicates[1:], each))
    basis = f"{len(dataset.splits[split]):,} {split} images; zero-shot triplets: {zero_shot}"
    print(*filter(None, [basis, note, dataset.caveat]), sep="\n", file=sys.stderr if as_json else sys.stdout)
