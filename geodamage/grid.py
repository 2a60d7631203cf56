"""The grid of 4 m cells: shapes as cells, cells as shapes, and quick filters over them."""

import json
from itertools import chain, product
from typing import TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import features
from rasterio.transform import from_origin
from scipy import sparse

from geodamage.classes import CELL_M, CELL_PX, PIXEL_M, WINDOW_CELLS, WINDOW_M
from geodamage.geometry import (
    Bounds,
    Numbers,
    Shapes,
)

SAMPLES = 2  # along each side of a cell

T = TypeVar("T", bound=np.generic)


def cell_shares(shapes: Shapes, west: float, north: float, size: int) -> sparse.csr_array:
    """Return the share of each cell that each shape covers, in a square of size x size cells.

    The result is (shapes, cells), with the cells row by row. A shape's shares add up to its area,
    so that even one smaller than a cell counts.
    """
    x0, y0, x1, y1 = shapely.bounds(shapes).T
    edges = np.array([x0 - west, north - y1, x1 - west, north - y0]) / CELL_M
    left, top, right, bottom = edges.astype(int).clip(0, size - 1)
    width = right - left + 1
    counts = width * (bottom - top + 1)

    # Every cell in every shape's bounding box, as one list.
    owner, rank = _ranges(np.zeros_like(counts), counts)
    starts = np.r_[0, counts.cumsum()]
    down, across = np.divmod(rank, width[owner])
    cells = (top[owner] + down) * size + left[owner] + across

    shape, row, column = _samples_inside(shapes, west, north, size * SAMPLES)
    first_cell = starts[:-1] - top * width - left
    listed = first_cell[shape] + row // SAMPLES * width[shape] + column // SAMPLES
    missed = np.bincount(shape, minlength=len(shapes)) == 0
    hits = np.bincount(listed, minlength=len(cells)) + missed[owner]
    shares = hits * (shapely.area(shapes) / CELL_M**2 / np.bincount(owner, hits))[owner]
    return sparse.csr_array((shares.astype(np.float32), cells, starts), (len(shapes), size**2))


def _samples_inside(
    shapes: Shapes, west: float, north: float, size: int
) -> tuple[Numbers, Numbers, Numbers]:
    """Return the shape, row and column of each sample that lies in a shape.

    Along a row, an outline is entered and left by turns. That is far quicker than asking GEOS.
    """
    parts, part_owner = shapely.get_parts(shapes, return_index=True)
    rings, ring_part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    places = (points - (west, north)) * (SAMPLES, -SAMPLES) / CELL_M - 0.5
    # Growing by a hair takes in the samples on a box's outline, on all its sides alike.
    middles = shapely.bounds(parts).reshape(-1, 2, 2).mean(1)[ring_part[ring]]
    places += np.sign(points - middles) * (1e-9, -1e-9)
    is_edge = ring[:-1] == ring[1:]
    x0, y0 = places[:-1][is_edge].T
    x1, y1 = places[1:][is_edge].T

    edge, row = _ranges(*np.ceil(np.sort([y0, y1], axis=0)).clip(0, size).astype(int))
    x = x0[edge] + (x1 - x0)[edge] * (row - y0[edge]) / (y1 - y0)[edge]
    part = ring_part[ring[:-1][is_edge]][edge]
    enter, leave = np.lexsort([x, part * size + row]).reshape(-1, 2).T
    run, column = _ranges(*np.ceil([x[enter], x[leave]]).clip(0, size).astype(int))
    return part_owner[part[enter]][run], row[enter][run], column


def _ranges(starts: Numbers, stops: Numbers) -> tuple[Numbers, Numbers]:
    """List the numbers in some ranges, after the range that each is of.

    >>> [numbers.tolist() for numbers in _ranges(np.array([5, 0, 1]), np.array([7, 0, 2]))]
    [[0, 0, 2], [5, 6, 1]]
    """
    counts = stops - starts
    owner = np.arange(len(counts)).repeat(counts)
    return owner, np.arange(len(owner)) + (stops - counts.cumsum()).repeat(counts)


def cell_means(values: NDArray[np.generic], size: int = CELL_PX) -> NDArray[np.float32]:
    """Return the mean of each square of size x size values."""
    roomy = np.promote_types(values.dtype, np.uint16)  # NumPy's own choice for bytes is far slower
    rows = values.reshape(len(values) // size, size, -1).sum(1, dtype=roomy).astype(np.float32)
    sums = np.einsum("ijk->ij", rows.reshape(len(rows), -1, size))  # as is its sum of short runs
    return np.asarray(sums / np.float32(size**2))


def rasterize_metres(shapes: Shapes, west: float, north: float, side_m: int) -> NDArray[np.uint8]:
    """Return 1 for each square metre of a square that a shape covers."""
    grid = from_origin(west, north, 1, 1)
    plain = [json.loads(text) for text in shapely.to_geojson(shapes)]  # quicker than rasterio's way
    return np.asarray(features.rasterize(plain, (side_m, side_m), transform=grid, dtype="uint8"))


def polygonize_cells(
    labels: NDArray[np.integer], west: float, north: float
) -> tuple[Shapes, NDArray[np.int64]]:
    """Outline each connected run of cells with one label other than 0. Returns their labels too."""
    rows, columns = (np.flatnonzero(labels.any(axis)) for axis in (1, 0))
    if not len(rows):
        return np.array([], object), np.array([], int)
    labels = labels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]  # GDAL walks every cell
    grid = from_origin(west + columns[0] * CELL_M, north - rows[0] * CELL_M, CELL_M, CELL_M)
    found = list(features.shapes(labels, labels > 0, transform=grid))
    outlines = _polygons([outline["coordinates"] for outline, _ in found])
    return outlines, np.array([label for _, label in found], int)


def _polygons(coordinates: list[list[list[tuple[float, float]]]]) -> Shapes:
    """Make polygons of GeoJSON's rings, all at once, which is far quicker than one by one."""
    rings = list(chain.from_iterable(coordinates))
    points = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float).reshape(-1, 2)
    offsets = tuple(np.cumsum([0, *map(len, parts)]) for parts in (rings, coordinates))
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets))


def shape_of(bounds: Bounds, pixel_m: float = PIXEL_M) -> tuple[int, int]:
    """Return the rows and columns of a rectangle."""
    west, south, east, north = bounds
    return round((north - south) / pixel_m), round((east - west) / pixel_m)


def dilated(values: NDArray[T], size: int) -> NDArray[T]:
    """Return the maximum over the square of this odd size around each value.

    This is `ndimage.maximum_filter`, but ten times as quick: each step doubles the reach.

    >>> dilated(np.array([[0, 0, 0, 7, 0, 0, 0, 0, 1]]), 5).tolist()
    [[0, 7, 7, 7, 7, 7, 1, 1, 1]]
    """
    values = np.pad(values, size // 2, "edge")
    reach = 1
    while step := min(reach, size - reach):
        values = np.maximum(values[step:], values[:-step])
        values = np.maximum(values[:, step:], values[:, :-step])
        reach += step
    return values


def eroded(values: NDArray[T], size: int) -> NDArray[T]:
    """Return the minimum over that square, of integers or booleans."""
    return np.asarray(np.invert(dilated(np.invert(values), size)))


def wide_parts(mask: NDArray[np.bool_], size: int) -> NDArray[np.bool_]:
    """Keep the parts of a mask that a square of this odd size fits in."""
    return dilated(eroded(mask, size), size)


def whole_windows(west: float, north: float, size: int) -> list[tuple[int, int]]:
    """Return the first row and column of each 112 m window that a square of cells holds whole.

    >>> whole_windows(-8, 112, 60)
    [(0, 2), (0, 30), (28, 2), (28, 30)]
    """
    last = size - WINDOW_CELLS + 1
    rows = range(round(north % WINDOW_M / CELL_M), last, WINDOW_CELLS)
    columns = range(round(-west % WINDOW_M / CELL_M), last, WINDOW_CELLS)
    return list(product(rows, columns))
