"""The parts of a Cross Conv-Transformer: conv embedding, window and grid attention, fusion."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from geodamage.models.networks.attention import attend, attention_weights, feed_forward

Reach = Literal["window", "grid"]
NEVER = -1e4  # added to a score, it removes the token from a softmax


def grouped_attention(qkv: Tensor, heads: int, size: int, reach: Reach) -> Tensor:
    """Self-attention within groups of size x size tokens of a (n, side, side, 3 * width) map.

    A window groups neighbours. A grid groups tokens spread evenly over the whole map.
    """
    side, width = qkv.shape[1], qkv.shape[3] // 3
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
        self.heads, self.size, self.reach = heads, size, reach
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
        self.align, self.back = nn.Linear(own, other), nn.Linear(other, own)
        self.norm = nn.LayerNorm(other)
        self.query, self.key_value = nn.Linear(other, width), nn.Linear(other, 2 * width)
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
