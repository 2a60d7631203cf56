"""Pretrained weights from the Hugging Face hub, for training only. Mapping needs none of this."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.models.card import MEAN, STD
from geodamage.models.networks.base import Network
from geodamage.models.networks.baselines import Baseline
from geodamage.models.networks.layers import attend, attention_weights
from geodamage.models.networks.ms_slca_vit import MsSlcaVit, SlcaSettings, Stream
from geodamage.training.samples import Sampler

VIT_TINY = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
WIDTH = 192
DEPTH = 12
HEAD_WIDTH = 64
PATCH_PX = 16
SIDE = 14
Weights = Mapping[str, Tensor]
Linear = tuple[Tensor, Tensor]  # a weight and a bias

RESNET = "timm/resnet18.a1_in1k"
NARROWING_WINDOWS = 64


def can_narrow(settings: SlcaSettings) -> bool:
    return settings.width == settings.heads * HEAD_WIDTH <= WIDTH and settings.depth <= DEPTH


@torch.no_grad()
def narrow_into(network: MsSlcaVit, vit: Weights, windows: Tensor) -> None:
    """Set the network's weights. The windows show which components of a token matter."""
    settings = network.settings
    images = network.normalised(windows)
    basis = _basis(vit_tokens(vit, images, settings.depth), settings.width)
    _narrow_tokenizer(network, vit, basis, network.resized(images))
    for index, block in enumerate(network.blocks):
        for stream in block.children():
            assert isinstance(stream, Stream)
            _narrow_block(stream, vit, f"blocks.{index}", basis)
            if settings.local_stream:
                stream.cross.out.weight *= 0.1  # it has no pretrained twin, so it starts quietly


def vit_tokens(vit: Weights, images: Tensor, depth: int) -> Iterator[Tensor]:
    """Yield ViT-Tiny's tokens before each of its first blocks, and after the last of them."""
    patches = F.conv2d(images, *_embedding(vit), PATCH_PX).flatten(2).mT
    tokens = torch.cat([vit["cls_token"].expand(len(images), -1, -1), patches], 1)
    tokens = tokens + vit["pos_embed"]
    for block in (f"blocks.{index}" for index in range(depth)):
        yield tokens
        mixed = F.linear(_plain(tokens), *_reader(vit, block, "norm1", "attn.qkv"))
        query, key, value = mixed.chunk(3, -1)
        mixed = attend(attention_weights(query, key, WIDTH // HEAD_WIDTH), value)
        tokens = tokens + F.linear(mixed, *_layer(vit, f"{block}.attn.proj"))
        hidden = F.gelu(F.linear(_plain(tokens), *_reader(vit, block, "norm2", "mlp.fc1")))
        tokens = tokens + F.linear(hidden, *_layer(vit, f"{block}.mlp.fc2"))
    yield tokens


def _plain(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, (WIDTH,))


def _layer(vit: Weights, name: str) -> Linear:
    return vit[f"{name}.weight"], vit[f"{name}.bias"]


def _reader(vit: Weights, block: str, norm: str, name: str) -> Linear:
    """Fold a layer norm's gain and offset into the layer that reads it."""
    gain, offset = _layer(vit, f"{block}.{norm}")
    weight, bias = _layer(vit, f"{block}.{name}")
    return weight * gain, bias + weight @ offset


def _embedding(vit: Weights) -> Linear:
    """Return the patch embedding for our images. ViT-Tiny's own run from -1 to 1."""
    weight, bias = _layer(vit, "patch_embed.proj")
    gain = 2 * torch.tensor(STD)
    offset = 2 * torch.tensor(MEAN) - 1
    return weight * gain[:, None, None], bias + weight.sum((2, 3)) @ offset


def _basis(layers: Iterator[Tensor], width: int) -> Tensor:
    """Return a (width, 192) projection onto the tokens' main components.

    A layer norm takes away a token's mean, so no component is put along that direction.
    """
    tokens = torch.cat([_plain(layer).flatten(0, 1) for layer in layers])
    components = torch.linalg.eigh(tokens.T @ tokens)[1][:, 1 - width :]
    axes = torch.linalg.qr(torch.cat([torch.ones(width, 1), torch.randn(width, width - 1)], 1))[0]
    basis: Tensor = axes[:, 1:] @ components.T
    return basis


def _narrow_tokenizer(network: MsSlcaVit, vit: Weights, basis: Tensor, images: Tensor) -> None:
    weight, bias = _embedding(vit)
    tokenizer = network.tokenizer
    positions = [vit["pos_embed"][0, :1]]
    grid = vit["pos_embed"][:, 1:].mT.unflatten(2, (SIDE, SIDE))
    gain = len(tokenizer.patches) if tokenizer.gate else 1  # an even gate divides by this
    for patch, branch in tokenizer.patches.items():
        # Each scale's filters answer as ViT-Tiny's would to the patch resized to 16 pixels.
        pixels = torch.eye(patch**2).view(-1, 1, patch, patch)
        resize = F.interpolate(pixels, PATCH_PX, mode="bicubic", antialias=True).flatten(1)
        filters = torch.einsum("wv,vck,pk->wcp", basis, weight.flatten(2), resize)
        branch.embed.weight.copy_(filters.view_as(branch.embed.weight))
        branch.shortcut.weight.zero_()
        variance, mean = torch.var_mean(branch.embed(images), (0, 2, 3))
        _set(branch.norm, gain * (variance + branch.norm.eps).sqrt(), gain * (mean + basis @ bias))
        branch.norm.running_mean = mean
        branch.norm.running_var = variance
        places = F.interpolate(grid, network.size // patch, mode="bicubic")
        positions.append(places[0].flatten(1).T)
    if tokenizer.gate:
        for values in tokenizer.gate[-2].parameters():
            values.zero_()
    network.class_token.copy_(vit["cls_token"] @ basis.T)
    network.positions.copy_(torch.cat(positions) @ basis.T)


def _narrow_block(stream: Stream, vit: Weights, block: str, basis: Tensor) -> None:
    width = len(basis)
    back = basis.T * (WIDTH / width) ** 0.5  # a layer norm's output is as long as its width's root

    def read(norm: str, name: str) -> Linear:
        weight, bias = _reader(vit, block, norm, name)
        return weight @ back, bias

    def write(name: str) -> Linear:
        weight, bias = _layer(vit, f"{block}.{name}")
        return basis @ weight, basis @ bias

    qkv, qkv_bias = read("norm1", "attn.qkv")
    out, out_bias = write("attn.proj")
    heads = torch.arange(WIDTH).view(-1, HEAD_WIDTH)
    strength = torch.stack([(out[:, head] @ qkv[2 * WIDTH + head]).norm() for head in heads])
    kept = heads[strength.topk(width // HEAD_WIDTH).indices].ravel()
    key_value = torch.cat([kept + WIDTH, kept + 2 * WIDTH])
    _set(stream.own.query, qkv[kept], qkv_bias[kept])
    _set(stream.own.key_value, qkv[key_value], qkv_bias[key_value])
    _set(stream.own.out, out[:, kept], out_bias)

    up, up_bias = read("norm2", "mlp.fc1")
    down, down_bias = write("mlp.fc2")
    kept = (up.norm(dim=1) * down.norm(dim=0)).topk(4 * width).indices
    _set(stream.feed_forward[1], up[kept], up_bias[kept])
    _set(stream.feed_forward[3], down[:, kept], down_bias)


def _set(layer: nn.Module, weight: Tensor, bias: Tensor) -> None:
    layer.load_state_dict({"weight": weight, "bias": bias}, strict=False)


def load_pretrained(network: Network, sampler: Sampler) -> str | None:
    """Load ImageNet weights where they exist and can be had, and return their name."""
    loaded = []
    with suppress(ImportError, OSError):  # no extra, or offline: the card and the report say so
        if network.stem:
            weights = _download(RESNET)
            network.stem.load_state_dict(
                {name: weights[name] for name in network.stem.state_dict()}
            )
            loaded.append(RESNET)
        if isinstance(network, MsSlcaVit) and can_narrow(network.settings):
            weights = _download(VIT_TINY)
            rng = np.random.default_rng(0)
            windows = np.stack([sampler(rng).window for _ in range(NARROWING_WINDOWS)])
            narrow_into(network, weights, torch.tensor(windows))
            loaded.append(VIT_TINY)
        if isinstance(network, Baseline) and network.repository:
            from transformers import AutoModel, logging

            logging.set_verbosity_error()  # it would list the classifier that we leave behind
            logging.disable_progress_bar()
            trained = AutoModel.from_pretrained(
                network.repository, use_safetensors=True, **network.options
            )
            network.backbone.load_state_dict(trained.state_dict())
            loaded.append(network.repository)
    return ", ".join(loaded) or None


def _download(repository: str) -> dict[str, torch.Tensor]:
    from huggingface_hub import hf_hub_download  # an extra

    return load_file(hf_hub_download(repository, "model.safetensors"))
