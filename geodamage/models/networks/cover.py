"""The layers that draw a cover map, which both of the papers' networks can carry."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import BUILDING, COVER, RUBBLE, UNSEEN
from geodamage.models.networks.resnet_stem import EARLY_WIDTH, FINE_WIDTH

EVIDENCE_WIDTH, DECODER_WIDTH = 6, 48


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
    building, rubble, unseen = sums[..., BUILDING], sums[..., RUBBLE], sums[..., UNSEEN]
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
