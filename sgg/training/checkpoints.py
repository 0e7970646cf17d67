"""A run's last two checkpoints. The older one stands in if the newer is damaged."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from sgg.store import TrialFiles
from sgg.tensors import is_whole, save_tensors

log = logging.getLogger(__name__)


def save_checkpoint(files: TrialFiles, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    if files.checkpoint.exists():
        files.checkpoint.replace(files.previous_checkpoint)
    save_tensors(files.checkpoint, tensors, notes)


def latest_checkpoint(files: TrialFiles) -> Path | None:
    """The newest that is whole. Damaged ones are deleted, so that none takes the place of a good one."""
    for path in filter(Path.exists, (files.checkpoint, files.previous_checkpoint)):
        if is_whole(path):
            return path
        log.warning(f"{path} is damaged or was cut short. Training repeats the steps that only it held.")
        path.unlink()
    return None


def drop_checkpoints(files: TrialFiles) -> None:
    files.checkpoint.unlink(missing_ok=True)
    files.previous_checkpoint.unlink(missing_ok=True)
