"""Road segments from junction to junction, and which of them have rubble.

No road is called open, because an image cannot show everything that closes one.

A site's outline is generous, so a segment is judged by the thick rubble on its centre line. What a
possible site has on a street is nearly always dust or shadow, so it counts only once confirmed.
Roofs that are gone since an earlier image put no rubble on a road.
"""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, FALSE, NO_RUBBLE_SEEN, NOT_ASSESSED, POSSIBLE, RUBBLE_ON_ROAD
from geodamage.damage.totals import site_kind
from geodamage.geometry import Shapes, boundary_lines, clip_to, connected, split_by_grid
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import GAP_M, gap_closers, line_ends, noded_with
from geodamage.vectors.roads import centre_lines, is_bridge, streets

ROAD_COLUMNS = ["access", "length_m", "rubble_m", "unseen_m", "way_in"]
ON_LINE_M = 1e-5  # by which noding can move a line
SHORTEST_M = 0.01  # less is left over from closing a gap
RIM_M = 1  # a street is often the very border of the area, and of its unseen ground
# A polygon with more is quicker to overlay in squares.
MANY_VERTICES = 1000
DICE_M = 200

ACCESS = (RUBBLE_ON_ROAD, NO_RUBBLE_SEEN, NOT_ASSESSED)
BLOCKING_M = 2 * CELL_M  # one cell is the fringe of a heap beside the road, or on a side street


class Network(NamedTuple):
    """The user's roads with their attributes, whatever any image shows on them."""

    segments: gpd.GeoDataFrame  # of street, each from junction to junction
    minor: gpd.GeoDataFrame  # footpaths, railways, tunnels and roads not in use, which stay whole


def road_network(roads: gpd.GeoDataFrame) -> Network:
    """Cut the streets at their junctions. A bridge makes none with the roads under it."""
    roads = prefix_clashing_columns(roads, ROAD_COLUMNS)
    minor = roads.drop(streets(roads).index)
    minor = minor.set_geometry(minor.geometry.mask(minor.area > 0, minor.boundary))
    bridge = is_bridge(roads)
    levels = [_cut_at_junctions(roads[~bridge]), _cut_at_junctions(roads[bridge])]
    return Network(pd.concat(levels, ignore_index=True), minor)


def road_segments(
    network: Network, area: shapely.Geometry, unseen_ground: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the segments on the mapped area, and how much of each was not seen.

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
    squares, _ = split_by_grid(polygons[intricate], DICE_M)
    pieces = np.concatenate([polygons[~intricate], squares])
    piece, line = shapely.STRtree(lines).query(pieces, "intersects")
    return clip_to(lines[line], pieces[piece]), line


def _cut_at_junctions(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a row for each run of street between junctions, or changes in its attributes.

    A street that is in the file once for each direction gives one row.
    """
    lines = centre_lines(roads)
    roads = streets(roads)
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
    borders, _ = boundary_lines(np.array([area]))
    shapes = np.concatenate([borders, unseen])
    first, second = shapely.STRtree(shapes).query(shapes, "dwithin", RIM_M)
    group = connected(first, second, len(shapes))
    beyond = shapes[np.isin(group, group[: len(borders)])]
    _, meeting = shapely.STRtree(lines).query(beyond, "dwithin", GAP_M)
    return np.isin(np.arange(len(lines)), meeting)


def with_access(
    segments: gpd.GeoDataFrame, sites: gpd.GeoDataFrame, heaps: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Add `rubble_m` and `access`, from the heaps of the likely and confirmed sites.

    What a possible site has on a street is nearly always dust or shadow. A site that the analyst
    drew is rubble up to its outline, so any of it on a segment counts.
    """
    sites = sites[(sites.verified != FALSE) & (site_kind(sites) != POSSIBLE)]
    lines = segments.geometry.to_numpy()
    on_heaps, line = parts_on(lines, heaps.geometry.to_numpy())
    on_sites, part = parts_on(on_heaps, sites.geometry[~sites.drawn].to_numpy())
    line_of_part = line[part]
    found_m = np.bincount(line_of_part, shapely.length(on_sites), len(lines)).astype(float)
    on_drawings, line = parts_on(lines, sites.geometry[sites.drawn].to_numpy())
    drawn_m = np.bincount(line, shapely.length(on_drawings), len(lines))

    blocked = (found_m >= _blocking_m(segments)) | (drawn_m > 0)
    lesser = ~blocked[line_of_part]
    blocked[_blocked_at_junctions(on_sites[lesser], line_of_part[lesser], found_m)] = True
    access = np.select([blocked, is_seen(segments)], [RUBBLE_ON_ROAD, NO_RUBBLE_SEEN], NOT_ASSESSED)
    rubble_m = np.minimum(found_m + drawn_m, segments.length).round(1)
    graded = segments.assign(access=pd.array(access, "str"), rubble_m=rubble_m)
    return graded[[*ROAD_COLUMNS, *graded.columns.drop(ROAD_COLUMNS)]]


def is_seen(segments: gpd.GeoDataFrame) -> NDArray[np.bool_]:
    """Find the segments with too little out of sight to hide a heap."""
    return np.asarray(segments.unseen_m.to_numpy(float) < _blocking_m(segments))


def _blocking_m(segments: gpd.GeoDataFrame) -> NDArray[np.float64]:
    return np.asarray(np.minimum(BLOCKING_M, segments.length / 2))


def _blocked_at_junctions(
    rubble: Shapes, line: NDArray[np.int64], rubble_m: NDArray[np.floating]
) -> NDArray[np.int64]:
    """Where two segments share a heap that blocks the way between them, return the worse one."""
    one, other = line[shapely.STRtree(rubble).query(rubble, "dwithin", GAP_M)]
    blocking = (one != other) & (rubble_m[one] + rubble_m[other] >= BLOCKING_M)
    return np.asarray(one[blocking & (rubble_m[one] >= rubble_m[other])])


def final_access(roads: pd.DataFrame) -> pd.Series:
    """Return the analyst's answer where there is one, and else the model's."""
    return roads.verified.where(roads.verified.isin(ACCESS), roads.access)
