"""Notes on input that was used, but not all of it or not as it stood. Commands print them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from geodamage.urls import without_urls

LOGGER = logging.getLogger("geodamage.notes")
_KEPT: ContextVar[list[str]] = ContextVar("kept notes")


def note(name: str, text: str) -> None:
    """Say in one line what was done with a file."""
    line = without_urls(f"{name}: {text}")
    LOGGER.warning("%s", line)
    _KEPT.get([]).append(line)


@contextmanager
def kept_notes() -> Iterator[list[str]]:
    """Also gather into a list the notes that are made meanwhile."""
    token = _KEPT.set([])
    try:
        yield _KEPT.get()
    finally:
        _KEPT.reset(token)
