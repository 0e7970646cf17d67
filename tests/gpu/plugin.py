"""`pytest -p tests.gpu.plugin tests/gpu/test_cuda.py tests/gpu/pretend_cases.py` runs those on the pretend GPU."""

import pytest

from tests.gpu import pretend_cuda

pretend_cuda.install()  # before the models are imported


@pytest.fixture(autouse=True)
def device():
    with pretend_cuda.in_this_thread():
        yield pretend_cuda.device
    pretend_cuda.device.bfloat16, pretend_cuda.device.error = True, None
