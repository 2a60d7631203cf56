"""Street blocks: the polygons between roads and district borders, with their ids and names."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import WINDOW_M
from geodamage.geometry import Shapes, clip_to, multipolygons
from geodamage.vectors.tags import JOINER

LARGEST_BLOCK_M2 = 62_500  # anything larger is open ground, and is split by the grid
SLIVER_M2 = 400
SLIVER_WIDTH_M = 10
SLIVER_ROUNDS = 4
SMALLEST_PART_M2 = 2000
CRUMB_M2 = 1.0
TOUCH_M = 0.01
BORDER_REACH_M = 2000  # beyond the area, which a block can run out of
# Spots on a rim, each named for a street this near.
NAMING_SPOTS = 8
FRONTAGE_M = 10
MOST_NAMES = 4
SNAP_M = 1e-6  # a cut adds vertices to a border, which then matches its neighbour's only this well

GAP_M = 4.0  # a dead end this near another line is joined to it
OVERSHOOT_M = 0.001  # rounding would leave an exact join just short


def street_blocks(streets: Shapes, area: shapely.Geometry, units: Shapes) -> Shapes:
    """Cut an area into blocks along noded streets. With none they are grid squares.

    A block that streets close keeps its whole outline where it runs out of the area, a large one
    in two parts. Open ground ends at the area's edge. With units, blocks are cut at their borders
    and lie inside them.
    """
    rim = shapely.get_parts(shapely.boundary(area))
    lines = noded_with(streets, gap_closers(streets, rim))
    closed = shapely.get_parts(shapely.polygonize(lines))
    shapely.prepare(area)
    closed = closed[(shapely.area(closed) <= LARGEST_BLOCK_M2) & shapely.intersects(area, closed)]
    within_m2 = shapely.area(clip_to(closed, area))
    closed = closed[within_m2 > CRUMB_M2]
    within_m2 = within_m2[within_m2 > CRUMB_M2]
    # A large block that is mostly outside would leave a block's worth of seen ground ungraded.
    size_m2 = shapely.area(closed)
    parted = (size_m2 > WINDOW_M**2) & (within_m2 < size_m2 / 2) & (within_m2 > SMALLEST_PART_M2)

    open_ground = _open_ground(area, closed, lines, rim)
    gridded = (shapely.area(open_ground) > LARGEST_BLOCK_M2) | (len(streets) == 0)
    blocks = np.concatenate(
        [
            closed[~parted],
            split_polygons(closed[parted], rim),
            open_ground[~gridded],
            split_polygons(open_ground[gridded], _grid_lines(area)),
        ]
    )
    zones = np.zeros(len(blocks), int)
    if len(units):
        blocks, zones = _within_units(blocks, units, area)
    blocks = merge_slivers(blocks, zones)
    shapely.prepare(area)
    kept = (shapely.area(blocks) > CRUMB_M2) & shapely.dwithin(area, blocks, TOUCH_M)
    return np.asarray(blocks[kept])


def _open_ground(area: shapely.Geometry, closed: Shapes, lines: Shapes, rim: Shapes) -> Shapes:
    """Return the rest of the area, in the pieces that the lines and its rim make of it."""
    rest = shapely.get_parts(area.difference(shapely.coverage_union_all(closed)))
    # Only lines in or around it can cut it, and in a city those are few.
    _, near = shapely.STRtree(lines).query(rest, "dwithin", TOUCH_M)
    pieces = faces(np.concatenate([lines[np.unique(near)], rim]))
    return np.asarray(pieces[lie_inside(pieces, rest)])


def _within_units(
    blocks: Shapes, units: Shapes, area: shapely.Geometry
) -> tuple[Shapes, NDArray[np.int64]]:
    """Cut blocks at the units' borders. Returns the pieces in any unit, and the zone of each.

    Units can overlap, so a zone is ground that lies in the same set of them.
    """
    surroundings = shapely.buffer(area.envelope, BORDER_REACH_M, join_style="mitre")
    pieces = split_polygons(blocks, shapely.intersection(shapely.boundary(units), surroundings))
    unit, piece = shapely.STRtree(shapely.point_on_surface(pieces)).query(units, "intersects")
    sets = pd.Series(unit).groupby(piece).agg(frozenset)
    return pieces[sets.index], pd.factorize(sets)[0]


def _grid_lines(area: shapely.Geometry) -> Shapes:
    """Return the edges of the windows, which are fixed to the CRS and not to any image."""
    west, south, east, north = np.array(area.bounds) // WINDOW_M + [0, 0, 1, 1]
    lines = [[(x, south), (x, north)] for x in np.arange(west, east + 1)]
    lines += [[(west, y), (east, y)] for y in np.arange(south, north + 1)]
    return np.asarray(shapely.linestrings(np.array(lines) * WINDOW_M))


def merge_slivers(blocks: Shapes, zones: Shapes) -> Shapes:
    """Join each sliver to the block of its zone with which it shares the longest border.

    Traffic islands and strips between carriageways hold no buildings of their own.
    """
    # Ties are settled by place, so that the order of the input does not matter.
    order = np.lexsort(shapely.get_coordinates(shapely.centroid(blocks)).round(2).T)
    blocks = blocks[order]
    zones = zones[order]
    area = shapely.area(blocks)
    thin = (area < SLIVER_M2) | (2 * area < SLIVER_WIDTH_M * shapely.length(blocks))
    slivers = np.flatnonzero(thin)
    index, neighbour = shapely.STRtree(blocks).query(blocks[slivers], "dwithin", SNAP_M)
    pairs = pd.DataFrame({"sliver": slivers[index], "neighbour": neighbour})
    in_one_zone = zones[pairs.sliver] == zones[pairs.neighbour]
    pairs = pairs[in_one_zone & (pairs.sliver != pairs.neighbour)]
    rims = shapely.boundary(blocks)
    owner = np.where(thin, -1, np.arange(len(blocks)))
    for _ in range(SLIVER_ROUNDS):  # a sliver among slivers joins once its neighbour has
        ready = pairs[(owner[pairs.sliver] < 0) & (owner[pairs.neighbour] >= 0)]
        shared = shapely.intersection(rims[ready.sliver], rims[ready.neighbour], grid_size=SNAP_M)
        ready = ready.assign(border=shapely.length(shared).round(2))
        longest_last = ready[ready.border > 0].sort_values(["border", "neighbour"])
        owner[longest_last.sliver] = owner[longest_last.neighbour]
    merged = blocks.copy()
    joined = slivers[owner[slivers] >= 0]
    for block, members in pd.Series(joined).groupby(owner[joined]):
        merged[block] = shapely.union_all(blocks[[block, *members]], grid_size=SNAP_M)
    return np.delete(merged, joined)


def named_blocks(blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each block an id made of its place, which no row order or CRS can change."""
    shapes = multipolygons(blocks.geometry.to_numpy())
    blocks = blocks.set_geometry(gpd.GeoSeries(shapes, blocks.index, blocks.crs))
    solid = blocks.geometry[~blocks.is_empty]
    centres = solid.centroid.to_crs(4326)
    places = [
        f"{'NS'[y < 0]}{abs(y):.4f}{'EW'[x < 0]}{abs(x):.4f}"
        for x, y in zip(centres.x, centres.y, strict=True)
    ]
    ids = pd.Series(places, solid.index, "str").reindex(blocks.index, fill_value="NOWHERE")
    blocks.insert(0, "block_id", with_repeats_numbered(ids, blocks.area.round(1), centres))
    return blocks.assign(**positions(solid)).sort_values("block_id", ignore_index=True)


def rim_spots(blocks: Shapes, count: int) -> Shapes:
    """Return (blocks, count) points, evenly spaced around each block."""
    rims = shapely.get_exterior_ring(shapely.get_geometry(blocks, 0))
    places = (np.arange(count) + 0.5) / count
    return np.asarray(shapely.line_interpolate_point(rims[:, None], places, normalized=True))


def bounding_streets(blocks: Shapes, streets: gpd.GeoSeries) -> list[str]:
    """Name the streets around each block, longest frontage first. The index holds their names."""
    spots = rim_spots(blocks, NAMING_SPOTS)
    spot, street = streets.sindex.nearest(spots.ravel(), return_all=False, max_distance=FRONTAGE_M)
    found = pd.DataFrame({"block": spot // NAMING_SPOTS, "name": streets.index[street]})
    ranked = found.value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    names: list[list[str]] = [[] for _ in blocks]
    for block, name in ranked.index:
        names[block] += [part for part in name.split(JOINER) if part not in names[block]]
    return [", ".join(own[:MOST_NAMES]) for own in names]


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


def split_polygons(polygons: Shapes, lines: Shapes) -> Shapes:
    """Cut polygons along lines, and return all the pieces."""
    polygon, line = shapely.STRtree(lines).query(polygons, "intersects")
    crossed = np.unique(polygon)
    if not len(crossed):
        return polygons
    pieces = faces(np.concatenate([shapely.boundary(polygons[crossed]), lines[np.unique(line)]]))
    return np.concatenate(
        [np.delete(polygons, crossed), pieces[lie_inside(pieces, polygons[crossed])]]
    )


def lie_inside(pieces: Shapes, polygons: Shapes) -> Shapes:
    """Say which pieces lie in any of the polygons, given that none crosses their borders."""
    _, found = shapely.STRtree(shapely.point_on_surface(pieces)).query(polygons, "contains")
    return np.isin(np.arange(len(pieces)), found)


def positions(shapes: gpd.GeoSeries) -> pd.DataFrame:
    """Return the `latitude` and `longitude` of a point inside each shape, to about 0.1 m."""
    inner = shapes.representative_point().to_crs(4326)
    return pd.DataFrame({"latitude": inner.y, "longitude": inner.x}).round(6)


def with_repeats_numbered(names: pd.Series, areas: pd.Series, centres: gpd.GeoSeries) -> pd.Series:
    """Make names unique. The largest shape keeps its own, and the others get -2, -3 and so on."""
    keys = pd.DataFrame({"area": -areas, "x": centres.x, "y": centres.y})
    repeat = keys.sort_values(["area", "x", "y"]).groupby(names).cumcount().reindex(names.index)
    return names.where(repeat == 0, names + "-" + (repeat + 1).astype("str"))
