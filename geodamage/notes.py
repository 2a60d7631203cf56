"""What a job tells its caller as it runs: notes on its input, and its progress."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from geodamage.urls import without_urls

MOST_NAMES = 3

LOGGER = logging.getLogger("geodamage.notes")
_KEPT: ContextVar[list[str]] = ContextVar("kept notes")

Progress = Callable[[int, int], None]  # steps done, and steps in all


def short_list(names: Sequence[str]) -> str:
    """List some names, of which there can be hundreds.

    >>> short_list(["a.tif", "b.tif"]), short_list("abcdefg")
    ('a.tif, b.tif', 'a, b, c and 4 more')
    """
    if len(names) <= MOST_NAMES + 1:
        return ", ".join(names)
    return f"{', '.join(names[:MOST_NAMES])} and {len(names) - MOST_NAMES:,} more"


def note(name: str, text: str) -> None:
    """Say in one line what was done with a file."""
    line = without_urls(f"{name}: {text}")
    LOGGER.warning("%s", line)
    _KEPT.get([]).append(line)


@contextmanager
def collect_notes(notes: list[str] | None = None) -> Iterator[list[str]]:
    """Also gather the notes that are made meanwhile, into this list or a new one."""
    token = _KEPT.set([] if notes is None else notes)
    try:
        yield _KEPT.get()
    finally:
        _KEPT.reset(token)


def silent(done: int, total: int) -> None:
    """Show no progress."""
