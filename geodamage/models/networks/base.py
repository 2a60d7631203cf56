"""What every architecture gives: a vector a tile, and the head that turns it into classes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import WINDOW_PX
from geodamage.models.card import MEAN, STD
from geodamage.models.head import DROPOUT


class Encoding(NamedTuple):
    vectors: Tensor  # (windows, tiles, width)
    cover: Tensor | None  # (windows, 4, 28, 28) logits, from networks that draw a cover map
    tokens: Tensor  # the last feature map, to distil into: one a window, or one a tile


class Network(nn.Module):
    """An encoder and a head. Subclasses define encode."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, classes: int, hidden: int, dropout: float = DROPOUT) -> None:
        super().__init__()
        # Repeated along a row of pixels, as ONNX Runtime is slow to broadcast three values.
        self.register_buffer("mean", 255 * torch.tensor(MEAN * WINDOW_PX), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(STD * WINDOW_PX), persistent=False)
        self.dropout = dropout
        # models.head runs these same layers in NumPy.
        self.head = nn.Sequential(
            nn.Linear(width, hidden),
            nn.GELU("tanh"),
            nn.Dropout(dropout),
            nn.Linear(hidden, classes),
        )

    def forward(self, windows: Tensor, masks: Tensor) -> Encoding:
        """Encode (n, 224, 224, 3) windows of 0-255 under (n, tiles, 28, 28) masks of 0-1."""
        rows = (windows.flatten(2).float() - self.mean) / self.std
        return self.encode(rows.view_as(windows).permute(0, 3, 1, 2), masks)

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        raise NotImplementedError


class TileNetwork(Network):
    """A network that cannot share a window: it sees each tile alone, blanked outside its mask."""

    def __init__(self, width: int, classes: int, hidden: int, dropout: float, size: int) -> None:
        super().__init__(width, classes, hidden, dropout)
        self.size = size

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        if self.size != WINDOW_PX:
            images = F.interpolate(images, size=self.size, mode="bilinear")
        shown = F.interpolate(masks.clamp(max=1), size=self.size, mode="bilinear")
        vectors, tokens = self.encode_tiles((images[:, None] * shown[:, :, None]).flatten(0, 1))
        return Encoding(vectors.unflatten(0, masks.shape[:2]), None, tokens)

    def encode_tiles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return a vector and a map of tokens for each image."""
        raise NotImplementedError
