"""A cell is judged by the ground around it, so each chunk is read with a margin around it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geodamage.classes import CELL_M
from geodamage.inference.cover_map import CoverMap
from geodamage.inference.layout import MARGIN_CELLS, Layout
from geodamage.inference.store import ChunkStore, EncodedChunk, corner_of
from geodamage.inference.windows import Corner, chunk_step_m
from geodamage.models.card import Calibration

HELD_CHUNKS = 16  # enough to load each only three times, going down one column after another
Patch = tuple[int, int, NDArray[np.bool_]]  # the top row and left column, and the cells to take


def corners_around(corner: Corner, stride: int) -> list[Corner]:
    """Return the corners of a chunk's eight neighbours."""
    west, north = corner
    step = chunk_step_m(stride)
    return [(west + x, north + y) for x, y in product((-step, 0, step), repeat=2) if x or y]


def with_margins(
    corners: Collection[Corner], load: Callable[[Corner], EncodedChunk]
) -> Iterator[EncodedChunk]:
    """Yield the chunks of one map in the same order, each with its margin."""
    load = lru_cache(HELD_CHUNKS)(load)
    for corner in corners:
        chunk = load(corner)
        around = [load(near) for near in corners_around(corner, chunk.stride) if near in corners]
        yield with_margin(chunk, around)


def stored_with_margins(store: ChunkStore, keys: Sequence[str]) -> Iterator[EncodedChunk]:
    """The same for stored chunks. Only a few are held at once."""
    by_corner = {corner_of(key): key for key in keys}
    return with_margins(by_corner, lambda corner: store.load(by_corner[corner]))


def with_margin(chunk: EncodedChunk, neighbours: Sequence[EncodedChunk]) -> EncodedChunk:
    """Widen a chunk's cover maps by MARGIN_CELLS on each side. Its tiles stay where they are."""
    west = chunk.cover.west - MARGIN_CELLS * CELL_M
    north = chunk.cover.north + MARGIN_CELLS * CELL_M
    size = chunk.cover.size + 2 * MARGIN_CELLS
    parts = [chunk, *neighbours]
    patches = [
        (
            round((north - part.cover.north) / CELL_M),
            round((part.cover.west - west) / CELL_M),
            part.own | (part is chunk),
        )
        for part in parts
    ]

    def joined(maps: Sequence[CoverMap | None]) -> CoverMap:
        names = [name for name in vars(chunk.cover) if name not in ("west", "north")]
        layers = {
            name: _mosaic([getattr(one, name, None) for one in maps], patches, size)
            for name in names
        }
        return CoverMap(west, north, **layers)

    earlier = [part.before for part in parts]
    return replace(
        chunk,
        cover=joined([part.cover for part in parts]),
        before=joined(earlier) if any(earlier) else None,
        plots=_mosaic([part.plots for part in parts], patches, size),
        tiles=replace(chunk.tiles, windows=chunk.tiles.windows + MARGIN_CELLS),
        margin=MARGIN_CELLS,
    )


def _mosaic(
    layers: Sequence[NDArray[Any] | None], patches: Sequence[Patch], size: int
) -> NDArray[Any]:
    """Lay (..., rows, columns) layers on a square of zeros, each over those before it."""
    # A chunk in which no window was run has no features, and one may have no earlier image.
    fullest = max((layer for layer in layers if layer is not None), key=np.size)
    mosaic = np.zeros((*fullest.shape[:-2], size, size), fullest.dtype)
    for layer, (top, left, taken) in zip(layers, patches, strict=True):
        if layer is not None and layer.size:
            shown = np.s_[max(-top, 0) : size - top, max(-left, 0) : size - left]
            place = np.s_[max(top, 0) : top + len(taken), max(left, 0) : left + len(taken)]
            np.copyto(mosaic[..., *place], layer[..., *shown], where=taken[shown])
    return mosaic


@dataclass(frozen=True)
class StoredCover:
    """The chunks of one map, with its layout and the calibration that it was made with."""

    store: ChunkStore
    keys: Sequence[str]
    layout: Layout
    calibration: Calibration

    def chunks(self) -> Iterator[EncodedChunk]:
        """Yield the chunks one at a time, each with its margin."""
        return stored_with_margins(self.store, self.keys)
