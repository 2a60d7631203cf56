"""What every architecture gives: a vector a tile, and the head that turns it into classes."""

from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import BUILDING, RUBBLE, WINDOW_PX
from geodamage.models.card import MEAN, STD
from geodamage.models.head import DROPOUT
from geodamage.models.networks.layers import DECODER_WIDTH, CoverDecoder, ResNetStem

# The kinds of number in an architecture's settings.
Size = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]
FeatureCount = Annotated[int, Field(ge=0, le=DECODER_WIDTH)]


class Encoding(NamedTuple):
    vectors: Tensor  # (windows, tiles, width)
    cover: Tensor | None  # (windows, 4, 28, 28) logits, from networks that draw a cover map
    tokens: Tensor  # the last feature map, to distil into: one a window, or one a tile
    features: Tensor | None = None  # (windows, features, 28, 28): what else it knows of each cell
    early_cover: Tensor | None = None  # (windows, 4, 14, 14) logits, from an early exit

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """What an encoder returns, in the order of `Encoded`, as far as the network has it."""
        probabilities = None if self.cover is None else self.cover.softmax(1)
        built = None
        if self.early_cover is not None:
            built = self.early_cover.softmax(1)[:, BUILDING : RUBBLE + 1].sum(1).amax((1, 2))
        parts = self.vectors, probabilities, self.features, built
        return tuple(part for part in parts if part is not None)


class HeadLayers(nn.Sequential):
    """The layers that models.head runs in NumPy."""

    direct: Tensor  # learned by `refit` alone

    def __init__(self, width: int, hidden: int, classes: int, dropout: float) -> None:
        layers = nn.Linear(width, hidden), nn.GELU("tanh"), nn.Dropout(dropout)
        super().__init__(*layers, nn.Linear(hidden, classes))
        self.register_buffer("direct", torch.zeros(classes, width), persistent=False)

    def forward(self, vectors: Tensor) -> Tensor:
        logits: Tensor = super().forward(vectors)  # type: ignore[no-untyped-call]
        return logits + vectors @ self.direct.T


class Network(nn.Module):
    """An encoder and a head. Subclasses define encode."""

    mean: Tensor
    std: Tensor
    stem: ResNetStem | None
    decoder: CoverDecoder | None
    cover_path: tuple[str, ...] = ()  # the parts that draw the cover map, where there is one

    def __init__(self, width: int, classes: int, hidden: int, dropout: float = DROPOUT) -> None:
        super().__init__()
        # Repeated along a row of pixels, as ONNX Runtime is slow to broadcast three values.
        self.register_buffer("mean", 255 * torch.tensor(MEAN * WINDOW_PX), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(STD * WINDOW_PX), persistent=False)
        self.stem = self.decoder = None
        self.dropout = dropout
        self.head = HeadLayers(width, hidden, classes, dropout)

    def forward(self, windows: Tensor, masks: Tensor) -> Encoding:
        """Encode (n, 224, 224, 3) windows of 0-255 under (n, tiles, 28, 28) masks of 0-1."""
        return self.encode(self.normalised(windows), masks)

    def normalised(self, windows: Tensor) -> Tensor:
        rows = (windows.flatten(2).float() - self.mean) / self.std
        return rows.view_as(windows).permute(0, 3, 1, 2)

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        raise NotImplementedError


class TileNetwork(Network):
    """A network that cannot share a window: it sees each tile alone, blanked outside its mask."""

    def __init__(self, width: int, classes: int, hidden: int, dropout: float, size: int) -> None:
        super().__init__(width, classes, hidden, dropout)
        self.size = size

    def encode(self, images: Tensor, masks: Tensor) -> Encoding:
        images = self.resized(images)
        shown = self.resized(masks.clamp(max=1))
        vectors, tokens = self.encode_tiles((images[:, None] * shown[:, :, None]).flatten(0, 1))
        return Encoding(vectors.unflatten(0, masks.shape[:2]), None, tokens)

    def resized(self, images: Tensor) -> Tensor:
        if images.shape[-1] == self.size:
            return images
        resized: Tensor = F.interpolate(images, size=self.size, mode="bilinear")
        return resized

    def encode_tiles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return a vector and a map of tokens for each image."""
        raise NotImplementedError
