"""Storage that nodes share: checking it at the start, and waiting for what another node wrote."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from sgg.errors import abridged

LAG_SECONDS = 90  # by default NFS remembers for up to a minute that a file is absent
CHECK_SECONDS = 10  # a name that nobody has asked about is not remembered
UNLOCKED = "file locks are not shared, so 'sgg status' may call a running trial interrupted"


def wait_for_file(path: Path, seconds: float = LAG_SECONDS) -> bool:
    """Wait for a file that another machine has written."""
    deadline = time.monotonic() + seconds
    while not path.exists():
        if time.monotonic() > deadline:
            return False
        for folder in list(path.parents)[2::-1]:
            with suppress(OSError):
                os.scandir(folder).close()  # makes a network file system look again
        time.sleep(0.1)
    return True


@contextmanager
def probing(out: Path) -> Iterator[Path]:
    """A new folder with a lock that is held, for other nodes to look at."""
    with TemporaryDirectory(prefix=".check-", dir=out, ignore_cleanup_errors=True) as name:
        Path(name).chmod(out.stat().st_mode)
        with FileLock(Path(name, "lock")):
            yield Path(name)


def storage_flaw(folder: Path, inputs: Sequence[Path]) -> str | None:
    """What is wrong on this node, given the folder from `probing`."""
    if not wait_for_file(folder, CHECK_SECONDS):
        return f"does not see the driver's {folder.parent}"
    if unread := [path for path in inputs if not os.access(path, os.R_OK)]:
        return f"cannot read {abridged(unread)}"
    try:
        (folder / uuid.uuid4().hex).write_text("written")
        with FileLock(folder / "lock").acquire(blocking=False):
            return UNLOCKED
    except Timeout:
        return None
    except OSError as error:
        return f"cannot write to {folder.parent}: {error.strerror}"
