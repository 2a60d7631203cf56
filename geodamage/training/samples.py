"""Training samples: one window with its targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import special

from geodamage.classes import (
    BUILDING,
    MODERATE_FROM,
    RUBBLE,
    SEVERE_ABOVE,
    UNSEEN,
    WINDOW_CELLS,
)

Cells = NDArray[np.float32]

Floats = NDArray[np.float32]

TILES = 8  # a window
SMALL_TILE_CELLS = 30


def half_plane(rng: Generator, size: int) -> NDArray[np.bool_]:
    """Return one side of a random straight line through a square."""
    angle = rng.uniform(0, 2 * np.pi)
    row, column = rng.uniform(0.1, 0.9, 2) * size
    rows, columns = np.ogrid[:size, :size]
    side: NDArray[np.bool_] = (rows - row) * np.sin(angle) + (columns - column) * np.cos(angle) > 0
    return side


def random_tiles(cover: Cells, rng: Generator) -> Floats:
    """Cut the window as streets might. Tiles that hold rubble are favoured, as they are rare."""
    sides = np.array([half_plane(rng, WINDOW_CELLS) for _ in range(5)])
    tiles = []
    for lines in (sides[:1], sides[1:3], sides):
        pieces = np.tensordot(2 ** np.arange(len(lines)), lines, 1)
        tiles += [pieces == piece for piece in np.unique(pieces)]
    masks = np.array([np.ones_like(tiles[0]), *tiles], np.float32)
    area = masks.sum((1, 2))
    rubble = (masks * cover[..., RUBBLE]).sum((1, 2)) / area
    chances = np.minimum(area, SMALL_TILE_CELLS) * (0.15 + rubble).astype(np.float64)
    return masks[rng.choice(len(masks), TILES, p=chances / chances.sum())]


def tile_classes(masks: Floats, cover: Cells) -> Floats:
    """Grade each tile by its rubble, softly: a rate near a boundary could be either class."""
    sums = np.tensordot(masks, cover, 2)
    built = sums[:, BUILDING] + sums[:, RUBBLE]
    rate = sums[:, RUBBLE] / (built + 1e-6)
    moderate, severe = (special.expit((rate - cut) / 0.05) for cut in (MODERATE_FROM, SEVERE_ABOVE))
    solid = np.tensordot(masks, cover[..., BUILDING] + cover[..., RUBBLE] > 0.4, 2)
    present = np.clip(solid / 3, 0, 1)
    classes = np.stack([1 - moderate, moderate - severe, severe], -1) * present[:, None]
    known = sums[:, :UNSEEN].sum(-1) / masks.sum((1, 2))
    return np.asarray((np.c_[classes, 1 - present] * known[:, None] ** 2).astype(np.float32))


class Sample(NamedTuple):
    window: NDArray[np.uint8]  # (224, 224, 3)
    masks: NDArray[np.float32]  # (tiles, 28, 28)
    classes: NDArray[np.float32]  # (tiles, classes); a row's sum is its weight
    cover: NDArray[np.float32] | None = None  # (28, 28, 4); a cell's sum is its weight
    features: NDArray[np.float32] | None = None  # (14, 14, width), from a teacher; 0 if unknown


Sampler = Callable[[np.random.Generator], Sample]
