"""A run's last two checkpoints. The older one stands in if the newer is damaged."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from sgg.io.tensor_files import is_whole, save_tensors
from sgg.trial.outputs import TrialFiles

log = logging.getLogger(__name__)


class CheckpointWriter:
    """Writes in a thread, since a checkpoint can take gigabytes. Training waits only for the copy to the host.

    A write's error is raised by the next `save`, or at the end of the block.
    """

    def __init__(self, files: TrialFiles) -> None:
        self._files, self._thread = files, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self._wait()

    def save(self, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        self._wait()
        copies = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
        self._writing = self._thread.submit(self._write, copies, notes)

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        if self._files.checkpoint.exists():
            self._files.checkpoint.replace(self._files.previous_checkpoint)
        save_tensors(self._files.checkpoint, tensors, notes)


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
