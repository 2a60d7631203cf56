"""The roads as a graph of straight edges, and the shortest paths through it."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import sparse

from geodamage.damage.roads import SHORTEST_M
from geodamage.geometry import Numbers, Shapes, connected
from geodamage.vectors.blocks import GAP_M
from geodamage.vectors.roads import is_bridge

Flags = NDArray[np.bool_]
Metres = NDArray[np.float64]
NO_NODE = -1


class RoadGraph(NamedTuple):
    """Each edge is a straight part of one road segment, and can be driven both ways."""

    points: Metres  # (nodes, 2)
    edges: Numbers  # (edges, 2) nodes
    segment: Numbers  # of each edge
    ends: pd.DataFrame  # a `node` and its `segment`, for each end of a segment

    def lines(self, edges: Numbers) -> Shapes:
        """Return some edges as lines."""
        return np.asarray(shapely.linestrings(self.points[self.edges[edges]]))

    @property
    def lengths(self) -> Metres:
        """Of each edge."""
        steps = self.points[self.edges[:, 1]] - self.points[self.edges[:, 0]]
        return np.asarray(np.hypot(*steps.T))

    def networks(self, usable: Flags) -> Numbers:
        """Number the groups of nodes that the usable segments join."""
        first, second = self.edges[usable[self.segment]].T
        return connected(first, second, len(self.points))


class Paths(NamedTuple):
    """The shortest path to each node."""

    cost: Metres  # infinite where there is none
    previous: Numbers  # the node before, or NO_NODE at a start
    segment: Numbers  # by which the path arrives, or -1 at a start


def road_graph(segments: gpd.GeoDataFrame) -> RoadGraph:
    """Join segments where their ends meet, and close the small gaps between them."""
    lines, owner = shapely.get_parts(segments.geometry.to_numpy(), return_index=True)
    points, line = shapely.get_coordinates(lines, return_index=True)
    follows = np.flatnonzero(line[:-1] == line[1:])
    ends = np.flatnonzero(np.diff(line, prepend=-1) | np.diff(line, append=-1))
    # Only ends are merged: a bridge can have a vertex right over a road.
    places = points[ends].round(2).view(complex).ravel()
    _, first, same = np.unique(places, return_index=True, return_inverse=True)
    node = np.arange(len(points))
    node[ends] = ends[first][same]
    graph = RoadGraph(
        points=points,
        edges=node[np.c_[follows, follows + 1]],
        segment=owner[line[follows]],
        ends=pd.DataFrame({"node": node[ends], "segment": owner[line[ends]]}),
    )
    return _with_gaps_closed(graph, is_bridge(segments))


def _with_gaps_closed(graph: RoadGraph, bridge: Flags) -> RoadGraph:
    """Join each dead end to the segments near it. A bridge meets other roads only at its ends."""
    ends = graph.ends[~graph.ends.node.duplicated(keep=False)]
    spots = shapely.points(graph.points[ends.node])
    lines = graph.lines(np.arange(len(graph.edges)))
    end, edge = shapely.STRtree(lines).query(spots, "dwithin", GAP_M)
    gaps = ends.iloc[end].assign(
        edge=edge, met=graph.segment[edge], gap_m=shapely.distance(spots[end], lines[edge])
    )
    gaps = gaps[gaps.met != gaps.segment].sort_values("gap_m", kind="stable")
    gaps = gaps.drop_duplicates(["node", "met"])
    is_nearest = gaps.gap_m <= gaps.groupby("node").gap_m.transform("min") + SHORTEST_M
    gaps = gaps[(bridge[gaps.segment] == bridge[gaps.met]) | (bridge[gaps.segment] & is_nearest)]

    links = shapely.shortest_line(lines[gaps.edge], shapely.points(graph.points[gaps.node]))
    joints = len(graph.points) + np.arange(len(gaps))
    joined = np.concatenate([gaps.node, *graph.edges[gaps.edge].T])
    return graph._replace(
        points=np.concatenate([graph.points, shapely.get_coordinates(links)[::2]]),
        edges=np.concatenate([graph.edges, np.c_[np.tile(joints, 3), joined]]),
        segment=np.concatenate([graph.segment, gaps.segment, gaps.met, gaps.met]),
    )


def with_node_near(graph: RoadGraph, usable: Flags, point: shapely.Point) -> RoadGraph:
    """Split the nearest usable edge where it passes a point. The new node is the last."""
    edges = np.flatnonzero(usable[graph.segment])
    links = shapely.shortest_line(graph.lines(edges), point)
    nearest = shapely.length(links).argmin()
    edge = edges[nearest]
    halves = np.c_[graph.edges[edge], [len(graph.points)] * 2]
    return graph._replace(
        points=np.concatenate([graph.points, links[nearest].coords[:1]]),
        edges=np.concatenate([np.delete(graph.edges, edge, axis=0), halves]),
        segment=np.append(np.delete(graph.segment, edge), graph.segment[[edge, edge]]),
    )


def shortest_paths(graph: RoadGraph, usable: Flags, starts: pd.Series) -> Paths:
    """Search once from all starts, along the usable segments.

    Args:
        graph: The roads.
        usable: For each segment.
        starts: The cost of starting at a node, by node.
    """
    source = len(graph.points)  # one more node, which leads to every start
    one_way = pd.DataFrame(graph.edges, columns=["tail", "head"])
    one_way = one_way.assign(cost=graph.lengths, segment=graph.segment)[usable[graph.segment]]
    back = one_way.rename(columns={"tail": "head", "head": "tail"})
    entries = pd.DataFrame({"tail": source, "head": starts.index, "cost": starts.to_numpy()})
    arcs = pd.concat([entries.assign(segment=-1), one_way, back])
    arcs = arcs.drop_duplicates(["tail", "head"])  # or their costs would be added up
    tail, head = arcs[["tail", "head"]].to_numpy(np.int32).T
    matrix = sparse.csr_array((arcs.cost.to_numpy(float), (tail, head)), (source + 1, source + 1))
    cost, previous = sparse.csgraph.dijkstra(matrix, indices=source, return_predecessors=True)

    taken = previous[head] == tail
    segment = np.full(source, -1)
    segment[head[taken]] = arcs.segment.to_numpy()[taken]
    return Paths(cost[:source], np.where(segment < 0, NO_NODE, previous[:source]), segment)


def nodes_on_paths(paths: Paths, last: Numbers) -> tuple[Numbers, Numbers]:
    """Return in order the nodes on the path to each last one, and the path that each is on."""
    steps = []
    path = np.arange(len(last))
    node = last
    while len(node):
        steps.append((path, node))
        goes_on = paths.previous[node] != NO_NODE
        path = path[goes_on]
        node = paths.previous[node[goes_on]]
    counts = np.zeros(len(last), np.int64)
    for path, _ in steps:
        counts[path] += 1
    ends = counts.cumsum() - 1
    nodes = np.empty(counts.sum(), np.int64)
    for back, (path, node) in enumerate(steps):
        nodes[ends[path] - back] = node
    return nodes, np.repeat(np.arange(len(last)), counts)
