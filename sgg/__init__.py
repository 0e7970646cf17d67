"""The training core: data, models, debiasing methods, metrics and the training loop."""

import os

# Huge pages for torch's large CPU tensors. A step's gradients are fresh memory, which is slow to fault in.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Part of every training run's key. Raise it with any change that moves a seeded run's losses or scores.
CORE_VERSION = 1
