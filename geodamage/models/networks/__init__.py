"""The architectures. This is the only part of `models` that imports torch."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from geodamage.errors import ModelError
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
    if architecture not in ARCHITECTURES:
        raise ModelError(
            f"There is no architecture {architecture!r}. Choose from {', '.join(ARCHITECTURES)}."
        )
    network, schema, preset = ARCHITECTURES[architecture]
    known = [field.name for field in fields(schema)]
    if unknown := settings.keys() - known:
        raise ModelError(
            f"{architecture} has no setting {min(unknown)}. Choose from {', '.join(known)}."
        )
    try:
        return network(classes, TypeAdapter(schema).validate_python({**preset, **settings}))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ModelError(f"{architecture}, setting {fault['loc'][0]}: {fault['msg']}.") from error
