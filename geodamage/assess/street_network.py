"""From loose lines to the faces that they enclose."""

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.geometry import Shapes

GAP_M = 4.0  # a dead end this near another line is joined to it
OVERSHOOT_M = 0.001  # rounding would leave an exact join just short


def noded(lines: Shapes) -> Shapes:
    """Return edges that run from junction to junction, however the lines were ordered or split."""
    return np.asarray(shapely.get_parts(shapely.line_merge(shapely.union_all(lines))))


def line_ends(lines: Shapes) -> NDArray[np.complex128]:
    """Return each line's first and last point as x + iy, which sorts far quicker than pairs."""
    counts = shapely.get_num_coordinates(lines)
    stops = counts.cumsum()
    points = shapely.get_coordinates(lines).view(complex).ravel()
    return np.asarray(points[np.c_[stops - counts, stops - 1]])


def gap_closers(edges: Shapes, others: Shapes) -> Shapes:
    """Return short lines from each dead end to the edges, other dead ends and others near it."""
    places, counts = np.unique(line_ends(edges), return_counts=True)
    loose = places[counts == 1].view(float).reshape(-1, 2)
    dead_ends = shapely.points(loose)
    targets = np.concatenate([edges, dead_ends, others])
    start, target = shapely.STRtree(targets).query(dead_ends, "dwithin", GAP_M)
    links = shapely.get_coordinates(shapely.shortest_line(dead_ends[start], targets[target]))
    links = links.reshape(-1, 2, 2)
    # A dead end is at no distance from its own edge. One that rounding alone parts from another
    # line has no direction to it, so a small cross joins every dead end to what it touches.
    step = links[:, 1] - links[:, 0]
    length = np.hypot(*step.T)[:, None]
    apart = length[:, 0] > OVERSHOOT_M / 10
    links[apart, 1] += step[apart] / length[apart] * OVERSHOOT_M
    arms = np.array([[[0, 0], arm] for arm in [(1, 0), (0, 1), (-1, 0), (0, -1)]]) * OVERSHOOT_M
    crosses = (loose[:, None, None] + arms).reshape(-1, 2, 2)
    return np.asarray(shapely.linestrings(np.concatenate([links[apart], crosses])))


def noded_with(edges: Shapes, more: Shapes) -> Shapes:
    """Add lines to noded edges. Only the edges near them are noded again, as that is slow."""
    near = np.unique(shapely.STRtree(more).query(edges)[0])
    joined = shapely.get_parts(shapely.union_all(np.concatenate([edges[near], more])))
    return np.concatenate([np.delete(edges, near), joined])


def faces(lines: Shapes) -> Shapes:
    """Return the polygons that lines enclose, whether or not they are noded."""
    return np.asarray(shapely.get_parts(shapely.polygonize([shapely.union_all(lines)])))


def cut(polygons: Shapes, lines: Shapes) -> Shapes:
    """Cut polygons along lines, and return all the pieces."""
    polygon, line = shapely.STRtree(lines).query(polygons, "intersects")
    crossed = np.unique(polygon)
    if not len(crossed):
        return polygons
    pieces = faces(np.concatenate([shapely.boundary(polygons[crossed]), lines[np.unique(line)]]))
    return np.concatenate([np.delete(polygons, crossed), pieces[inside(pieces, polygons[crossed])]])


def inside(pieces: Shapes, polygons: Shapes) -> Shapes:
    """Say which pieces lie in any of the polygons, given that none crosses their borders."""
    _, found = shapely.STRtree(shapely.point_on_surface(pieces)).query(polygons, "contains")
    return np.isin(np.arange(len(pieces)), found)
