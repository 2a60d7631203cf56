"""The architectures. This is the only part of `models` that imports torch."""

from collections.abc import Mapping
from typing import Any

from geodamage.errors import ModelError
from geodamage.models.networks.base import Network
from geodamage.models.networks.cct import CctSettings, CrossConvTransformer


def build_network(architecture: str, classes: int, settings: Mapping[str, Any]) -> Network:
    """Return an untrained network."""
    if architecture != "cct":
        raise ModelError(f"There is no architecture {architecture!r}. Choose cct.")
    return CrossConvTransformer(classes, CctSettings(**settings))
