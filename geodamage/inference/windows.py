"""Windows, tiles and chunks.

A window is a 224-pixel square. A tile is the part of one window that lies in one block. A chunk
is a square of windows that one worker reads and encodes at once. All are fixed to the CRS, so
that cropping or padding an image moves none of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, CELL_PX, PIXEL_M, WINDOW_CELLS, WINDOW_M, WINDOW_PX
from geodamage.geometry import Bounds, Numbers, Shapes, multipolygons
from geodamage.grid import cell_means, cell_shares, dilated, rasterize_metres

if TYPE_CHECKING:  # it brings GeoPandas, which workers have no use for
    from geodamage.vectors.layout import Layout

Metres = NDArray[np.float64]
Corner = tuple[float, float]  # west and north
Start = tuple[int, int]  # the row and column of a window's first pixel in its chunk
CHUNK_PX = 8 * WINDOW_PX
SMALLEST_TILE_M2 = 0.01
STREET_M = 7  # the width that a centre line stands for
HAIR_M = 0.001  # ground that only touches a square is not in it


@dataclass(frozen=True)
class Chunk:
    """A square of windows, with the shapes that lie in it."""

    west: float
    north: float
    stride: int
    area: shapely.Geometry  # its part of the mapped ground, and of the context around that
    block_ids: NDArray[np.str_]
    blocks: Shapes
    streets: Shapes  # centre lines
    required: frozenset[Start] = frozenset()  # the windows that no screen may skip

    def __getstate__(self) -> dict[str, Any]:
        """Travel as two collections. Dask pickles a task twice, and each shape takes its time."""
        packed = shapely.geometrycollections
        return vars(self) | {"blocks": packed(self.blocks), "streets": packed(self.streets)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        shapes = {name: shapely.get_parts(state[name]) for name in ("blocks", "streets")}
        vars(self).update(state | shapes)

    @property
    def place(self) -> str:
        """Its name in the store."""
        return place_of((self.west, self.north))

    @property
    def starts(self) -> list[Start]:
        """The first pixel of each window."""
        return _starts(self.stride)

    @property
    def bounds(self) -> Bounds:
        side = _chunk_side_m(self.stride)
        return self.west, self.north - side, self.west + side, self.north


@dataclass(frozen=True)
class Window:
    """One window of a chunk, with its tiles."""

    row: int  # of its first pixel in the chunk
    column: int
    blocks: NDArray[np.int64]  # of the chunk, one a tile
    tiles: Shapes
    masks: NDArray[np.float32]  # (tiles, 28, 28): the share of each cell that is in the tile

    @property
    def start(self) -> Start:
        return self.row, self.column

    @property
    def cells(self) -> tuple[slice, slice]:
        """Its part of the chunk's cover map."""
        return cells_of(self.start)


def pixels_of(start: Start) -> tuple[slice, slice]:
    """Return a window's part of its chunk's pixels."""
    row, column = start
    return np.s_[row : row + WINDOW_PX, column : column + WINDOW_PX]


def cells_of(start: Start) -> tuple[slice, slice]:
    """Return a window's part of its chunk's cover map."""
    top, left = (first // CELL_PX for first in start)
    return np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]


def _starts(stride: int) -> list[Start]:
    along = range(0, CHUNK_PX // stride * stride, stride)
    return list(product(along, along))


def _chunk_side_m(stride: int) -> float:
    return ((CHUNK_PX // stride - 1) * stride + WINDOW_PX) * PIXEL_M


def chunk_step_m(stride: int) -> float:
    """Return how far apart the corners of neighbouring chunks are."""
    return CHUNK_PX // stride * stride * PIXEL_M


def place_of(corner: Corner) -> str:
    """Return the name of the chunk at a corner."""
    west, north = corner
    return f"{west:.0f}_{north:.0f}"


def corner_of(place: str) -> Corner:
    """Return the corner of the chunk with this name.

    >>> corner_of(place_of((-896, 1792)))
    (-896.0, 1792.0)
    """
    west, north = place.split("_")
    return float(west), float(north)


def corners_around(corner: Corner, stride: int) -> list[Corner]:
    """Return the corners of a chunk and of its eight neighbours."""
    west, north = corner
    step = chunk_step_m(stride)
    return [(west + x, north + y) for x, y in product((-step, 0, step), repeat=2)]


def chunk_corners(ground: shapely.Geometry, stride: int) -> Metres:
    """Return the north-west corner of every chunk that holds some of this ground."""
    step = chunk_step_m(stride)
    shown = shapely.get_parts(multipolygons(np.array([ground])))
    corners = [np.zeros((0, 2))]
    for west, south, east, north in shapely.bounds(shown):
        columns = np.arange((west - WINDOW_M) // step, east // step + 1)
        rows = np.arange(south // step + 1, (north + WINDOW_M) // step + 2)
        corners.append(np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2) * step)
    x, y = np.unique(np.concatenate(corners), axis=0).T
    insides = _squares(x, y, _chunk_side_m(stride), inset_m=HAIR_M)
    holding, _ = shapely.STRtree(shown).query(insides, "intersects")
    return np.asarray(np.c_[x, y][np.unique(holding)])


def chunks(layout: "Layout", stride: int, footprint_reach_m: float = WINDOW_M) -> Iterator[Chunk]:
    """Yield chunks one at a time, each with only its own blocks and streets.

    Buildings are likely along streets, so those windows are required, as are all within the reach
    of a footprint. That also spares a city the screen's time.
    """
    blocks = layout.blocks.geometry.to_numpy()
    block_ids = layout.blocks.block_id.to_numpy(str)
    trees = shapely.STRtree(blocks), layout.street_tree
    side = _chunk_side_m(stride)
    for west, north in chunk_corners(layout.looked_at, stride).tolist():
        box = shapely.box(west, north - side, west + side, north)
        own, near = (np.sort(tree.query(box, "intersects")) for tree in trees)
        area = layout.with_context & box
        required = _required(layout, (west, north), stride, footprint_reach_m)
        streets = layout.streets[near]
        yield Chunk(west, north, stride, area, block_ids[own], blocks[own], streets, required)


def _required(layout: "Layout", corner: Corner, stride: int, reach_m: float) -> frozenset[Start]:
    starts = _starts(stride)
    west, north = (corner + np.fliplr(starts) * (PIXEL_M, -PIXEL_M)).T
    squares = _squares(west, north, WINDOW_M)
    numbers = list(layout.street_tree.query(squares, "intersects")[0])
    if layout.footprints is not None:
        near, _ = layout.footprints.sindex.nearest(squares, return_all=False, max_distance=reach_m)
        numbers.extend(near)
    return frozenset(starts[number] for number in numbers)


def windows(chunk: Chunk, valid: NDArray[np.bool_]) -> list[Window]:
    """Return the chunk's windows that hold valid pixels and some of its area, with their tiles."""
    starts = np.array(starts_with_pixels(chunk, valid), int).reshape(-1, 2)
    west = chunk.west + starts[:, 1] * PIXEL_M
    north = chunk.north - starts[:, 0] * PIXEL_M
    mapped = shapely.intersects(chunk.area, _squares(west, north, WINDOW_M, inset_m=HAIR_M))
    starts, west, north = (values[mapped] for values in (starts, west, north))

    window, block, tiles = _cut(chunk.blocks, _squares(west, north, WINDOW_M))
    masks = _masks(tiles, np.c_[west, north][window])
    found = []
    for number, (row, column) in enumerate(starts.tolist()):
        own = window == number
        found.append(Window(row, column, block[own], tiles[own], masks[own]))
    return found


def complete_cells(
    chunk: Chunk, valid: NDArray[np.bool_], found: Sequence[Window]
) -> NDArray[np.bool_]:
    """Mark the cells for which these are all the windows. More windows would not change them."""
    taken = {window.start for window in found}
    held, lacking = np.zeros((2, *own_cells(chunk.stride).shape), bool)
    for start in starts_with_pixels(chunk, valid):
        cells = held if start in taken else lacking
        cells[cells_of(start)] = True
    return np.asarray(held & ~lacking)


def starts_with_pixels(chunk: Chunk, valid: NDArray[np.bool_]) -> list[Start]:
    """Return the windows that hold valid pixels."""
    return [start for start in chunk.starts if valid[pixels_of(start)].any()]


def requiring(chunk: Chunk, cells: NDArray[np.bool_]) -> Chunk:
    """Return a chunk in which no screen may skip these cells either."""
    holding = (start for start in chunk.starts if cells[cells_of(start)].any())
    return replace(chunk, required=chunk.required.union(holding))


def plot_shares(streets: Shapes, west: float, north: float, size: int) -> NDArray[np.float32]:
    """Return the share of each cell of a square that is not street.

    Rubble in a street could have come from either side, so it counts for neither block.
    """
    if not len(streets):
        return np.ones((size, size), np.float32)
    lines = rasterize_metres(streets, west, north, round(size * CELL_M))
    return 1 - cell_means(dilated(lines, STREET_M), int(CELL_M))


def _squares(west: Metres, north: Metres, side_m: float, inset_m: float = 0) -> Shapes:
    east = west + side_m
    south = north - side_m
    return np.asarray(shapely.box(west + inset_m, south + inset_m, east - inset_m, north - inset_m))


def _cut(blocks: Shapes, squares: Shapes) -> tuple[Numbers, Numbers, Shapes]:
    """Return each tile's square and block, by their numbers and in that order, and its shape."""
    square, block = np.unique(shapely.STRtree(blocks).query(squares), axis=1)
    tiles = multipolygons(shapely.intersection(blocks[block], squares[square]))
    solid = shapely.area(tiles) > SMALLEST_TILE_M2
    return square[solid], block[solid], tiles[solid]


def _masks(tiles: Shapes, corners: Metres) -> NDArray[np.float32]:
    """Return each tile's mask, given the north-west corner of its window."""
    shifts = corners.repeat(shapely.get_num_coordinates(tiles), axis=0)
    stacked = shapely.transform(tiles, lambda points: points - shifts)  # so that one call serves
    shares = cell_shares(stacked, 0, 0, WINDOW_CELLS)
    return np.asarray(shares.toarray()).reshape(-1, WINDOW_CELLS, WINDOW_CELLS)


def overlap_weights(stride: int) -> NDArray[np.float32]:
    """Return, for each cell of a window, one over the number of windows that hold it."""
    step = stride // CELL_PX
    phase = np.arange(WINDOW_CELLS) % step
    count = np.bincount(phase)[phase]
    return (1 / np.outer(count, count)).astype(np.float32)


def own_cells(stride: int) -> NDArray[np.bool_]:
    """Mark a chunk's cells but for a rim. Chunks can overlap, but their own cells never do."""
    overlap = WINDOW_CELLS - stride // CELL_PX
    own = CHUNK_PX // stride * stride // CELL_PX
    return np.pad(np.ones((own, own), bool), (overlap // 2, overlap - overlap // 2))
