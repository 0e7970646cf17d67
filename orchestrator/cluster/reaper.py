"""Clearing up after a local Ray whose driver was killed. Ray's agents would stay a minute, and its token for good."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


@contextmanager
def reaping(processes: Iterable[psutil.Process], folder: str) -> Iterator[None]:
    """If this process dies within the block, another ends those processes and deletes the folder."""
    line = [sys.executable, "-Pm", __name__, folder, *(str(process.pid) for process in processes)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


if __name__ == "__main__":
    watched = []
    for pid in sys.argv[2:]:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(pid)))  # it notices if the number goes to another process
    os.read(0, 1)
    for process in watched:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
