"""The architectures, and a model folder as a torch network. Only these need torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import load
from torch.nn.utils.rnn import pad_sequence

from geodamage.errors import ModelError
from geodamage.limits import MODEL_WEIGHTS
from geodamage.models.folder import Model
from geodamage.models.head import Floats, Head
from geodamage.models.networks.base import Network
from geodamage.models.networks.baselines import FAMILIES, Baseline, BaselineSettings
from geodamage.models.networks.cct import PAPER, CctSettings, CrossConvTransformer
from geodamage.models.networks.ms_slca_vit import MsSlcaVit, SlcaSettings
from geodamage.models.runtime import Encoded, Encoder

# Each name is a network, its settings, and the values that make it this variant.
ARCHITECTURES: dict[str, tuple[Callable[[int, Any], Network], type, Mapping[str, Any]]] = {
    "cct": (CrossConvTransformer, CctSettings, {}),
    "cct-paper": (CrossConvTransformer, CctSettings, PAPER),
    "ms-slca-vit": (MsSlcaVit, SlcaSettings, {}),
    **{family: (Baseline, BaselineSettings, {"family": family}) for family in FAMILIES},
}

BATCH = 16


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


def load_network(model: Model) -> Network:
    card = model.card
    head = model.head
    network = build_network(card.architecture, len(card.classes), card.settings)
    layers = {"0.weight": head.hidden_weight, "0.bias": head.hidden_bias}
    layers |= {"3.weight": head.weight, "3.bias": head.bias}
    network.load_state_dict(
        load(model.weights)
        | {f"head.{name}": torch.tensor(array) for name, array in layers.items()}
    )
    network.head.direct = torch.tensor(head.direct)
    return network.eval()


def head_of(network: Network) -> Head:
    layers = network.head.state_dict()
    a, b, c, d = (
        layers[f"{i}.{name}"].cpu().numpy().copy() for i in (0, 3) for name in ("weight", "bias")
    )
    return Head(a, b, c, d, network.head.direct.cpu().numpy().copy())


def torch_encoder(model: Model, device: str) -> Encoder:
    network = load_network(model).to(device)

    @torch.inference_mode()
    def encode(windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]) -> list[Encoded]:
        encoded = []
        for start in range(0, len(windows), BATCH):
            tiles = [torch.tensor(mask) for mask in masks[start : start + BATCH]]
            pixels = torch.tensor(np.stack(windows[start : start + BATCH]), device=device)
            encoding = network(pixels, pad_sequence(tiles, batch_first=True).to(device))
            outputs = [output.cpu().numpy() for output in encoding.outputs]
            for own, vectors, *maps in zip(tiles, *outputs, strict=True):
                encoded.append(Encoded(vectors[: len(own)], *maps))
        return encoded

    return encode
