import subprocess
import sys

import pytest
import torch

from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.skipif(not torch.version.cuda or torch.cuda.is_available(), reason="needs a CUDA build, and no real GPU")
def test_the_cases_pass_on_the_pretend_gpu():
    line = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "tests.gpu.plugin"]
    line += ["tests/gpu/test_cuda.py", "tests/gpu/pretend_cases.py"]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
