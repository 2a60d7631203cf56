"""Notes on input that was used, but not all of it or not as it stood. Commands print them."""

import logging

from geodamage.urls import without_urls

LOGGER = logging.getLogger("geodamage.notes")


def note(name: str, text: str) -> None:
    """Say in one line what was done with a file."""
    LOGGER.warning("%s", without_urls(f"{name}: {text}"))
