"""A model folder as a torch network."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load
from torch.nn.utils.rnn import pad_sequence

from geodamage.models.encoder import Encoded, Encoder
from geodamage.models.folder import Model
from geodamage.models.head import Floats, Head
from geodamage.models.networks import build_network
from geodamage.models.networks.base import Network

BATCH = 16


def load_network(model: Model) -> Network:
    card, head = model.card, model.head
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
