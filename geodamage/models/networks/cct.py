"""The Cross Conv-Transformer. Its branches run once a window, and its fusion once a tile."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from geodamage.models.networks.base import Depth, Encoding, FeatureCount, Network, Size
from geodamage.models.networks.layers import (
    COARSE_WIDTH,
    EVIDENCE_WIDTH,
    CoverDecoder,
    EarlyExit,
    ResNetStem,
    attend,
    attention_weights,
    cover_evidence,
    feed_forward,
    tile_shares,
)

Reach = Literal["window", "grid"]
NEVER = -1e4  # added to a score, it removes the token from a softmax


PAPER = {
    "stem": False,
    "cover": False,
    "kernels": (7, 3, 3),
    "strides": (4, 2, 2),
    "window_widths": (64, 192, 384),
    "window_depths": (1, 4, 16),
    "grid_widths": (64, 192, 384),
    "grid_depths": (1, 2, 10),
    "head_width": 64,
    "group": 4,
    "expansion": 4,
    "fusion_width": 192,
    "fusion_heads": 6,
}


def grouped_attention(qkv: Tensor, heads: int, size: int, reach: Reach) -> Tensor:
    """Self-attention within groups of size x size tokens of a (n, side, side, 3 * width) map.

    A window groups neighbours. A grid groups tokens spread evenly over the whole map.
    """
    side = qkv.shape[1]
    width = qkv.shape[3] // 3
    groups = _groups(side, size, reach)
    order, real = (torch.tensor(a, device=qkv.device) for a in (groups.clip(0), groups >= 0))
    grouped = qkv.flatten(1, 2).index_select(1, order.flatten()).reshape(-1, size**2, 3 * width)
    query, key, value = grouped.chunk(3, -1)
    bias = (~real * NEVER).repeat(len(qkv), 1)[:, None, None] if side % size else None
    mixed = attend(attention_weights(query, key, heads, bias), value).reshape(len(qkv), -1, width)
    back = torch.tensor(groups.ravel().argsort()[-side * side :], device=qkv.device)
    return mixed.index_select(1, back).reshape(-1, side, side, width)


def _groups(side: int, size: int, reach: Reach) -> NDArray[np.int64]:
    """Return a row of token numbers for each group, with -1 where the map had to be padded."""
    count = -(-side // size)
    numbers = np.pad(
        np.arange(side**2).reshape(side, side), (0, count * size - side), constant_values=-1
    )
    if reach == "window":
        return numbers.reshape(count, size, count, size).transpose(0, 2, 1, 3).reshape(-1, size**2)
    return numbers.reshape(size, count, size, count).transpose(1, 3, 0, 2).reshape(-1, size**2)


class ConvTransformerBlock(nn.Module):
    """A transformer block whose queries, keys and values come from 3 x 3 convolutions."""

    def __init__(self, width: int, heads: int, size: int, reach: Reach, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.size = size
        self.reach = reach
        self.norm = nn.LayerNorm(width)
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
                nn.BatchNorm2d(width),
                nn.Conv2d(width, width, 1),
            )
            for _ in "qkv"
        )
        self.out = nn.Linear(width, width)
        self.feed_forward = feed_forward(width, expansion)

    def forward(self, tokens: Tensor) -> Tensor:
        """Tokens are (n, side, side, width)."""
        image = self.norm(tokens).permute(0, 3, 1, 2)
        qkv = torch.cat([project(image) for project in self.projections], 1).permute(0, 2, 3, 1)
        tokens = tokens + self.out(grouped_attention(qkv, self.heads, self.size, self.reach))
        result: Tensor = tokens + self.feed_forward(tokens)
        return result


class Stage(nn.Module):
    """A convolutional token embedding, then blocks."""

    def __init__(self, embedding: nn.Conv2d, blocks: list[ConvTransformerBlock]) -> None:
        super().__init__()
        self.embedding = embedding
        self.norm = nn.LayerNorm(embedding.out_channels)
        self.blocks = nn.Sequential(*blocks)

    def forward(self, image: Tensor) -> Tensor:
        tokens: Tensor = self.blocks(self.norm(self.embedding(image).permute(0, 2, 3, 1)))
        return tokens.permute(0, 3, 1, 2)


class CrossAttention(nn.Module):
    """One branch's class tokens query the other branch's patch tokens (the paper's eq. 1-5)."""

    def __init__(self, own: int, other: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.align = nn.Linear(own, other)
        self.back = nn.Linear(other, own)
        self.norm = nn.LayerNorm(other)
        self.query = nn.Linear(other, width)
        self.key_value = nn.Linear(other, 2 * width)
        self.out = nn.Linear(width, other)

    def forward(self, classes: Tensor, patches: Tensor, masks: Tensor) -> Tensor:
        """Fuse (n, tiles, own) class tokens with (n, tokens, other) patches.

        Masks are (n, tiles, tokens): a class token sees itself and its own tile's patches.
        """
        aligned = self.align(classes)
        both = self.norm(torch.cat([aligned, patches], 1))
        key, value = self.key_value(both).chunk(2, -1)
        index = torch.arange(classes.shape[1], device=classes.device)
        itself = (index[:, None] == index).to(masks.dtype).expand(masks.shape[0], -1, -1)
        allowed = torch.cat([itself, masks], -1)
        bias = torch.where(allowed > 0, allowed.clamp(min=1e-6).log(), NEVER)[:, None]
        weights = attention_weights(self.query(self.norm(aligned)), key, self.heads, bias)
        fused: Tensor = classes + self.back(aligned + self.out(attend(weights, value)))
        return fused


@dataclass(frozen=True)
class CctSettings:
    """The defaults are the compact network. Sequences have one entry a stage."""

    stem: bool = True  # a shared ResNet stem, which the cover map needs
    kernels: tuple[Size, ...] = (1,)
    strides: tuple[Size, ...] = (1,)
    window_widths: tuple[Size, ...] = (128,)
    window_depths: tuple[Depth, ...] = (2,)
    grid_widths: tuple[Size, ...] = (96,)
    grid_depths: tuple[Depth, ...] = (1,)
    head_width: Size = 32
    group: Size = 7  # tokens along a window or a grid
    expansion: Size = 2
    fusion_width: Size = 64
    fusion_heads: Size = 4
    branches: tuple[Reach, ...] = ("window", "grid")
    fusion: Literal["cross-attention", "concatenation"] = "cross-attention"
    cover: bool = True
    cell_features: FeatureCount = 0  # kept beside the cover map
    early_exit: bool = False  # says early whether a window holds any building or ruin

    def __post_init__(self) -> None:
        widths = self.window_widths + self.grid_widths
        stages = [self.strides, self.window_widths, self.window_depths, self.grid_widths]
        if {len(values) for values in [*stages, self.grid_depths]} != {len(self.kernels) or -1}:
            raise ValueError("kernels, strides, widths and depths each need one entry a stage")
        if self.fusion_width % self.fusion_heads or any(w % self.head_width for w in widths):
            raise ValueError("head_width must divide each width, and fusion_heads fusion_width")
        token_px = math.prod(self.strides) * (16 if self.stem else 1)
        if token_px not in (8, 16, 32) or not all(kernel % 2 for kernel in self.kernels):
            raise ValueError("kernels must be odd, and strides give a token every 8, 16 or 32 px")
        if self.cover and not (self.stem and token_px == 16):
            raise ValueError("the cover map needs the stem, and strides of 1")
        if self.early_exit and not (self.cover and self.cell_features):
            raise ValueError("the early exit needs the cover map, and cell_features")
        if not self.branches:
            raise ValueError("branches must name window, grid or both")


def _branch(settings: CctSettings, reach: Reach) -> nn.Sequential:
    widths, depths = (getattr(settings, f"{reach}_{name}") for name in ("widths", "depths"))
    inputs = [COARSE_WIDTH if settings.stem else 3, *widths[:-1]]
    stages = []
    for before, width, depth, kernel, stride in zip(
        inputs, widths, depths, settings.kernels, settings.strides, strict=True
    ):
        shape = (width, width // settings.head_width, settings.group, reach, settings.expansion)
        blocks = [ConvTransformerBlock(*shape) for _ in range(depth)]
        stages.append(Stage(nn.Conv2d(before, width, kernel, stride, kernel // 2), blocks))
    return nn.Sequential(*stages)


class CrossConvTransformer(Network):
    def __init__(self, classes: int, settings: CctSettings) -> None:
        widths = [getattr(settings, f"{reach}_widths")[-1] for reach in settings.branches]
        super().__init__(sum(widths) + EVIDENCE_WIDTH * settings.cover, classes, hidden=64)
        self.stem = ResNetStem() if settings.stem else None
        self.branches = nn.ModuleList(_branch(settings, reach) for reach in settings.branches)
        self.class_tokens = nn.ParameterList(torch.zeros(width) for width in widths)
        crossed = len(widths) == 2 and settings.fusion == "cross-attention"
        self.fusions = nn.ModuleList(
            CrossAttention(own, other, settings.fusion_width, settings.fusion_heads)
            for own, other in zip(widths, widths[::-1], strict=True)
            if crossed
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths)
        self.decoder = CoverDecoder(sum(widths), settings.cell_features) if settings.cover else None
        self.early_exit = EarlyExit() if settings.early_exit else None
        self.cover_path = ("stem", "branches", "decoder") + ("early_exit",) * settings.early_exit

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        early, fine, coarse = self.stem(images) if self.stem else (images,) * 3
        tokens = torch.cat([branch(coarse) for branch in self.branches], 1)
        widths = [len(token) for token in self.class_tokens]
        patches = tokens.flatten(2).transpose(1, 2).split(widths, -1)

        # A tile's class token starts from its own patches, so branches need not know the tiles.
        inside, shares = tile_shares(masks, tokens.shape[-1])
        classes = [t + shares @ own for t, own in zip(self.class_tokens, patches, strict=True)]
        if self.fusions:
            pairs = zip(self.fusions, classes, patches[::-1], strict=True)
            classes = [fuse(own, other, inside) for fuse, own, other in pairs]
        parts = [norm(token) for norm, token in zip(self.norms, classes, strict=True)]

        if self.decoder is None:
            return Encoding(torch.cat(parts, -1), None, tokens)
        cover, features = self.decoder(fine, tokens)
        evidence = cover_evidence(cover.detach() if self.training else cover, masks)
        early_cover = self.early_exit(early) if self.early_exit else None
        return Encoding(torch.cat([*parts, evidence], -1), cover, tokens, features, early_cover)
