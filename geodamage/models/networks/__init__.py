"""The architectures. This is the only part of `models` that imports torch."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from geodamage.errors import ModelError
from geodamage.limits import MODEL_WEIGHTS
from geodamage.models.networks.base import Network
from geodamage.models.networks.baselines import FAMILIES, Baseline, BaselineSettings
from geodamage.models.networks.cct import PAPER, CctSettings, CrossConvTransformer
from geodamage.models.networks.ms_slca_vit import MsSlcaVit, SlcaSettings

# Each name is a network, its settings, and the values that make it this variant.
ARCHITECTURES: dict[str, tuple[Callable[[int, Any], Network], type, Mapping[str, Any]]] = {
    "cct": (CrossConvTransformer, CctSettings, {}),
    "cct-paper": (CrossConvTransformer, CctSettings, PAPER),
    "ms-slca-vit": (MsSlcaVit, SlcaSettings, {}),
    **{family: (Baseline, BaselineSettings, {"family": family}) for family in FAMILIES},
}


def build_network(architecture: str, classes: int, settings: Mapping[str, Any]) -> Network:
    """Return an untrained network."""
    checked = _checked(architecture, settings)
    network = ARCHITECTURES[architecture][0]
    with torch.device("meta"):  # takes no memory
        weights = sum(weight.numel() for weight in network(classes, checked).parameters())
    if weights > MODEL_WEIGHTS:
        raise ModelError(
            f"{architecture}: these settings make {weights:,} weights, and the most is "
            f"{MODEL_WEIGHTS:,}. Choose smaller widths or depths."
        )
    return network(classes, checked)


def full_settings(architecture: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the defaults, so that a saved model does not change when they do."""
    return asdict(_checked(architecture, settings))


def _checked(architecture: str, settings: Mapping[str, Any]) -> Any:
    if architecture not in ARCHITECTURES:
        raise ModelError(
            f"There is no architecture {architecture!r}. Choose from {', '.join(ARCHITECTURES)}."
        )
    _, schema, preset = ARCHITECTURES[architecture]
    known = [field.name for field in fields(schema)]
    if unknown := settings.keys() - known:
        raise ModelError(
            f"{architecture} has no setting {min(unknown)}. Choose from {', '.join(known)}."
        )
    try:
        return TypeAdapter(schema).validate_python({**preset, **settings})
    except ValidationError as error:
        fault = error.errors()[0]
        where = f", setting {fault['loc'][0]}" if fault["loc"] else ""
        cause = fault["msg"].removeprefix("Value error, ")
        raise ModelError(f"{architecture}{where}: {cause}.") from error
