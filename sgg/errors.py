"""Bad input, and how to word it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something the user gave cannot be used. The message names the place, the cause and, where known, the cure."""


def nearest(word: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid word closest to a wrong one."""
    closest = get_close_matches(str(word), list(valid), n=1, cutoff=0)
    return f"Did you mean '{closest[0]}'?" if closest else "There are none to choose from."


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
