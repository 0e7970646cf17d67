"""Bad input and other reasons to stop, and how to word them."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(Exception):
    """Something the user gave cannot be used. The message names the place, the cause and, where known, the cure."""


class DataChanged(InputError):
    def __init__(self) -> None:
        super().__init__("The data changed while the experiment ran. Run the command again.")


class GpuUnusable(InputError):
    def __init__(self, cause: str) -> None:
        cure = "To compute on CPUs instead, set resources.gpus to 0 or, outside an experiment, CUDA_VISIBLE_DEVICES=''."
        super().__init__(f"{cause}\n{cure}")


class OutOfMemory(Exception):
    """Memory ran out. The message names the settings to lower."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


class TrialPruned(Exception):
    """A training run was stopped early, as its caller asked."""


def disk_is_full(error: BaseException) -> bool:
    """Whether an error means a full disk.

    Its text decides, since safetensors and Ray wrap the system's error in their own.
    """
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """A place that the user chose and that cannot be written to is bad input. A full disk is not."""
    try:
        yield
    except OSError as error:
        if disk_is_full(error):
            raise
        raise InputError(f"{place} cannot be written to: {error.strerror}.") from error


def nearest(word: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid word closest to a wrong one."""
    closest = get_close_matches(str(word), list(valid), n=1, cutoff=0)
    return f"Did you mean '{closest[0]}'?" if closest else "There are none to choose from."


def abridged(items: Iterable[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_of(sentences: Sequence[str]) -> str:
    return sentences[0] + (f" {len(sentences) - 1:,} more are like it." if len(sentences) > 1 else "")
