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

from geodamage.classes import CELL_M, CELL_PX, PIXEL_M, WINDOW_CELLS, WINDOW_M, WINDOW_PX
from geodamage.cover.layout import Layout
from geodamage.geometry import Shapes, cell_shares, multipolygons
from geodamage.imagery.raster import Bounds

CHUNK_PX = 8 * WINDOW_PX
SMALLEST_TILE_M2 = 0.01
HAIR_M = 0.001  # ground that only touches a square is not in it


@dataclass(frozen=True)
class Chunk:
    west: float
    north: float
    stride: int
    area: shapely.Geometry  # its part of the mapped ground
    block_ids: NDArray[np.str_]
    blocks: Shapes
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


def chunk_corners(layout: Layout, stride: int) -> NDArray[np.float64]:
    """Return the north-west corner of every chunk that holds mapped ground on the image."""
    step = CHUNK_PX // stride * stride * PIXEL_M
    side = step + WINDOW_M - stride * PIXEL_M
    shown = shapely.get_parts(multipolygons(np.array([layout.area & layout.image])))
    corners = [np.zeros((0, 2))]
    for west, south, east, north in shapely.bounds(shown):
        columns = np.arange((west - WINDOW_M) // step, east // step + 1)
        rows = np.arange(south // step + 1, (north + WINDOW_M) // step + 2)
        corners.append(np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2) * step)
    x, y = np.unique(np.concatenate(corners), axis=0).T
    insides = shapely.box(x + HAIR_M, y - side + HAIR_M, x + side - HAIR_M, y - HAIR_M)
    holding, _ = shapely.STRtree(shown).query(insides, "intersects")
    return np.asarray(np.c_[x, y][np.unique(holding)])


def chunks(layout: Layout, stride: int) -> Iterator[Chunk]:
    """Yield chunks one at a time, each with only its own blocks and streets."""
    blocks, block_ids = layout.blocks.geometry.to_numpy(), layout.blocks.block_id.to_numpy(str)
    trees = shapely.STRtree(blocks), shapely.STRtree(layout.streets)
    side = ((CHUNK_PX // stride - 1) * stride + WINDOW_PX) * PIXEL_M
    for west, north in chunk_corners(layout, stride).tolist():
        box = shapely.box(west, north - side, west + side, north)
        own, near = (np.sort(tree.query(box, "intersects")) for tree in trees)
        area = layout.area & box
        yield Chunk(west, north, stride, area, block_ids[own], blocks[own], layout.streets[near])


def windows(chunk: Chunk, valid: NDArray[np.bool_]) -> list[Window]:
    """Return the chunk's windows that hold valid pixels and mapped ground, with their tiles."""
    found = []
    tree = shapely.STRtree(chunk.blocks)
    for row in chunk.starts.tolist():
        for column in chunk.starts.tolist():
            west, north = chunk.west + column * PIXEL_M, chunk.north - row * PIXEL_M
            box = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
            shown = valid[row : row + WINDOW_PX, column : column + WINDOW_PX].any()
            if not shown or not chunk.area.intersects(box.buffer(-HAIR_M)):
                continue
            blocks = np.sort(tree.query(box))
            tiles = multipolygons(shapely.intersection(chunk.blocks[blocks], box))
            solid = shapely.area(tiles) > SMALLEST_TILE_M2
            shares = cell_shares(tiles[solid], west, north, WINDOW_CELLS)
            masks = shares.toarray().reshape(-1, WINDOW_CELLS, WINDOW_CELLS)
            found.append(Window(row, column, blocks[solid], tiles[solid], masks))
    return found


def overlap_weights(stride: int) -> NDArray[np.float32]:
    """Return, for each cell of a window, one over the number of windows that hold it."""
    step = stride // CELL_PX
    phase = np.arange(WINDOW_CELLS) % step
    count = np.bincount(phase)[phase]
    return (1 / np.outer(count, count)).astype(np.float32)


def own_cells(stride: int) -> NDArray[np.bool_]:
    """Mark a chunk's cells but for a rim. Chunks can overlap, but their own cells never do."""
    rim = (WINDOW_CELLS - stride // CELL_PX) // 2
    step = CHUNK_PX // stride * stride // CELL_PX
    far_rim = WINDOW_CELLS - stride // CELL_PX - rim
    return np.pad(np.ones((step, step), bool), (rim, far_rim))


def own_square(west: float, north: float, stride: int) -> shapely.Geometry:
    """Return the outline of the own cells of the chunk with this corner."""
    own = np.flatnonzero(own_cells(stride).any(0))
    near, far = own[0] * CELL_M, (own[-1] + 1) * CELL_M
    return shapely.box(west + near, north - far, west + far, north - near)
