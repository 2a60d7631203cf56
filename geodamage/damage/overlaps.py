"""Ground that several maps hold: which of them speaks for it.

The newer scene does, but only where it saw the ground. Each table here holds the rows of all the
maps, with the number of each row's `MAP`, and the `ORDER` of its scene, from 0 for the newest.

A block that both have stays whole, and takes the worse class if the older saw much of what the
newer did not. Different blocks are cut where the other speaks. A cut block keeps its class, and its
building area shrinks in proportion. If under half of the rest was seen, slight becomes not
assessed.
"""

from collections.abc import Callable
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import NOT_ASSESSED
from geodamage.damage.change import RANKS
from geodamage.damage.vote import LEAST_SEEN
from geodamage.geometry import Numbers, Shapes, as_areas, connected, multipolygons
from geodamage.imagery.dates import Moment, moment_of

MAP = "geodamage_map"
ORDER = "geodamage_order"
BESIDE_M = 1  # by which borders in two CRSs can miss each other
CRUMB_M2 = 1
SLIVER_M = 2  # what is left of a block must be wider
SMALLEST_CLOUD_M2 = 400  # a speck of shadow cuts no block
SAME_OUTLINE = 0.9  # overlap over union
SEEN_AGAIN = 0.75  # of a feature's ground, for a newer scene to speak for it
BY_AREA = ["building_m2", "damaged_m2", "lost_m2", "rejected_m2"]


class Ground(NamedTuple):
    """How the maps divide their ground. Blocks that meet no other map are left out."""

    held: gpd.GeoDataFrame  # the part of each block that its map speaks for
    seen: gpd.GeoDataFrame  # the part of each that its map saw


def newest_first(scenes: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Move each scene ahead of those of other maps that it meets and that are known to be older."""
    moments = moments_of(scenes)
    ordered: list[int] = []
    pairs = rivals(scenes, scenes)
    for scene, moment in enumerate(moments):
        older = [
            ordered.index(other)
            for other in pairs.other[(pairs.row == scene) & (pairs.other < scene)]
            if moment and (then := moments[other]) and then.precedes(moment)
        ]
        ordered.insert(min(older, default=len(ordered)), scene)
    return scenes.iloc[ordered].reset_index(drop=True).assign(**{ORDER: range(len(scenes))})


def moments_of(scenes: pd.DataFrame) -> list[Moment | None]:
    """Return when each scene was taken, if that is known."""
    pairs = zip(scenes.taken, scenes.corners, strict=True)
    return [moment_of(taken, corners[0]) for taken, corners in pairs]


def with_order(features: gpd.GeoDataFrame, scenes: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each feature the `ORDER` of the nearest scene of its own map."""
    order = features[MAP].map(scenes.groupby(MAP)[ORDER].min())
    for number, own in scenes[~scenes.is_empty].groupby(MAP):
        spots = features.geometry[features[MAP] == number].representative_point()
        spot, scene = own.sindex.nearest(spots, return_all=False)
        order[spots.index[spot]] = own[ORDER].to_numpy()[scene]
    return features.assign(**{ORDER: order})


def rivals(rows: gpd.GeoDataFrame, others: gpd.GeoDataFrame, within_m: float = 0) -> pd.DataFrame:
    """Pair the number of each `row` with that of each `other` of another map that it meets."""
    found = [pd.DataFrame({"row": [], "other": []}, dtype=int)]
    for number in rows[MAP].unique():
        own = np.flatnonzero(rows[MAP] == number)
        foreign = np.flatnonzero(others[MAP] != number)
        tree = shapely.STRtree(others.geometry.to_numpy()[foreign])
        row, other = tree.query(rows.geometry.to_numpy()[own], "dwithin", within_m)
        found.append(pd.DataFrame({"row": own[row], "other": foreign[other]}))
    return pd.concat(found, ignore_index=True)


def outside(rows: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> gpd.GeoSeries:
    """Return what the shapes of other maps leave of each row."""
    return _less(rows.geometry, others.geometry, rivals(rows, others))


def outside_newer(rows: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> gpd.GeoSeries:
    """The same, of only those shapes that come earlier in the order."""
    pairs = rivals(rows, others)
    is_newer = others[ORDER].to_numpy()[pairs.other] < rows[ORDER].to_numpy()[pairs.row]
    return _less(rows.geometry, others.geometry, pairs[is_newer])


def _less(shapes: gpd.GeoSeries, others: gpd.GeoSeries, pairs: pd.DataFrame) -> gpd.GeoSeries:
    """Take from each shape the others that it is paired with. One that loses nothing is kept."""
    left = shapes.to_numpy().copy()
    masks = others.to_numpy()
    for row, own in pairs.groupby("row").other:
        mask = shapely.union_all(shapely.make_valid(masks[own]))
        rest = shapely.make_valid(left[row]).difference(mask)
        if rest.area < max(left[row].area - CRUMB_M2, left[row].area / 2):
            left[row] = multipolygons(np.array([_without_slivers(rest)]))[0]
    return gpd.GeoSeries(left, shapes.index, shapes.crs)


def _without_slivers(shape: shapely.Geometry) -> shapely.Geometry:
    core = shape.buffer(-SLIVER_M / 2, join_style="mitre")
    return shape.intersection(core.buffer(SLIVER_M / 2 + 0.01, join_style="mitre"))


def divide_ground(blocks: gpd.GeoDataFrame, unseen: gpd.GeoDataFrame) -> Ground:
    """Give shared ground to the newest map that saw it, or else to the newest that has it.

    The pieces have the index of their blocks.
    """
    near = np.unique(rivals(blocks, blocks, BESIDE_M).row)
    shared = blocks.iloc[near][[MAP, ORDER, "damage", "geometry"]]
    graded = shared[shared.damage != NOT_ASSESSED]
    clear = _without_own(graded, unseen[unseen.area >= SMALLEST_CLOUD_M2])
    clear = clear.set_geometry(outside_newer(clear, clear))
    # Each block keeps its share of the clear ground, and all that no map saw.
    claimed = shared.set_geometry(outside(shared, clear))
    held = claimed.set_geometry(outside_newer(claimed, claimed))
    return Ground(held, _without_own(graded, unseen))


def _without_own(blocks: gpd.GeoDataFrame, unseen: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    row, other = unseen.sindex.query(blocks.geometry, "intersects")
    own = blocks[MAP].to_numpy()[row] == unseen[MAP].to_numpy()[other]
    pairs = pd.DataFrame({"row": row, "other": other})[own]
    return blocks.set_geometry(_less(blocks.geometry, unseen.geometry, pairs))


def joined_blocks(
    blocks: gpd.GeoDataFrame, held: gpd.GeoDataFrame, unseen: gpd.GeoDataFrame
) -> tuple[gpd.GeoDataFrame, pd.Series]:
    """Return the blocks cut to their ground, and the row of those that stands for each given one.

    A block that several maps have stays whole, with the worst class of those that hold any of it.
    A cut one keeps its class, and a share of its building area.
    """
    shared = blocks.loc[held.index]
    claims = pd.DataFrame(
        {
            "twin": twins(shared),
            "holds": held.area > 0,
            "rank": shared.damage.map(RANKS).fillna(-1),
            "m2": held.area,
        }
    )
    best = claims.sort_values(["holds", "rank", "m2"]).reset_index(names="row")
    stands_for = claims.twin.map(best.groupby("twin").row.last())
    outlines = held[claims.holds].assign(row=stands_for).dissolve("row").geometry
    share = outlines.area / blocks.area[outlines.index]
    cut = outlines[(1 - share) * outlines.area > CRUMB_M2]

    kept = blocks.drop(held.index.difference(outlines.index))
    kept.loc[cut.index, "geometry"] = multipolygons(cut.to_numpy())
    areas = kept.loc[cut.index].filter(BY_AREA)
    kept.loc[cut.index, areas.columns] = areas.mul(share[cut.index], axis=0).round(1)
    changed = outlines.index[held.area[outlines.index] < blocks.area[outlines.index] - CRUMB_M2]
    kept.loc[changed, "seen_share"] = _seen_shares(kept.geometry[changed], unseen)
    # As in the vote, part of a block can prove it ruined, but never sound.
    left = kept.loc[cut.index]
    is_sound = left.damage.map(RANKS) == 0
    unproven = left.index[(left.seen_share == 0) | (is_sound & (left.seen_share < LEAST_SEEN))]
    kept.loc[unproven, ["damage", "confidence"]] = [NOT_ASSESSED, np.nan]
    rows = stands_for.reindex(blocks.index).fillna(blocks.index.to_series()).astype(int)
    return kept, rows[rows.isin(kept.index)]


def _seen_shares(blocks: gpd.GeoSeries, unseen: gpd.GeoDataFrame) -> pd.Series:
    row, other = unseen.sindex.query(blocks, "intersects")
    seen = _less(blocks, unseen.geometry, pd.DataFrame({"row": row, "other": other}))
    return (seen.area / blocks.area).round(4)


def not_seen_again(features: gpd.GeoDataFrame, seen: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Leave out the features whose ground a newer scene saw, whatever it showed there."""
    areas = _as_areas(features)
    pairs = rivals(areas, seen)
    pairs = pairs[seen[ORDER].to_numpy()[pairs.other] < areas[ORDER].to_numpy()[pairs.row]]
    shapes = areas.geometry.to_numpy()
    parts = shapely.intersection(shapes[pairs.row], seen.geometry.to_numpy()[pairs.other])
    # By map, as two newer ones may have seen the same half.
    by_map = pd.Series(shapely.area(parts)).groupby(
        [pairs.row.to_numpy(), seen[MAP].to_numpy()[pairs.other]]
    )
    seen_m2 = by_map.sum().groupby(level=0).max().reindex(range(len(areas)), fill_value=0)
    return features[~(seen_m2.to_numpy() > SEEN_AGAIN * shapely.area(shapes))]


Likeness = Callable[[Shapes, Shapes], NDArray[np.float64]]


def over_union(first: Shapes, second: Shapes) -> NDArray[np.float64]:
    """Return the overlap of each pair of polygons, as a share of their union."""
    shared_m2 = shapely.area(shapely.intersection(first, second))
    return np.asarray(shared_m2 / (shapely.area(first) + shapely.area(second) - shared_m2))


def over_smaller(first: Shapes, second: Shapes) -> NDArray[np.float64]:
    """The same, as a share of the smaller."""
    shared_m2 = shapely.area(shapely.intersection(first, second))
    return np.asarray(shared_m2 / shapely.area([first, second]).min(axis=0))


def without_repeats(
    features: gpd.GeoDataFrame, likeness: Likeness = over_union, least: float = 0.5
) -> gpd.GeoDataFrame:
    """Of features of different maps that are much alike, keep the first."""
    pairs = _alike(features, likeness, least)
    dropped = set()
    for row, earlier in pairs[pairs.other < pairs.row].sort_values("row").to_numpy():
        if earlier not in dropped:
            dropped.add(row)
    return features.drop(features.index[sorted(dropped)]).sort_index()


def twins(features: gpd.GeoDataFrame) -> Numbers:
    """Number the outlines, so that one which several maps have has the same number in each."""
    pairs = _alike(features, over_union, SAME_OUTLINE)
    return connected(pairs.row.to_numpy(), pairs.other.to_numpy(), len(features))


def _alike(features: gpd.GeoDataFrame, likeness: Likeness, least: float) -> pd.DataFrame:
    areas = _as_areas(features)
    shapes = areas.geometry.to_numpy()
    pairs = rivals(areas, areas).query("other < row")
    return pairs[likeness(shapes[pairs.row], shapes[pairs.other]) > least]


def _as_areas(features: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    return features.set_geometry(as_areas(features.geometry.to_numpy()), crs=features.crs)
