"""What `sgg predict` writes: for each image, its graphs as JSON and as a picture."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sgg.errors import writing_to
from sgg.inference.boxes_file import GivenBoxes
from sgg.inference.drawing import draw
from sgg.inference.model import Model
from sgg.inference.scene_graph import SceneGraph
from sgg.io.files import atomic


def predict_files(
    models: Sequence[Model], images: Sequence[Path], boxes: Sequence[GivenBoxes] | None, out: Path, top: int
) -> Iterator[tuple[list[SceneGraph], Path]]:
    """Each image's graphs, one for each model, and their picture. Images of the same name are numbered."""
    taken: set[str] = set()
    for number, image in enumerate(images):
        given: Mapping[str, Any] = boxes[number] if boxes else {}
        graphs = [model.predict(**{**given, "image": image}, top=top) for model in models]
        stem = image.stem
        while stem.lower() in taken:
            stem += f"-{number + 1}"
        taken.add(stem.lower())
        with writing_to(out):
            with atomic(out / f"{stem}.graph.json") as partial:
                partial.write_text(json.dumps(graphs, indent=2, ensure_ascii=False), "utf-8", "backslashreplace")
            draw(image, graphs, out / f"{stem}.graph.png")
        yield graphs, out / f"{stem}.graph.png"
