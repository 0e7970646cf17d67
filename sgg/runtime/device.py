"""Where, and in what precision, a trial computes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Self

import torch

from sgg.runtime.distributed import WorkerGroup
from sgg.runtime.gpus import require_gpu
from sgg.runtime.precision import without_tf32

LOADERS = 4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    half: torch.dtype | None = None  # the type of mixed precision, if it is on
    worker_group: WorkerGroup = field(default_factory=WorkerGroup.current)

    @classmethod
    def choose(cls, gpu: bool, precision: str) -> Self:
        if not gpu:
            return cls(torch.device("cpu"))
        require_gpu()
        device = torch.device("cuda", torch.cuda.current_device())
        if precision == "float32":
            return cls(device)
        native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(device, torch.bfloat16 if native_bfloat16 else torch.float16)

    @property
    def loaders(self) -> int:
        """Threads that load ahead. On a CPU they would only take turns with the model."""
        return LOADERS if self.device.type == "cuda" else 0

    def staged(self, tensor: torch.Tensor) -> torch.Tensor:
        """Pinned, so that its copy to a GPU waits for nothing."""
        if self.device.type != "cuda":
            return tensor
        with torch.cuda.device(self.device):  # a loader's thread would otherwise start on the first GPU
            return tensor.pin_memory()

    def arithmetic(self) -> AbstractContextManager[None]:
        """The context for forward and backward passes. Without mixed precision, nothing is rounded below float32."""
        return without_tf32() if self.device.type == "cuda" and not self.half else nullcontext()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.half == torch.float16)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Compute on so many threads, and flush denormal numbers, which saturated gates make and which are very slow."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
