"""The way to each site over roads with no rubble seen, and the rubble that cuts sites off.

No road is called open, because an image cannot show everything that closes one.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from geodamage.classes import NO_RUBBLE_SEEN, RUBBLE_ON_ROAD
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.road_graph import (
    Flags,
    Metres,
    Paths,
    RoadGraph,
    nodes_on_paths,
    road_graph,
    shortest_paths,
    with_node_near,
)
from geodamage.damage.roads import SHORTEST_M, final_access, is_seen
from geodamage.damage.site_list import is_open
from geodamage.errors import InputError
from geodamage.geometry import Numbers, Shapes, in_threads
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.region import MARGIN_M, Region
from geodamage.vectors.roads import road_names

REACH_M = 30  # about the depth of one plot
LONGER_WALK_M = 10  # rubble that adds less to the walk does not cut a site off
REACH_RULE = (
    f"A clear road reaches a site if it passes within {REACH_M} m, and leads to the base or the "
    "edge of the seen ground with no rubble seen on the way. A site is cut off if rubble keeps "
    "such roads further away. No road is known to be open."
)
CLEARING_RULE = (
    "Each section opens the way to the most cut-off sites, once those before it are cleared."
)
LONGEST_CLEARING_LIST = 50  # more is days of work, and the list is made anew by then
BASE = "base"
WAY_IN = "way_in"
WAY_IN_COST_M = 1e7  # longer than any route, so a way in serves only where the base cannot
DETAIL_M = 0.5  # by which a route may stray from its roads
ROUTES_AT_ONCE = 2000
SITE_COLUMNS = {
    "reached": "boolean",
    "clear_road_m": "float64",
    "last_street": "str",
    "route_m": "float64",
    "route_from": "str",
}
CLEARING_COLUMNS = ["clear_order", "opens_sites"]


class Roads(NamedTuple):
    """The graph, and what is known of each of its segments."""

    graph: RoadGraph
    segments: gpd.GeoDataFrame
    clear: Flags
    rubble: Flags  # and would be clear without it
    way_in: Flags


class Routing(NamedTuple):
    """The sites and roads with the columns that routing adds, and the routes."""

    collapses: gpd.GeoDataFrame
    roads: gpd.GeoDataFrame | None
    routes: gpd.GeoDataFrame | None


def base_point(base: tuple[float, float], crs: object) -> shapely.Point:
    """Return a latitude and longitude as a point of the map."""
    latitude, longitude = base
    return gpd.GeoSeries.from_xy([longitude], [latitude], crs=4326).to_crs(crs).iloc[0]


def check_base(base: tuple[float, float] | None, region: Region, has_roads: bool) -> None:
    """Refuse a base from which no route could start."""
    if base is None:
        return
    typed = "--base " + ",".join(map(str, base))
    if not has_roads:
        raise InputError(f"{typed}: routes need roads. Map with --roads, or give --forget base.")
    if region.near.intersects(base_point(base, region.crs)):
        return
    if region.near.intersects(base_point(base[::-1], region.crs)):
        raise InputError(f"{typed}: give the latitude first, as {base[1]},{base[0]}.")
    raise InputError(
        f"{typed}: lies over {MARGIN_M:,} m from the map, where no road was seen. Give the "
        "latitude and longitude at which teams enter the map, or --forget base."
    )


def with_routes(shown: DamageMap) -> DamageMap:
    """Add the way to each site to a corrected map."""
    base = shown.about.base and base_point(shown.about.base, shown.blocks.crs)
    return replace(shown, **find_routes(shown.collapses, shown.roads, base)._asdict())


def find_routes(
    sites: gpd.GeoDataFrame, segments: gpd.GeoDataFrame | None, base: shapely.Point | None = None
) -> Routing:
    """Find the shortest route to the point of the clear roads that is nearest to each site.

    `reached` is null where roads are lacking or unseen, and so rubble is not what keeps them away.
    """
    sites = sites.assign(**{name: pd.Series(dtype=kind) for name, kind in SITE_COLUMNS.items()})
    if segments is None or segments.drawn.all():  # a few drawn roads are no network
        return Routing(sites, segments, None)
    true = sites[is_open(sites)]
    roads = _passable_roads(segments)
    starts = pd.Series(WAY_IN_COST_M, _entries(roads))
    if base and roads.clear.any():
        roads = roads._replace(graph=with_node_near(roads.graph, roads.clear, base))
        starts[len(roads.graph.points) - 1] = 0
    paths = shortest_paths(roads.graph, roads.clear, starts)
    ways = _nearest_ways(true.geometry, roads, paths).reindex(true.index)

    walk_m = ways.clear_road_m.fillna(np.inf)
    far = true.geometry[walk_m > REACH_M]
    enough_m = np.maximum(REACH_M, _walk_without_rubble(far, roads, starts) + LONGER_WALK_M)
    enough_m = enough_m[walk_m[far.index] > enough_m]
    cut_off = enough_m.index
    reached = (walk_m <= REACH_M).astype("boolean").mask(walk_m > REACH_M)
    reached[cut_off] = False
    ways = ways.assign(reached=reached)
    ways.loc[cut_off, ["route_m", "route_from"]] = None

    clearing = _clearing_list(far[cut_off], enough_m, roads, paths)
    sites = sites.assign(**ways[list(SITE_COLUMNS)].astype(SITE_COLUMNS))
    routed = sites.loc[sites.route_m.notna(), ["site_id", *SITE_COLUMNS]]
    return Routing(
        collapses=sites,
        roads=prefix_clashing_columns(segments, CLEARING_COLUMNS).join(clearing),
        routes=gpd.GeoDataFrame(routed, geometry=ways.line[routed.index].to_numpy(), crs=sites.crs),
    )


def _passable_roads(segments: gpd.GeoDataFrame) -> Roads:
    """Keep the segments that a route can use or start from, now or once they are cleared."""
    access = final_access(segments)
    rubble = (access == RUBBLE_ON_ROAD).to_numpy(bool, copy=True)
    # Rubble that the analyst drew as a line lies along or across a segment, and shuts it.
    _, shut = segments.sindex.query(
        segments.geometry[rubble & segments.drawn], "dwithin", distance=1
    )
    rubble[shut] = True
    clear = (access == NO_RUBBLE_SEEN).to_numpy(bool) & ~rubble
    way_in = segments.way_in.fillna(False).to_numpy(bool)
    kept = clear | way_in | (rubble & is_seen(segments))
    roads = Roads(
        road_graph(segments[kept]), segments[kept], clear[kept], rubble[kept], way_in[kept]
    )
    return roads if way_in.any() or not kept.any() else _with_a_way_in(roads)


def _with_a_way_in(roads: Roads) -> Roads:
    """Where all roads end short of the edge, enter the longest network at its outermost segment."""
    graph = roads.graph
    network = graph.networks(roads.clear)[graph.edges[:, 0]]
    clear_m = graph.lengths * roads.clear[graph.segment]
    longest = network == np.bincount(network, clear_m).argmax()
    out_m = np.linalg.norm(graph.points[graph.edges] - graph.points.mean(0), axis=2).max(1)
    outermost = graph.segment[np.lexsort([out_m, clear_m > 0, longest])[-1]]
    return roads._replace(way_in=np.arange(len(roads.clear)) == outermost)


def _entries(roads: Roads) -> Numbers:
    """Return the nodes at which routes start from the ways in."""
    graph = roads.graph
    # A way in that runs on out of sight is no part of a route, which begins where it leaves it.
    unseen = roads.way_in & ~roads.clear & ~roads.rubble
    # A clear one is entered at its outer end, where fewer of the streets lead inwards.
    ends = graph.ends.assign(inner=~roads.way_in[graph.ends.segment], outer=-1)
    ends[["inner", "outer"]] = ends.groupby("node")[["inner", "outer"]].transform("sum")
    ends = ends[(roads.way_in & roads.clear)[ends.segment]].sort_values(["inner", "outer", "node"])
    return np.union1d(graph.edges[unseen[graph.segment]], ends.drop_duplicates("segment").node)


def _nearest_ways(sites: gpd.GeoSeries, roads: Roads, paths: Paths) -> pd.DataFrame:
    """Return the route of each site as its `line` and columns. It may end far from the site."""
    graph = roads.graph
    edges = np.flatnonzero(roads.clear[graph.segment] & np.isfinite(paths.cost[graph.edges[:, 0]]))
    lines = graph.lines(edges)
    shapes = sites.to_numpy()
    site, line = shapely.STRtree(lines).query_nearest(shapes)
    # Of the edges that a site touches, a team stops at the first that it comes to.
    by_cost = np.lexsort([paths.cost[graph.edges[edges[line]]].min(1), site])
    site, first = np.unique(site[by_cost], return_index=True)
    line = line[by_cost[first]]
    walks = in_threads(shapely.shortest_line, lines[line], shapes[site])
    stops = shapely.get_coordinates(walks)[::2]

    either = graph.edges[edges[line]]
    costs = paths.cost[either] + np.linalg.norm(graph.points[either] - stops[:, None], axis=2)
    cost = costs.min(1)
    last = either[np.arange(len(site)), costs.argmin(1)]
    segment = graph.segment[edges[line]]
    names = road_names(roads.segments)
    # A city's routes pass ten million nodes in all, so only some are held in full at once.
    batches = np.array_split(np.arange(len(site)), len(site) // ROUTES_AT_ONCE + 1)
    traced = [_traced(graph, paths, names, last[own], segment[own], stops[own]) for own in batches]
    ways = pd.concat(traced).set_axis(sites.index[site])
    return ways.assign(
        clear_road_m=shapely.length(walks).round(),
        route_m=(cost % WAY_IN_COST_M).round(),
        route_from=np.where(cost < WAY_IN_COST_M, BASE, WAY_IN),
    )


def _traced(
    graph: RoadGraph, paths: Paths, names: pd.Series, last: Numbers, segment: Numbers, stops: Metres
) -> pd.DataFrame:
    """Give `line` and `last_street` to routes that go on from a last node, along a segment."""
    nodes, route = nodes_on_paths(paths, last)
    after = np.bincount(route, minlength=len(last)).cumsum()
    points = np.insert(graph.points[nodes], after, stops, axis=0)
    along = np.insert(paths.segment[nodes], after, segment)
    route = np.insert(route, after, np.arange(len(last)))
    lines = shapely.linestrings(points, indices=route, out=np.empty(len(last), object))
    found = pd.DataFrame({"line": _simplified(lines)})
    return found.join(_last_streets(names, along, route).rename("last_street"))


def _simplified(routes: Shapes) -> Shapes:
    """Drop the junctions that a route runs straight through. One of no length stays a line."""
    simple = shapely.simplify(routes, DETAIL_M, preserve_topology=False)
    short = shapely.length(simple) < SHORTEST_M
    starts = shapely.get_coordinates(shapely.get_point(routes[short], 0))
    simple[short] = shapely.linestrings(np.stack([starts, starts + SHORTEST_M], axis=1))
    return np.asarray(simple)


def _last_streets(names: pd.Series, segment: Numbers, route: Numbers) -> pd.Series:
    """Return the last name along each route that has any."""
    named = (segment >= 0) & names.notna().to_numpy()[segment]
    is_last = np.diff(route[named], append=-1) != 0
    return names.iloc[segment[named][is_last]].set_axis(route[named][is_last])


def _walk_without_rubble(sites: gpd.GeoSeries, roads: Roads, starts: pd.Series) -> pd.Series:
    """Return how far each site would be from a clear road, if all the rubble were cleared."""
    graph = roads.graph
    usable = roads.clear | roads.rubble
    network = graph.networks(usable)
    entries = np.union1d(starts.index, graph.edges[roads.way_in[graph.segment]]).astype(int)
    entered = np.isin(network, network[entries])
    edges = np.flatnonzero(usable[graph.segment] & entered[graph.edges[:, 0]])
    to_roads = partial(_distances, shapely.STRtree(graph.lines(edges)))
    return pd.Series(in_threads(to_roads, sites.to_numpy()).round(), sites.index)


def _distances(lines: shapely.STRtree, shapes: Shapes) -> Metres:
    (shape, _), metres = lines.query_nearest(shapes, return_distance=True, all_matches=False)
    distances = np.full(len(shapes), np.inf)
    distances[shape] = metres
    return distances


def _clearing_list(
    sites: gpd.GeoSeries, enough_m: pd.Series, roads: Roads, paths: Paths
) -> pd.DataFrame:
    """Order the segments to clear. Each is the one that then opens the most cut-off sites.

    Args:
        sites: Those that are cut off.
        enough_m: For each, how near a clear road must come.
        roads: With their rubble.
        paths: Over the clear roads of today.
    """
    graph = roads.graph
    network = graph.networks(roads.clear)
    counts = len(roads.segments), len(graph.points), len(sites)
    edges = np.flatnonzero((roads.clear | roads.rubble)[graph.segment])
    within_m = enough_m.to_numpy() + 0.5  # the walks are rounded
    site, near = shapely.STRtree(graph.lines(edges)).query(sites.to_numpy(), "dwithin", within_m)
    near = edges[near]
    on_rubble = roads.rubble[graph.segment]
    # A cleared segment opens the sites beside it, and those on the clear networks that it joins.
    joins = _relation(
        graph.segment[on_rubble].repeat(2), network[graph.edges[on_rubble]].ravel(), counts[:2]
    )
    by_rubble = on_rubble[near]
    beside = _relation(graph.segment[near[by_rubble]], site[by_rubble], counts[::2])
    beyond = _relation(network[graph.edges[near[~by_rubble], 0]], site[~by_rubble], counts[1:])
    opens = (beside + joins @ beyond).astype(int)

    entered = np.zeros(len(graph.points), bool)
    entered[network[np.isfinite(paths.cost)]] = True
    waiting = np.ones(len(sites), int)
    least_rubble_first = np.argsort(roads.segments.rubble_m.to_numpy(float), kind="stable")
    opened: dict[int, int] = {}
    while waiting.any() and len(opened) < LONGEST_CLEARING_LIST:
        gains = (opens @ waiting) * (roads.way_in | joins @ entered)
        best = least_rubble_first[gains[least_rubble_first].argmax()]
        if not gains[best]:
            break
        opened[roads.segments.index[best]] = gains[best]
        entered[joins[[best]].indices] = True
        waiting[opens[[best]].indices] = 0
    rows = list(enumerate(opened.values(), 1))
    return pd.DataFrame(rows, list(opened), CLEARING_COLUMNS, "Int64")


def _relation(rows: Numbers, columns: Numbers, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a matrix that is true at these pairs."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
