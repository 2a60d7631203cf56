"""Access: which stretches of road have rubble on them, and which sites the others lead to.

No road is called open, as a street can be cut by what no image shows.
"""

from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.assess.street_network import GAP_M
from geodamage.assess.stretches import COLUMNS, links, parts_on
from geodamage.classes import CELL_M, FALSE, NO_RUBBLE_SEEN, NOT_ASSESSED, RUBBLE_ON_ROAD
from geodamage.cover.cover_map import Cover
from geodamage.cover.store import EncodedChunk
from geodamage.geometry import Shapes, cell_outlines, connected, in_threads

ACCESS = (RUBBLE_ON_ROAD, NO_RUBBLE_SEEN, NOT_ASSESSED)
THICK = 2 / 3  # of a cell; less is dust, or the toe of a heap
BLOCKING_M = 2 * CELL_M  # one cell is the fringe of a heap beside the road, or on a side street
REACH_M = 30  # about the depth of one plot
REACH_RULE = (
    f"A clear road reaches a site if it passes within {REACH_M} m, and leads to the edge of the "
    "seen ground with no rubble seen on the way. No road is known to be open."
)


def heaps_on(streets: shapely.STRtree, chunk: EncodedChunk, cover: Cover) -> Shapes:
    """Outline the cells that are thick with rubble of their own, where they meet a street.

    A site's outline is generous, and takes in the clear street beside a heap.
    """
    thick = (cover.rubble >= THICK) & chunk.own
    outlines, _ = cell_outlines(thick.astype(np.uint8), chunk.cover.west, chunk.cover.north)
    return np.asarray(outlines[np.unique(streets.query(outlines, "intersects")[0])])


def with_access(
    stretches: gpd.GeoDataFrame, sites: gpd.GeoDataFrame, heaps: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Add `rubble_m` and `access`, from the heaps of the sites that are not false.

    A site that the analyst drew is rubble up to its outline, so any of it on a stretch counts.
    """
    sites, lines = sites[sites.verified != FALSE], stretches.geometry.to_numpy()
    on_heaps, line = parts_on(lines, heaps.geometry.to_numpy())
    on_sites, part = parts_on(on_heaps, sites.geometry[~sites.drawn].to_numpy())
    line_of_part = line[part]
    found_m = np.bincount(line_of_part, shapely.length(on_sites), len(lines)).astype(float)
    on_drawings, line = parts_on(lines, sites.geometry[sites.drawn].to_numpy())
    drawn_m = np.bincount(line, shapely.length(on_drawings), len(lines))

    enough_m = np.minimum(BLOCKING_M, shapely.length(lines) / 2)
    blocked = (found_m >= enough_m) | (drawn_m > 0)
    lesser = ~blocked[line_of_part]
    blocked[_blocked_at_junctions(on_sites[lesser], line_of_part[lesser], found_m)] = True
    access = np.select(
        [blocked, stretches.unseen_m >= enough_m], [RUBBLE_ON_ROAD, NOT_ASSESSED], NO_RUBBLE_SEEN
    )
    rubble_m = np.minimum(found_m + drawn_m, stretches.length).round(1)
    graded = stretches.assign(access=pd.array(access, "str"), rubble_m=rubble_m)
    return graded[[*COLUMNS, *graded.columns.drop(COLUMNS)]]


def _blocked_at_junctions(
    rubble: Shapes, line: NDArray[np.int64], rubble_m: NDArray[np.floating]
) -> NDArray[np.int64]:
    """Where two stretches share a heap that blocks the way between them, return the worse one."""
    one, other = line[shapely.STRtree(rubble).query(rubble, "dwithin", GAP_M)]
    blocking = (one != other) & (rubble_m[one] + rubble_m[other] >= BLOCKING_M)
    return np.asarray(one[blocking & (rubble_m[one] >= rubble_m[other])])


def final_access(roads: pd.DataFrame) -> pd.Series:
    """Return the analyst's answer where there is one, and else the model's."""
    return roads.verified.where(roads.verified.isin(ACCESS), roads.access)


def reach(sites: gpd.GeoDataFrame, roads: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return how far each site is from a clear road, and whether it is `reached` by one."""
    to_network = partial(_distances, shapely.STRtree(_clear_network(roads)))
    distance = pd.Series(in_threads(to_network, sites.geometry.to_numpy()).round(), sites.index)
    reached = (distance <= REACH_M).astype("boolean")
    return pd.DataFrame({"reached": reached, "clear_road_m": distance})


def _distances(network: shapely.STRtree, shapes: Shapes) -> NDArray[np.float64]:
    (shape, _), metres = network.query_nearest(shapes, return_distance=True, all_matches=False)
    distances = np.full(len(shapes), np.nan)
    distances[shape] = metres
    return distances


def _clear_network(roads: gpd.GeoDataFrame) -> Shapes:
    """Return the stretches with no rubble seen that lead, along others, to a way in.

    Where the roads end short of the edge, so that there is none, it is the longest network.
    """
    access, lines = final_access(roads), roads.geometry.to_numpy()
    rubble = (access == RUBBLE_ON_ROAD).to_numpy(bool, copy=True)
    # Rubble that the analyst drew as a line lies along or across a stretch, and shuts it.
    _, shut = roads.sindex.query(lines[rubble & roads.drawn], "dwithin", distance=1)
    rubble[shut] = True
    clear = (access == NO_RUBBLE_SEEN).to_numpy(bool) & ~rubble
    pairs = links(roads)
    first, second = pairs[:, clear[pairs].all(0)]
    network = connected(first, second, len(roads))

    way_in = roads.way_in.fillna(False).to_numpy(bool)
    if not way_in.any():
        longest = np.bincount(network, shapely.length(lines) * clear, minlength=1).argmax()
        return np.asarray(lines[clear & (network == longest)])
    open_way_in = way_in & ~rubble
    entered = [*np.flatnonzero(open_way_in), *pairs[:, open_way_in[pairs].any(0)].ravel()]
    return np.asarray(lines[clear & np.isin(network, network[entered])])
