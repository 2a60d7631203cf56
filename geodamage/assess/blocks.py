"""Blocks: the pieces of ground between roads and administrative borders."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.assess.street_network import cut, faces, gap_closers, inside
from geodamage.classes import WINDOW_M
from geodamage.geometry import Shapes, multipolygons
from geodamage.layers.names import JOINER

LARGEST_BLOCK_M2 = 62_500  # anything larger is open ground, and is split by the grid
SLIVER_M2, SLIVER_WIDTH_M = 400, 10
SMALLEST_PART_M2 = 2000
CRUMB_M2 = 1.0
SNAP_M = 1e-6  # a cut adds vertices to a border, which then matches its neighbour's only this well


def street_blocks(streets: Shapes, area: shapely.Geometry, units: Shapes) -> Shapes:
    """Cut an area into blocks along noded streets. With none they are grid squares.

    A block that streets close keeps its whole outline where it runs out of the area, a large one
    in two parts. Open ground ends at the area's edge. With units, blocks are cut at their borders
    and lie inside them.
    """
    rim = shapely.get_parts(shapely.boundary(area))
    lines = np.concatenate([streets, gap_closers(streets, rim)])
    closed = faces(lines)
    shapely.prepare(area)
    closed = closed[
        (shapely.area(closed) <= LARGEST_BLOCK_M2) & (_within_m2(closed, area) > CRUMB_M2)
    ]
    # Only lines in or around the open ground can cut it, and in a city those are few.
    rest = shapely.get_parts(area.difference(shapely.coverage_union_all(closed)))
    near = np.unique(shapely.STRtree(lines).query(rest, "dwithin", 0.01)[1])
    pieces = faces(np.concatenate([lines[near], rim]))
    open_ground = pieces[inside(pieces, rest)]
    huge = (
        shapely.area(open_ground) > LARGEST_BLOCK_M2
        if len(streets)
        else np.ones(len(open_ground), bool)
    )
    # A large block that is mostly outside would leave a block's worth of seen ground ungraded.
    size, within = shapely.area(closed), _within_m2(closed, area)
    parted = (size > WINDOW_M**2) & (within < size / 2) & (within > SMALLEST_PART_M2)
    parts = [
        closed[~parted],
        cut(closed[parted], rim),
        open_ground[~huge],
        cut(open_ground[huge], _grid_lines(area)),
    ]
    blocks = np.concatenate(parts)

    zones = np.zeros(len(blocks), int)
    if len(units):
        near = shapely.buffer(area.envelope, 2000, join_style="mitre")
        blocks = cut(blocks, shapely.intersection(shapely.boundary(units), near))
        # Units can overlap, so a zone is ground that lies in the same set of them.
        unit, block = shapely.STRtree(shapely.point_on_surface(blocks)).query(units, "intersects")
        sets = pd.Series(unit).groupby(block).agg(frozenset)
        blocks, zones = blocks[sets.index], pd.factorize(sets)[0]
    blocks = merge_slivers(blocks, zones)
    return np.asarray(
        blocks[(shapely.area(blocks) > CRUMB_M2) & shapely.dwithin(area, blocks, 0.01)]
    )


def _within_m2(blocks: Shapes, area: shapely.Geometry) -> NDArray[np.float64]:
    within = np.asarray(shapely.area(blocks) * shapely.intersects(area, blocks))
    crossing = (within > 0) & ~shapely.contains(area, blocks)
    within[crossing] = shapely.area(shapely.intersection(blocks[crossing], area))
    return within


def _grid_lines(area: shapely.Geometry) -> Shapes:
    """Return the edges of the windows, which are fixed to the CRS and not to any image."""
    west, south, east, north = np.array(area.bounds) // WINDOW_M + [0, 0, 1, 1]
    lines = [[(x, south), (x, north)] for x in np.arange(west, east + 1)]
    lines += [[(west, y), (east, y)] for y in np.arange(south, north + 1)]
    return np.asarray(shapely.linestrings(np.array(lines) * WINDOW_M))


def unit_of(blocks: Shapes, units: Shapes) -> Shapes:
    """Return the index of the smallest unit that holds each block, or -1."""
    unit, block = shapely.STRtree(shapely.point_on_surface(blocks)).query(units, "intersects")
    largest_first = np.argsort(-shapely.area(units)[unit], kind="stable")
    found = np.full(len(blocks), -1)
    found[block[largest_first]] = unit[largest_first]
    return found


def merge_slivers(blocks: Shapes, zones: Shapes, rounds: int = 4) -> Shapes:
    """Join each sliver to the block of its zone with which it shares the longest border.

    Traffic islands and strips between carriageways hold no buildings of their own.
    """
    # Ties are settled by place, so that the order of the input does not matter.
    order = np.lexsort(shapely.get_coordinates(shapely.centroid(blocks)).round(2).T)
    blocks, zones = blocks[order], zones[order]
    area = shapely.area(blocks)
    thin = (area < SLIVER_M2) | (2 * area < SLIVER_WIDTH_M * shapely.length(blocks))
    slivers = np.flatnonzero(thin)
    index, neighbour = shapely.STRtree(blocks).query(blocks[slivers], "dwithin", SNAP_M)
    pairs = pd.DataFrame({"sliver": slivers[index], "neighbour": neighbour})
    pairs = pairs[
        (pairs.sliver != pairs.neighbour) & (zones[pairs.sliver] == zones[pairs.neighbour])
    ]
    rims = shapely.boundary(blocks)
    pairs["border"] = shapely.length(
        shapely.intersection(rims[pairs.sliver], rims[pairs.neighbour], grid_size=SNAP_M)
    ).round(2)
    pairs = pairs[pairs.border > 0].sort_values(["border", "neighbour"])

    owner = np.where(thin, -1, np.arange(len(blocks)))
    for _ in range(rounds):  # a sliver among slivers joins once its neighbour has
        ready = pairs[(owner[pairs.sliver] < 0) & (owner[pairs.neighbour] >= 0)]
        owner[ready.sliver] = owner[ready.neighbour]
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
    centres, inner = solid.centroid.to_crs(4326), solid.representative_point().to_crs(4326)
    places = [
        f"{'NS'[y < 0]}{abs(y):.4f}{'EW'[x < 0]}{abs(x):.4f}"
        for x, y in zip(centres.x, centres.y, strict=True)
    ]
    ids = pd.Series(places, solid.index, "str").reindex(blocks.index, fill_value="NOWHERE")
    rank = pd.DataFrame({"id": ids, "area": -blocks.area.round(1), "x": centres.x, "y": centres.y})
    repeat = rank.sort_values(["area", "x", "y"]).groupby("id").cumcount().reindex(blocks.index)
    blocks.insert(0, "block_id", ids.where(repeat == 0, ids + "-" + (repeat + 1).astype("str")))
    blocks = blocks.assign(latitude=inner.y.round(6), longitude=inner.x.round(6))
    return blocks.sort_values("block_id", ignore_index=True)


def rim_spots(blocks: Shapes, count: int) -> Shapes:
    """Return (blocks, count) points, evenly spaced around each block."""
    rims = shapely.get_exterior_ring(shapely.get_geometry(blocks, 0))
    places = (np.arange(count) + 0.5) / count
    return np.asarray(shapely.line_interpolate_point(rims[:, None], places, normalized=True))


def bounding_streets(blocks: Shapes, streets: gpd.GeoSeries, most: int = 4) -> list[str]:
    """Name the streets around each block, longest frontage first. The index holds their names."""
    spots = rim_spots(blocks, 8)
    spot, street = streets.sindex.nearest(spots.ravel(), return_all=False, max_distance=10)
    found = pd.DataFrame({"block": spot // 8, "name": streets.index[street]})
    ranked = found.value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    names: list[list[str]] = [[] for _ in blocks]
    for block, name in ranked.index:
        names[block] += [part for part in name.split(JOINER) if part not in names[block]]
    return [", ".join(own[:most]) for own in names]
