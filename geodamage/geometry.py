"""Small geometry helpers that work on whole arrays."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M

Shapes = NDArray[Any]  # of shapely geometries
SAMPLES = 2  # along each side of a cell


def multipolygons(shapes: Shapes) -> Shapes:
    """Keep only the polygons of each shape. Cutting leaves stray lines and points."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    solid = shapely.area(parts) > 0
    result = np.full(len(shapes), shapely.MultiPolygon(), object)
    if solid.any():
        shapely.multipolygons(parts[solid], indices=owners[solid], out=result)
    return result


def cell_shares(
    shape: shapely.Geometry, west: float, north: float, size: int
) -> tuple[tuple[slice, slice], NDArray[np.float32]]:
    """Return where a shape lies in a square of cells, and the share of each cell that it covers.

    The shares add up to the shape's area, so that even a shape smaller than a cell counts.
    """
    x0, y0, x1, y1 = shape.bounds
    left, top = (min(max(int(d / CELL_M), 0), size - 1) for d in (x0 - west, north - y1))
    right, bottom = (min(max(int(d / CELL_M), 0), size - 1) + 1 for d in (x1 - west, north - y0))
    x = west + (np.arange(left * SAMPLES, right * SAMPLES) + 0.5) * CELL_M / SAMPLES
    y = north - (np.arange(top * SAMPLES, bottom * SAMPLES) + 0.5) * CELL_M / SAMPLES
    shapely.prepare(shape)
    hits = shapely.intersects_xy(shape, x, y[:, None])
    shares = hits.reshape(bottom - top, SAMPLES, right - left, SAMPLES).sum(
        (1, 3), dtype=np.float32
    )
    shares += not shares.any()
    return np.s_[top:bottom, left:right], shares * np.float32(shape.area / CELL_M**2 / shares.sum())
