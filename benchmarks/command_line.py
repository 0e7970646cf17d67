"""Timing the `sgg` command as a process of its own."""

import subprocess
import sys
import time


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "orchestrator", *map(str, arguments)], check=True, capture_output=True)
    return round(time.perf_counter() - started, 2)
