"""Turning a lack of memory into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sgg.errors import OutOfMemory

# From outside torch's allocator. They are what a process gets when another has filled the GPU.
GPU_FULL = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "ALLOCATION_FAILED")
SHARED_GPU = "If other processes use this GPU, end them or raise resources.gpus."


def is_gpu_full(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in GPU_FULL)


@contextmanager
def memory_for(activity: str, settings: str) -> Iterator[None]:
    """Turn a lack of memory within the block into advice. The innermost block words it."""
    advice = f"Out of memory while {activity}. Lower {settings}."
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_gpu_full(error):
            raise OutOfMemory(f"{advice} {SHARED_GPU}") from error
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(advice) from error
        raise
