"""Where, and in what precision, a trial computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import torch

from sgg.errors import OutOfMemory
from sgg.training.team import Team


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    half: torch.dtype | None = None  # the type of mixed precision, if it is on
    team: Team = field(default_factory=Team.current)

    @classmethod
    def choose(cls, gpu: bool, precision: str) -> Self:
        if not gpu or precision == "float32":
            return cls(torch.device("cuda" if gpu else "cpu"))
        native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(torch.device("cuda"), torch.bfloat16 if native_bfloat16 else torch.float16)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.half == torch.float16)


@contextmanager
def memory_for(activity: str, settings: str) -> Iterator[None]:
    """Turn a lack of memory into advice. The innermost block words it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(f"Out of memory while {activity}. Lower {settings}.") from error
        raise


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
