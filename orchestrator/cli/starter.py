"""What `sgg init` writes: the shipped experiments, and the schema that editors complete them from."""

import json
from pathlib import Path

from orchestrator.planning.json_schema import FILE_NAME, experiment_schema
from sgg.errors import writing_to
from sgg.io.files import atomic

SHIPPED = Path(__file__).parents[1] / "experiments"  # in a checkout, a link to the folder at its top


def write_starter(folder: Path) -> list[str]:
    """Into folder/experiments, with a line about each file. An experiment that is there already is never replaced."""
    files = {Path(FILE_NAME): json.dumps(experiment_schema(), indent=1) + "\n"}
    for path in sorted(SHIPPED.rglob("*.yaml")):
        name = path.relative_to(SHIPPED)
        schema = "../" * (len(name.parts) - 1) + FILE_NAME
        files[name] = f"# yaml-language-server: $schema={schema}\n{path.read_text('utf-8')}"
    lines = []
    for name, text in files.items():
        target = folder / "experiments" / name
        if target.exists() and name.suffix == ".yaml":
            lines.append(f"{target} is there already, and stays as it is")
            continue
        with writing_to(target), atomic(target) as partial:
            partial.write_text(text, "utf-8")
        lines.append(str(target))
    return lines
