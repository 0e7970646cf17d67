"""The workers that train one trial together. Most trials have one worker, for which all this costs nothing."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import torch
from torch import Tensor, distributed, nn

from sgg.io.files import atomic


@dataclass(frozen=True)
class WorkerGroup:
    """Every worker must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        """The workers of torch's process group, if one has been set up."""
        return cls(distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else cls()

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is rank 0, which alone writes files."""
        return self.rank == 0

    def own_share(self, items: np.ndarray) -> np.ndarray:
        """This worker's stretch, which is empty if there are too few."""
        return np.array_split(items, self.size)[self.rank]

    def all_gather_objects[T](self, value: T) -> list[T]:
        """Each worker's value."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_rank_zero[T](self, action: Callable[[], T]) -> T:
        """Rank 0 acts while the others wait, and all get its answer."""
        answers: list[Any] = self.all_gather_objects(action() if self.is_rank_zero else None)
        return answers[0]

    @contextmanager
    def writing(self, path: Path) -> Iterator[TextIO]:
        """Each worker writes its own lines, and the file appears once it has them all."""
        with atomic(path) if self.is_rank_zero else nullcontext() as whole:
            own = whole or path.with_name(f".{uuid.uuid4().hex}.partial")
            own.parent.mkdir(parents=True, exist_ok=True)
            with own.open("w", encoding="utf-8") as file:
                yield file
            for part in self.all_gather_objects(own)[1 : self.size if whole else 0]:
                with own.open("ab") as joined, part.open("rb") as more:
                    shutil.copyfileobj(more, joined)
                part.unlink()

    def all_gather_rows(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """Every worker's rows of each column, in order of rank. Gradients flow back into this worker's rows.

        So each worker computes the loss of the whole batch, whatever its form, and differentiates its own part.
        """
        if self.size == 1:
            return columns
        ours = torch.tensor([len(rows) for rows in columns.values()])
        every_length = self._gather(ours.to(next(iter(columns.values())).device, non_blocking=True))
        joined = {}
        for (name, rows), lengths in zip(columns.items(), torch.stack(every_length, dim=1).tolist(), strict=True):
            padded = rows.new_zeros(max(lengths), *rows.shape[1:])
            padded[: len(rows)] = rows.detach()
            parts = self._gather(padded)
            parts[self.rank] = rows
            joined[name] = torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
        return joined

    def _gather(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        distributed.all_gather(parts, tensor)
        return parts

    def parallel(self, module: nn.Module, *, may_skip: bool = False) -> nn.Module:
        """The module, with each backward pass leaving the mean of the workers' gradients.

        With `may_skip`, a step need not use every parameter, which costs a search through its graph.
        """
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(
            module, gradient_as_bucket_view=True, find_unused_parameters=may_skip
        )

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Take rank 0's BatchNorm statistics. The weights are the same everywhere already."""
        for buffer in module.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


def lost_a_worker(error: BaseException) -> bool:
    """Whether an error only says that another worker has gone. NCCL's other errors would come again at a retry."""
    if isinstance(error, distributed.DistBackendError):
        return any(sign in str(error) for sign in ("ncclRemoteError", "remote process exited", "Watchdog caught"))
    # Gloo raises plain RuntimeErrors.
    return isinstance(error, distributed.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error))
