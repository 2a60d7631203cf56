"""Layers that the networks share: attention, ResNet-18's stem, and the cover map's decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import BUILDING, COVER, RUBBLE, UNSEEN

EARLY_WIDTH = 64
FINE_WIDTH = 128
COARSE_WIDTH = 256

EVIDENCE_WIDTH = 6
DECODER_WIDTH = 48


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


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        shrink = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*(shrink if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(change + self.downsample(x))


def _layer(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(Residual(inputs, width), Residual(width, width))


class ResNetStem(nn.Module):
    """Without `coarse` it ends after the second layer, and its last two maps are the same."""

    def __init__(self, coarse: bool = True) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, EARLY_WIDTH, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(EARLY_WIDTH)
        self.layer1 = _layer(EARLY_WIDTH, EARLY_WIDTH)
        self.layer2 = _layer(EARLY_WIDTH, FINE_WIDTH)
        self.layer3 = _layer(FINE_WIDTH, COARSE_WIDTH) if coarse else nn.Identity()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the early, fine and coarse maps, with a token every 4, 8 and 16 pixels."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        early = self.layer1(x)
        fine = self.layer2(early)
        return early, fine, self.layer3(fine)


def _convolution(inputs: int, width: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]


class CoverDecoder(nn.Module):
    """Draws the cover map from the stem's fine features and a transformer's 14 x 14 tokens."""

    def __init__(self, context: int, features: int, width: int = DECODER_WIDTH) -> None:
        super().__init__()
        self.fine = nn.Conv2d(FINE_WIDTH, width, 1)
        self.context = nn.Conv2d(context, width, 1)
        self.draw = nn.Sequential(
            nn.ReLU(), *_convolution(width, width), nn.Conv2d(width, len(COVER), 1)
        )
        # Not trained: set afterwards to the main components of the last hidden layer.
        self.summary = nn.Conv2d(width, features, 1).requires_grad_(False) if features else None

    def forward(self, fine: Tensor, context: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return each cell's logits, and its features if any are kept."""
        hidden = self.fine(fine) + F.interpolate(self.context(context), scale_factor=2.0)
        *layers, classifier = self.draw
        for layer in layers:
            hidden = layer(hidden)
        return classifier(hidden), self.summary(hidden) if self.summary else None


class EarlyExit(nn.Sequential):
    """Draws a coarse cover map from the stem's first layer, with 40% of the network's work."""

    def __init__(self, width: int = DECODER_WIDTH) -> None:
        super().__init__(
            *_convolution(EARLY_WIDTH, width, stride=2),
            *_convolution(width, width, stride=2),
            *_convolution(width, width),
            nn.Conv2d(width, len(COVER), 1),
        )


def cover_evidence(cover: Tensor, masks: Tensor) -> Tensor:
    """Sum up the cover map under each mask, so that the head need not learn to count."""
    sums = (masks.flatten(2) @ cover.softmax(1).flatten(2).transpose(1, 2)).float()
    building = sums[..., BUILDING]
    rubble = sums[..., RUBBLE]
    unseen = sums[..., UNSEEN]
    built = building + rubble
    area = sums.sum(-1) + 1e-3
    rate = rubble / (built + 0.1)
    odds = ((rubble + 0.5) / (building + 0.5)).log()
    return torch.stack(
        [8 * rate - 4, odds, built.log1p(), area.log1p(), built / area, unseen / area], -1
    )


def tile_shares(masks: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return how much of each of side x side tokens is in each tile, and its part of the tile."""
    inside = F.avg_pool2d(masks, masks.shape[-1] // side).flatten(2)
    return inside, inside / (inside.sum(-1, keepdim=True) + 1e-6)
