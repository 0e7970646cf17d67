"""Exact float32 on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute in exact float32.

    By default cuDNN rounds the inputs of convolutions and LSTMs to 10 bits. The caller's settings are restored.
    """
    cudnn: Any = torch.backends.cudnn
    libraries = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    before = [library.fp32_precision for library in libraries]
    try:
        for library in libraries:
            library.fp32_precision = "ieee"
        yield
    finally:
        for library, precision in zip(libraries, before, strict=True):
            library.fp32_precision = precision
