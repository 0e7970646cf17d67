"""Whether torch can use the GPUs that are there. One that it cannot use is refused, and never replaced by a CPU."""

import torch

from sgg.errors import GpuUnusable
from sgg.runtime.memory import is_gpu_full


def has_gpu() -> bool:
    """Whether the machine shows one, usable or not. Unlike `is_available`, this counts one whose driver is too old."""
    return torch.cuda.device_count() > 0


def require_gpu() -> None:
    if fault := gpu_fault():
        raise GpuUnusable(f"torch cannot use the GPU: {fault}")


def gpu_fault(count: int | None = None) -> str | None:
    """Why torch cannot use the current GPU, or else the first `count`, in torch's words.

    A card that is too old for this build of torch fails only at its first kernel, so each kind of card runs one.
    """
    try:
        torch.cuda.init()
        if (found := torch.cuda.device_count()) < (count or 1):
            return f"It finds only {found}."
        indices = range(count) if count else [torch.cuda.current_device()]
        for index in {torch.cuda.get_device_name(index): index for index in indices}.values():
            torch.ones(1, device=torch.device("cuda", index)).item()
    except (RuntimeError, AssertionError) as error:  # the second comes from a build without CUDA
        return None if is_gpu_full(error) else str(error).strip().splitlines()[0].rstrip(".") + "."
    return None
