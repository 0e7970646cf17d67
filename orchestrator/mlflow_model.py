"""A trained model as MLflow's pyfunc flavour. It is the model's own folder: nothing is pickled."""

import io
import math
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sgg.trial.outputs import CONFIG, STATISTICS, WEIGHTS

PLACE = "model"  # among a run's artifacts


def model_files(folder: Path) -> dict[str, Path]:
    """A model's files, by their names as artifacts. None unless the folder stands alone."""
    present = [name for name in (CONFIG, WEIGHTS, STATISTICS) if (folder / name).exists()]
    return {f"{PLACE}/data/{name}": folder / name for name in present} if WEIGHTS in present else {}


def descriptions() -> dict[str, str]:
    """The text files that make a model's files an MLflow model."""
    flavour = f"flavors:\n  python_function:\n    loader_module: {__name__}\n    data: data\n"
    requirements = f"sgg-orchestrator=={version('sgg-orchestrator')}\n"
    return {f"{PLACE}/requirements.txt": requirements, f"{PLACE}/MLmodel": flavour}


class _Pyfunc:
    def __init__(self, folder: str) -> None:
        from sgg.inference.model import Model

        self.model = Model(folder, trust_code=True)  # loading any MLflow model runs the code that it names

    def predict(self, model_input: Any, params: Any = None) -> list[Any]:
        """A scene graph for each row: a path, an image's bytes, or `image` with any of `boxes`, `labels` and `top`."""
        rows = model_input.to_dict("records") if hasattr(model_input, "to_dict") else model_input
        graphs = []
        for row in [rows] if isinstance(rows, str | bytes | Path | Mapping) else rows:
            cells: Mapping[str, Any] = row if isinstance(row, Mapping) else {"image": row}
            given = {name: cell for name, cell in cells.items() if not (isinstance(cell, float) and math.isnan(cell))}
            given["top"] = int(given.get("top", 10))  # a DataFrame's column with gaps holds floats
            if isinstance(given.get("image"), bytes):
                given["image"] = io.BytesIO(given["image"])
            graphs.append(self.model.predict(**given))
        return graphs


def _load_pyfunc(folder: str) -> _Pyfunc:
    """MLflow calls this by name."""
    return _Pyfunc(folder)
