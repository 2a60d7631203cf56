"""Stretches: the user's roads, cut at every junction, and how much of each was seen."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.assess.street_network import GAP_M, gap_closers, line_ends, noded_with
from geodamage.geometry import Shapes, connected, cut_to, diced, strokes
from geodamage.layers.roads import centre_lines, streets
from geodamage.layers.tags import tag
from geodamage.layers.vectors import with_clashes_prefixed

COLUMNS = ["access", "length_m", "rubble_m", "unseen_m", "way_in"]
ON_LINE_M = 1e-5  # by which noding can move a line
SHORTEST_M = 0.01  # less is left over from closing a gap
RIM_M = 1  # a street is often the very border of the area, and of its unseen ground
MANY_VERTICES, DICE_M = 1000, 200  # a polygon with more is quicker to overlay in squares
BRIDGE = r"y(es)?|t(rue)?|-?1(\.0)?|bridge|viaduct|evet|s[ií]|oui|ja"


class Network(NamedTuple):
    """The user's roads with their attributes, whatever any image shows on them."""

    stretches: gpd.GeoDataFrame  # of street, each from junction to junction
    minor: gpd.GeoDataFrame  # footpaths, railways and tunnels, which stay whole


def road_network(roads: gpd.GeoDataFrame) -> Network:
    """Cut the streets at their junctions. A bridge makes none with the roads under it."""
    roads = with_clashes_prefixed(roads, COLUMNS)
    minor = roads.drop(streets(roads).index)
    minor = minor.set_geometry(minor.geometry.mask(minor.area > 0, minor.boundary))
    bridge = is_bridge(roads)
    levels = [_cut_at_junctions(roads[~bridge]), _cut_at_junctions(roads[bridge])]
    return Network(pd.concat(levels, ignore_index=True), minor)


def is_bridge(roads: pd.DataFrame) -> NDArray[np.bool_]:
    """Find the roads that a column or tag marks as a bridge."""
    return np.asarray(tag(roads, "bridge").str.fullmatch(BRIDGE), bool)


def links(stretches: gpd.GeoDataFrame) -> NDArray[np.int64]:
    """Return the (2, pairs) stretches that lead into each other.

    A bridge is joined to other roads only at its ends, and there only to the nearest.
    """
    lines, bridge = stretches.geometry.to_numpy(), is_bridge(stretches)
    pairs = stretches.sindex.query(shapely.boundary(lines), "dwithin", distance=GAP_M)
    on_one_level = pairs[:, bridge[pairs[0]] == bridge[pairs[1]]]

    ends, span = shapely.get_parts(shapely.boundary(lines[bridge]), return_index=True)
    end, met = stretches.sindex.query(ends, "dwithin", distance=GAP_M)
    near = pd.DataFrame({"end": end, "bridge": np.flatnonzero(bridge)[span[end]], "met": met})
    near = near.assign(gap_m=shapely.distance(ends[end], lines[met]))[near.met != near.bridge]
    nearest = near[near.gap_m <= near.groupby("end").gap_m.transform("min") + SHORTEST_M]
    return np.concatenate([on_one_level, nearest[["bridge", "met"]].to_numpy().T], axis=1)


def road_stretches(
    network: Network, area: shapely.Geometry, unseen_ground: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the stretches on the mapped area, and how much of each was not seen.

    A `way_in` leads to the edge of the seen ground. Minor roads count as unseen: no vehicle is to
    be sent along one.
    """
    area = area.buffer(RIM_M, join_style="bevel")
    unseen = unseen_ground.buffer(RIM_M, join_style="bevel").to_numpy()
    shapely.prepare(area)
    cut, minor = (layer[shapely.intersects(area, layer.geometry.to_numpy())] for layer in network)
    lines = cut.geometry.to_numpy()
    cut = cut.assign(unseen_m=_unseen_m(lines, area, unseen), way_in=_ways_in(lines, area, unseen))
    found = pd.concat([cut, minor.assign(unseen_m=minor.length, way_in=False)], ignore_index=True)
    return found.assign(length_m=found.length.round(1), unseen_m=found.unseen_m.round(1))


def parts_on(lines: Shapes, polygons: Shapes) -> tuple[Shapes, NDArray[np.int64]]:
    """Return the parts of lines that lie on some polygons, and the line that each is of."""
    intricate = shapely.get_num_coordinates(polygons) > MANY_VERTICES
    squares, _ = diced(polygons[intricate], DICE_M)
    pieces = np.concatenate([polygons[~intricate], squares])
    piece, line = shapely.STRtree(lines).query(pieces, "intersects")
    return cut_to(lines[line], pieces[piece]), line


def _cut_at_junctions(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a row for each run of street between junctions, or changes in its attributes.

    A street that is in the file once for each direction gives one row.
    """
    roads, lines = streets(roads), centre_lines(roads)
    if not len(lines):
        return roads[:0]
    network = shapely.union_all(lines)
    closers = gap_closers(shapely.get_parts(shapely.line_merge(network)), lines[:0])
    pieces = noded_with(shapely.get_parts(network), closers)
    pieces = pieces[shapely.length(pieces) > SHORTEST_M]
    middles = shapely.line_interpolate_point(pieces, 0.5, normalized=True)
    on_street = np.unique(shapely.STRtree(lines).query(middles, "dwithin", ON_LINE_M)[0])
    piece, road = roads.sindex.query(middles[on_street], "dwithin", distance=ON_LINE_M)
    owners = pd.Series(road).groupby(on_street[piece]).min()

    attributes = roads.drop(columns="geometry").assign(_=0)  # there may be none
    kinds = pd.util.hash_pandas_object(attributes, index=False).to_numpy()[owners]
    run = _runs(pieces, pd.Series(kinds, owners.index))
    order = run.argsort(kind="stable")
    wholes = shapely.multilinestrings(pieces[owners.index][order], indices=run[order])
    cut = roads.iloc[owners.groupby(run).first()].reset_index(drop=True)
    return cut.set_geometry(shapely.normalize(shapely.line_merge(wholes)), crs=roads.crs)


def _runs(pieces: Shapes, kinds: pd.Series) -> NDArray[np.int64]:
    """Number the runs of the pieces that have a kind. Alike ones join where no third meets them."""
    _, node, meeting = np.unique(
        line_ends(pieces).ravel().round(2), return_inverse=True, return_counts=True
    )
    by_node = node.argsort()
    joined = by_node[meeting[node[by_node]] == 2] // 2  # each piece has two ends
    first, second = kinds.index.get_indexer(joined).reshape(-1, 2).T
    alike = (first >= 0) & (second >= 0) & (kinds.to_numpy()[first] == kinds.to_numpy()[second])
    return connected(first[alike], second[alike], len(kinds))


def _unseen_m(lines: Shapes, area: shapely.Geometry, unseen: Shapes) -> NDArray[np.float64]:
    """Return the length of each line that is off the area, or on its unseen ground."""
    hidden, line = parts_on(lines, unseen)
    unseen_m = np.bincount(line, shapely.length(hidden), len(lines)).astype(float)
    leaving = ~shapely.contains(area, lines)
    unseen_m[leaving] += shapely.length(shapely.difference(lines[leaving], area))
    return np.asarray(np.minimum(unseen_m, shapely.length(lines)))


def _ways_in(lines: Shapes, area: shapely.Geometry, unseen: Shapes) -> NDArray[np.bool_]:
    """Find the lines that meet the area's border, or the unseen ground that begins there."""
    borders, _ = strokes(np.array([area]))
    shapes = np.concatenate([borders, unseen])
    first, second = shapely.STRtree(shapes).query(shapes, "dwithin", RIM_M)
    group = connected(first, second, len(shapes))
    beyond = shapes[np.isin(group, group[: len(borders)])]
    _, meeting = shapely.STRtree(lines).query(beyond, "dwithin", GAP_M)
    return np.isin(np.arange(len(lines)), meeting)
