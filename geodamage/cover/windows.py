"""Windows, tiles and chunks.

A window is a 224-pixel square. A tile is the part of one window that lies in one block. A chunk
is a square of windows that one worker reads and encodes at once. All are fixed to the CRS, so
that cropping or padding an image moves none of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_PX, PIXEL_M, WINDOW_CELLS, WINDOW_M, WINDOW_PX
from geodamage.geometry import Shapes, cell_shares, multipolygons
from geodamage.imagery.reader import Bounds

CHUNK_PX = 8 * WINDOW_PX
SMALLEST_TILE_M2 = 0.01


@dataclass(frozen=True)
class Chunk:
    west: float
    north: float
    stride: int
    block_ids: NDArray[np.str_]
    blocks: Shapes
    footprint_ids: NDArray[np.int64]
    footprints: Shapes
    streets: Shapes  # centre lines

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first pixel of each window, along either side."""
        return np.arange(CHUNK_PX // self.stride) * self.stride

    @property
    def bounds(self) -> Bounds:
        side = (int(self.starts[-1]) + WINDOW_PX) * PIXEL_M
        return self.west, self.north - side, self.west + side, self.north


@dataclass(frozen=True)
class Window:
    row: int  # of its first pixel in the chunk
    column: int
    blocks: NDArray[np.int64]  # of the chunk, one a tile
    tiles: Shapes
    masks: NDArray[np.float32]  # (tiles, 28, 28): the share of each cell that is in the tile

    @property
    def pixels(self) -> tuple[slice, slice]:
        return np.s_[self.row : self.row + WINDOW_PX, self.column : self.column + WINDOW_PX]

    @property
    def cells(self) -> tuple[slice, slice]:
        top, left = self.row // CELL_PX, self.column // CELL_PX
        return np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]


def chunk_corners(area: shapely.Geometry, blocks: Shapes, stride: int) -> NDArray[np.float64]:
    """Return the north-west corner of every chunk that holds both image and blocks."""
    step = CHUNK_PX // stride * stride * PIXEL_M
    side = step + WINDOW_M - stride * PIXEL_M
    corners = []
    for west, south, east, north in shapely.bounds(shapely.get_parts(area)):
        columns = np.arange((west - WINDOW_M) // step, east // step + 1)
        rows = np.arange(south // step + 1, (north + WINDOW_M) // step + 2)
        corners.append(np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2) * step)
    x, y = np.unique(np.concatenate(corners), axis=0).T
    boxes = shapely.box(x, y - side, x + side, y)
    shown = shapely.intersection(boxes, area)
    with_blocks = np.unique(shapely.STRtree(blocks).query(shown, "intersects")[0])
    return np.asarray(np.c_[x, y][with_blocks[shapely.area(shown[with_blocks]) > 0]])


def chunks(
    corners: NDArray[np.float64],
    stride: int,
    block_ids: NDArray[np.str_],
    blocks: Shapes,
    footprints: Shapes,
    streets: Shapes,
) -> Iterator[Chunk]:
    """Yield chunks one at a time, each with only its own blocks, footprints and streets."""
    trees = [shapely.STRtree(shapes) for shapes in (blocks, footprints, streets)]
    side = ((CHUNK_PX // stride - 1) * stride + WINDOW_PX) * PIXEL_M
    for west, north in corners.tolist():
        box = shapely.box(west, north - side, west + side, north)
        own, built, near = (np.sort(tree.query(box, "intersects")) for tree in trees)
        yield Chunk(
            west,
            north,
            stride,
            block_ids[own],
            blocks[own],
            built,
            footprints[built],
            streets[near],
        )


def windows(chunk: Chunk, valid: NDArray[np.bool_]) -> list[Window]:
    """Return the chunk's windows that hold both valid pixels and a block, with their tiles."""
    found = []
    tree = shapely.STRtree(chunk.blocks)
    for row in chunk.starts.tolist():
        for column in chunk.starts.tolist():
            if not valid[row : row + WINDOW_PX, column : column + WINDOW_PX].any():
                continue
            west, north = chunk.west + column * PIXEL_M, chunk.north - row * PIXEL_M
            box = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
            blocks = np.sort(tree.query(box))
            tiles = multipolygons(shapely.intersection(chunk.blocks[blocks], box))
            solid = shapely.area(tiles) > SMALLEST_TILE_M2
            masks = np.zeros((solid.sum(), WINDOW_CELLS, WINDOW_CELLS), np.float32)
            for mask, tile in zip(masks, tiles[solid], strict=True):
                cells, shares = cell_shares(tile, west, north, WINDOW_CELLS)
                mask[cells] = shares
            if solid.any():
                found.append(Window(row, column, blocks[solid], tiles[solid], masks))
    return found


def overlap_weights(stride: int) -> NDArray[np.float32]:
    """Return, for each cell of a window, one over the number of windows that hold it."""
    step = stride // CELL_PX
    phase = np.arange(WINDOW_CELLS) % step
    count = np.bincount(phase)[phase]
    return (1 / np.outer(count, count)).astype(np.float32)


def core(stride: int) -> slice:
    """Return the middle cells of a window. The cores of all windows cover the ground once."""
    first = (WINDOW_CELLS - stride // CELL_PX) // 2
    return slice(first, first + stride // CELL_PX)
