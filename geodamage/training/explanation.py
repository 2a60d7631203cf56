"""What a network looked at: Grad-CAM, saliency, attention and scale weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.models.networks.base import Network
from geodamage.models.networks.layers import CoverDecoder
from geodamage.models.networks.ms_slca_vit import MsSlcaVit, SlcaBlock
from geodamage.training.samples import Sample

Array = NDArray[Any]


@contextmanager
def listening(*modules: nn.Module | None) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Collect the first input and the output of every call to the modules."""
    heard: list[tuple[Tensor, Tensor]] = []
    hooks = [
        m.register_forward_hook(lambda _, given, result: heard.append((given[0], result)))
        for m in modules
        if m is not None
    ]
    try:
        yield heard
    finally:
        for hook in hooks:
            hook.remove()


def gradient_maps(network: Network, sample: Sample, target: int) -> dict[str, Array]:
    """Return Grad-CAM and saliency for one class, against the others."""
    window = torch.tensor(sample.window[None]).float().requires_grad_()
    # A ViT's last patch tokens never reach its class token, so those a block earlier serve.
    blocks = [
        m for m in network.modules() if isinstance(m, SlcaBlock) or type(m).__name__ == "ViTLayer"
    ]
    # A head that reads a cover map heeds little else, so there the map's last hidden layer serves.
    drawing = [m.draw[-1] for m in network.modules() if isinstance(m, CoverDecoder)]
    with listening(*(drawing or blocks[-1:])) as heard:
        vectors, _, tokens, *_ = network(window, torch.tensor(sample.masks[None]))
    logits = network.head(vectors)[0, 0]
    layer = heard[0][0] if heard else tokens
    slope, saliency = torch.autograd.grad(logits[target] - logits.mean(), [layer, window])
    if blocks and not drawing:
        side = tokens.shape[-1]
        layer, slope = (
            x[:, 1 : 1 + side**2].transpose(1, 2).unflatten(2, (side, side)) for x in (layer, slope)
        )
    # Gradients are pooled over the tile alone, and the map kept to it: the rest had no say.
    inside = F.adaptive_avg_pool2d(torch.tensor(sample.masks[None]), layer.shape[-1])
    cam = ((slope * inside).mean((2, 3), keepdim=True) * layer).sum(1).relu() * inside[0]
    return {
        "Grad-CAM": cam[0].detach().numpy(),
        "Saliency": ndimage.gaussian_filter(saliency[0].abs().amax(-1).numpy(), 1.5),
    }


@torch.no_grad()
def attention_maps(network: MsSlcaVit, sample: Sample) -> dict[str, Array]:
    """Return where each stream's class token looked, averaged over heads and blocks."""
    blocks = [block for block in network.blocks if isinstance(block, SlcaBlock)]
    streams = {
        "Scene stream attention": [block.scene.own.weights for block in blocks],
        "Local stream attention": [block.local.cross.weights for block in blocks if block.local],
    }
    sides = [network.size // patch for patch in network.settings.patches]
    maps = {}
    for name, layers in streams.items():
        with listening(*layers) as heard:
            network(torch.tensor(sample.window[None]), torch.tensor(sample.masks[None]))
        if heard:
            weights = torch.cat([result[0, :, 0, 1:] for _, result in heard]).mean(0)
            scales = zip(weights.split([side**2 for side in sides]), sides, strict=True)
            spread = [
                F.interpolate(w.view(1, 1, side, side) * side**2, size=sides[0])
                for w, side in scales
            ]
            maps[name] = torch.cat(spread).sum((0, 1)).numpy()
    return maps


@contextmanager
def scale_weights(network: Network) -> Iterator[dict[str, Array]]:
    """Fill a dictionary with each scale's weight for every image seen meanwhile."""
    found: dict[str, Array] = {}
    with listening(network.tokenizer.gate if isinstance(network, MsSlcaVit) else None) as heard:
        yield found
    if heard and isinstance(network, MsSlcaVit):
        weights = torch.cat([result for _, result in heard]).detach().float().numpy()
        found.update(
            {f"{patch} px": weights[:, i] for i, patch in enumerate(network.settings.patches)}
        )
