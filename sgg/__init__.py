"""The training core: data, models, debiasing methods, metrics and the training loop. docs/api.md has its API."""

import os

import lazy_loader

# Huge pages for torch's large CPU tensors. A step's gradients are fresh memory, which is slow to fault in.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Part of every training run's key. Raise it with any change that moves a seeded run's losses or scores.
CORE_VERSION = 2

# __init__.pyi lists the public names. Each is imported when first used, since most commands need no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
