"""Attention in plain steps: quicker in bfloat16 on a processor, and open to `explain`."""

import torch
from torch import Tensor, nn


def attention_weights(query: Tensor, key: Tensor, heads: int, bias: Tensor | None = None) -> Tensor:
    """Return (n, heads, queries, keys) weights for (n, tokens, width) queries and keys."""
    query, key = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key))
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
    return torch.softmax(scores if bias is None else scores + bias, -1)


def attend(weights: Tensor, value: Tensor) -> Tensor:
    """Mix (n, keys, width) values by attention weights into (n, queries, width)."""
    value = value.unflatten(-1, (weights.shape[1], -1)).transpose(1, 2)
    return (weights @ value).transpose(1, 2).flatten(2)


def feed_forward(width: int, expansion: int) -> nn.Sequential:
    wide = width * expansion
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width)
    )
