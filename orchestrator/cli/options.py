"""What the commands share: their common arguments, exit statuses and JSON."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

TRIAL_FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143

Experiment = Annotated[Path, Argument(metavar="EXP.yaml", help="The experiment file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="An experiment's output folder.")]
Dataset = Annotated[str, Argument(metavar="FORMAT:PATH", help="vg150:PATH, gqa200:PATH, oiv6:PATH, coco:PATH or toy.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output folder. Default: runs/<experiment name>.")]
Only = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Keep these trials only. Repeatable.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Data = Annotated[str | None, Option(metavar="FORMAT:PATH", help="Use this dataset in place of the experiment's.")]
Rerun = Annotated[bool, Option("--rerun", help="Train the selected trials again, even if they are done.")]
OpenImages = Annotated[bool, Option("--open-images", help="Add the Open Images protocol.")]
ZeroShot = Annotated[Path | None, Option(metavar="FILE", help="A list of the zero-shot triplets.")]
PerPredicate = Annotated[bool, Option("--per-predicate", help="Add each predicate's scores.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False)
