"""Small geometry helpers that work on whole arrays."""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import sparse

Bounds = tuple[float, float, float, float]  # west, south, east, north

Shapes = NDArray[Any]  # of shapely geometries
Numbers = NDArray[np.int64]
REACH_M = 2  # gives points and lines an area
THREADS = 2  # each keeps the memory that it has freed to itself
BATCH = 500  # shapes that a thread takes at once, which bounds that


def containing_polygon(blocks: Shapes, units: Shapes) -> Shapes:
    """Return the index of the smallest unit that holds each block, or -1."""
    unit, block = shapely.STRtree(shapely.point_on_surface(blocks)).query(units, "intersects")
    largest_first = np.argsort(-shapely.area(units)[unit], kind="stable")
    found = np.full(len(blocks), -1)
    found[block[largest_first]] = unit[largest_first]
    return found


def multipolygons(shapes: Shapes) -> Shapes:
    """Keep only the polygons of each shape. Cutting leaves stray lines and points."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    solid = shapely.area(parts) > 0
    result = np.full(len(shapes), shapely.MultiPolygon(), object)
    if solid.any():
        shapely.multipolygons(parts[solid], indices=owners[solid], out=result)
    return result


def as_areas(shapes: Shapes) -> Shapes:
    """Return valid polygons, with some ground around each point and line."""
    areas = shapely.make_valid(shapes)
    thin = shapely.area(areas) == 0
    areas[thin] = shapely.buffer(areas[thin], REACH_M, quad_segs=2)
    return np.asarray(areas)


def packed(shapes: Shapes) -> bytes:
    """Return shapes as bytes. Outlines of cells then take a tenth of the memory."""
    return zlib.compress(shapely.to_wkb(shapely.geometrycollections(shapes)), level=1)


def unpacked(packs: Iterable[bytes]) -> Shapes:
    """Return the shapes of all the packs, in order."""
    collections = (shapely.from_wkb(zlib.decompress(pack)) for pack in packs)
    return np.concatenate([shapely.get_parts(collection) for collection in collections])


def clip_to(shapes: Shapes, masks: Shapes | shapely.Geometry) -> Shapes:
    """Return the part of each shape in its mask. One that lies within it is spared the overlay."""
    masks = np.broadcast_to(masks, len(shapes))
    shapely.prepare(masks)
    crossing = ~shapely.covers(masks, shapes)
    shapely.destroy_prepared(masks)
    parts = shapes.copy()
    parts[crossing] = in_threads(shapely.intersection, shapes[crossing], masks[crossing])
    return parts


def in_threads(function: Callable[..., NDArray[Any]], *arrays: Shapes) -> NDArray[Any]:
    """Apply a function to parts of arrays at once. GEOS allows that unless shapes are prepared."""
    parts = [np.array_split(array, len(array) // BATCH + 1) for array in arrays]
    with ThreadPoolExecutor(THREADS) as threads:
        return np.concatenate(list(threads.map(function, *parts)))


def grid_squares(shapes: Shapes, side_m: float) -> Shapes:
    """Return the squares of a grid, fixed to the CRS, that the bounds of some shapes reach."""
    spans = (shapely.bounds(shapes[~shapely.is_empty(shapes)]) // side_m).astype(int)
    squares = {
        square
        for west, south, east, north in spans
        for square in product(range(west, east + 1), range(south, north + 1))
    }
    x, y = np.array(sorted(squares)).reshape(-1, 2).T * side_m
    return np.asarray(shapely.box(x, y, x + side_m, y + side_m))


def split_by_grid(shapes: Shapes, side_m: float) -> tuple[Shapes, NDArray[np.int64]]:
    """Cut polygons along a grid, which makes overlays on them quick. Returns their owners too."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    grid = grid_squares(parts, side_m)
    part, square = shapely.STRtree(grid).query(parts)
    return multipolygons(shapely.intersection(parts[part], grid[square])), owners[part]


def boundary_lines(shapes: Shapes) -> tuple[Shapes, NDArray[np.int64]]:
    """Return the lines that draw some polygons or lines, and the shape that each is of."""
    outlines = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
    lines, owners = shapely.get_parts(outlines, return_index=True)
    return lines[~shapely.is_empty(lines)], owners[~shapely.is_empty(lines)]


def join_touching(pieces: Shapes) -> tuple[Shapes, NDArray[np.int64]]:
    """Join pieces that touch, even at a corner. Returns the wholes, and the whole of each piece."""
    first, second = shapely.STRtree(pieces).query(pieces, "intersects")
    whole = connected(first, second, len(pieces))
    return unions(pieces, whole), whole


def connected(first: NDArray[np.int64], second: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Number the groups that these pairs make of so many things."""
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links)[1], np.int64)


def unions(pieces: Shapes, whole: NDArray[np.int64]) -> Shapes:
    """Join the pieces of each whole. Wholes are numbered from 0."""
    if not len(pieces):
        return pieces
    groups = np.split(pieces[whole.argsort(kind="stable")], np.bincount(whole).cumsum()[:-1])
    joined = [shapely.union_all(group) if len(group) > 1 else group[0] for group in groups]
    return np.array(joined, object)
