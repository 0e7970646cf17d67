"""That the benchmarks run. How fast is no test's business."""

import json
import math
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def test_the_benchmark_prints_speed_ups_by_name():
    names = ["cached_train/transformer", "cached_sgdet_test/transformer", "evaluator/sgdet"]
    line = [sys.executable, "-m", "benchmarks", "--json", *names]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    speed_ups = json.loads(result.stdout)
    assert list(speed_ups) == names
    assert min(speed_ups.values()) > 0
    assert all(map(math.isfinite, speed_ups.values()))
