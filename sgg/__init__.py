"""The training core: data, models, debiasing methods, metrics and the training loop. docs/api.md has its API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Huge pages for torch's large CPU tensors. A step's gradients are fresh memory, which is slow to fault in.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Part of every training run's key. Raise it with any change that moves a seeded run's losses or scores.
CORE_VERSION = 2

if TYPE_CHECKING:
    from sgg.api import Result as Result
    from sgg.api import load_dataset as load_dataset
    from sgg.api import score as score
    from sgg.api import train as train
    from sgg.api import training_counts as training_counts
    from sgg.data.scenes import Dataset as Dataset
    from sgg.data.statistics import Counts as Counts
    from sgg.errors import InputError as InputError
    from sgg.inference.drawing import draw as draw
    from sgg.inference.model import Model as Model
    from sgg.inference.scene_graph import SceneGraph as SceneGraph
    from sgg.methods.bayes import Bayes as Bayes
    from sgg.methods.camodule import CAModule as CAModule
    from sgg.methods.eicr import EICR as EICR
    from sgg.methods.objective import Objective as Objective
    from sgg.methods.rules import Rule as Rule
    from sgg.models.backbones.base import Backbone as Backbone
    from sgg.models.backbones.base import Context as Context
    from sgg.models.head import Head as Head
    from sgg.models.head import PairOutput as PairOutput

# Where each public name is. They are imported when first used, since most commands need no torch.
_HOMES = {
    "api": ["Result", "load_dataset", "score", "train", "training_counts"],
    "data.scenes": ["Dataset"],
    "data.statistics": ["Counts"],
    "errors": ["InputError"],
    "methods.bayes": ["Bayes"],
    "methods.camodule": ["CAModule"],
    "methods.eicr": ["EICR"],
    "methods.objective": ["Objective"],
    "methods.rules": ["Rule"],
    "models.backbones.base": ["Backbone", "Context"],
    "models.head": ["Head", "PairOutput"],
    "inference.drawing": ["draw"],
    "inference.scene_graph": ["SceneGraph"],
    "inference.model": ["Model"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"sgg.{module}"), name)
    raise AttributeError(f"module 'sgg' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [name for names in _HOMES.values() for name in names]
