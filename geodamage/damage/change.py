"""What changed since a folder's last issue. Only other imagery can change anything."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import (
    FALSE,
    GRADES,
    MERGED,
    MILDER,
    NEW,
    NEWLY_SEEN,
    NO_BUILDINGS,
    NO_LONGER_SEEN,
    NOT_ASSESSED,
    NOT_MAPPED,
    VANISHED,
    WITHDRAWN,
    WORSE,
)
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.totals import final_class, site_kind
from geodamage.geometry import containing_polygon
from geodamage.vectors.blocks import positions

SAME_SITE_M = 10  # by which two images may lie apart
RANKS = {NO_BUILDINGS: 0} | {name: rank for rank, name in enumerate(GRADES)}


@dataclass(frozen=True)
class MapVersion:
    """What a map showed, with the analyst's corrections."""

    blocks: gpd.GeoDataFrame  # `block_id`, `damage`, and the class that the model `mapped`
    sites: gpd.GeoDataFrame  # without the false ones

    @classmethod
    def of(cls, shown: DamageMap) -> "MapVersion":
        """Take from a corrected map all that a later one is compared with."""
        blocks = shown.blocks[["block_id", "geometry"]]
        blocks = blocks.assign(damage=final_class(shown.blocks), mapped=shown.blocks.damage)
        sites = shown.collapses[shown.collapses.verified != FALSE].assign(certainty=site_kind)
        columns = ["site_id", "certainty", "area_m2", "latitude", "longitude", "geometry"]
        if (gone := shown.vanished_sites) is not None:  # cloud can last for several issues
            hidden = gone[gone.since_last_issue & (gone.change == NO_LONGER_SEEN)]
            sites = pd.concat([sites, hidden], ignore_index=True)
        return cls(blocks, sites[columns])

    def to_crs(self, crs: object) -> "MapVersion":
        """Return it in the CRS of a later map."""
        return MapVersion(self.blocks.to_crs(crs), self.sites.to_crs(crs))


def with_changes(
    shown: DamageMap, last: MapVersion | None, on_new_imagery: Callable[[gpd.GeoSeries], pd.Series]
) -> DamageMap:
    """Add `change` to the blocks and sites.

    Args:
        shown: The map, with the analyst's labels applied.
        last: The issue before it, if there is one.
        on_new_imagery: Says which shapes lie where the two maps' imagery differs.
    """
    blocks = shown.blocks
    sites = shown.collapses
    if last is None:
        nothing = pd.Series(dtype="str")
        blocks = blocks.assign(change=nothing, damage_before=nothing)
        return replace(shown, blocks=blocks, collapses=sites.assign(change=nothing))
    before = _classes_before(blocks, last.blocks)
    changes = block_changes(before.damage, final_class(blocks))
    changes = changes.where(on_new_imagery(blocks.geometry) & ~_only_held_back(blocks, before))
    blocks = blocks.assign(change=changes, damage_before=before.damage)
    new = (sites.verified != FALSE) & _nearest_ids(sites, last.sites).isna()
    new &= on_new_imagery(sites.geometry)
    sites = sites.assign(change=pd.Series(NEW, sites.index, "str").where(new))
    return replace(shown, blocks=blocks, collapses=sites)


def vanished_sites(
    gone: gpd.GeoDataFrame, on_new_imagery: pd.Series, shown: DamageMap, last: MapVersion | None
) -> gpd.GeoDataFrame:
    """Say what became of every site that once had an id, and is no longer shown.

    Args:
        gone: Their rows in the register of sites.
        on_new_imagery: Whether the imagery of each differs from that which last showed it.
        shown: Today's map.
        last: The issue before it, if there is one.
    """
    successors = _successors(gone, shown.collapses)
    in_sight = _in_sight(gone, shown)
    fates = {
        MERGED: successors.notna(),
        VANISHED: in_sight & on_new_imagery,
        WITHDRAWN: in_sight,
        NO_LONGER_SEEN: on_new_imagery,
    }
    listed = gone[["site_id", "worksite_id", "certainty", "geometry"]].assign(
        change=pd.array(np.select(list(fates.values()), list(fates), NOT_MAPPED), "str"),
        now_site_id=successors,
        last_issue=gone.issue,
        since_last_issue=gone.site_id.astype(object).isin(last.sites.site_id if last else []),
        area_m2=gone.area.round(),
        **positions(gone.geometry),
    )
    return listed.reset_index(drop=True)


def block_changes(before: pd.Series, now: pd.Series) -> pd.Series:
    """Compare classes. One that is missing from before is of ground that was not mapped.

    >>> before, now = pd.Series(["slight", "severe"]), pd.Series(["severe", "not_assessed"])
    >>> block_changes(before, now).tolist()
    ['worse', 'no_longer_seen']
    """
    was = before.map(RANKS)
    has = now.map(RANKS)
    changes = {
        WORSE: has > was,
        MILDER: has < was,
        NEWLY_SEEN: was.isna() & has.notna(),
        NO_LONGER_SEEN: was.notna() & has.isna(),
    }
    named = pd.Series(np.select(list(changes.values()), list(changes), ""), now.index, "str")
    return named.where(named != "")


def _only_held_back(blocks: gpd.GeoDataFrame, before: pd.DataFrame) -> pd.Series:
    """Find the blocks that lost the label which they showed, though the model sees no worse."""
    no_worse = blocks.damage.map(RANKS) <= before.mapped.map(RANKS)
    return no_worse & (blocks.unconfirmed == before.damage)


def _classes_before(blocks: gpd.GeoDataFrame, earlier: gpd.GeoDataFrame) -> pd.DataFrame:
    """Match blocks by id, and those that were cut anew by their place."""
    row = pd.Index(earlier.block_id).get_indexer(blocks.block_id)
    recut = row < 0
    row[recut] = containing_polygon(blocks.geometry.to_numpy()[recut], earlier.geometry.to_numpy())
    classes = earlier[["damage", "mapped"]].astype("str").reset_index(drop=True)
    return classes.reindex(row).set_axis(blocks.index)


def _nearest_ids(sites: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> pd.Series:
    """Match sites by place. One that splits or joins another is neither new nor gone."""
    site, other = others.sindex.nearest(sites.geometry, False, max_distance=SAME_SITE_M)
    return others.site_id.iloc[other].set_axis(sites.index[site]).reindex(sites.index)


def _successors(gone: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> pd.Series:
    """Name the site that covers most of each former one, which may touch several."""
    former, site = sites.sindex.query(gone.geometry, "intersects")
    shared = shapely.intersection(gone.geometry.to_numpy()[former], sites.geometry.to_numpy()[site])
    order = shapely.area(shared).argsort(kind="stable")
    ids = sites.site_id.iloc[site[order]].set_axis(gone.index[former[order]])
    covering = ids[~ids.index.duplicated(keep="last")].reindex(gone.index)
    return covering.fillna(_nearest_ids(gone, sites))


def _in_sight(sites: gpd.GeoDataFrame, shown: DamageMap) -> pd.Series:
    """Say which sites the map could have shown. One under cloud has not vanished."""
    seen = shown.blocks.geometry[shown.blocks.damage != NOT_ASSESSED]
    on_the_map = np.isin(np.arange(len(sites)), seen.sindex.query(sites.geometry, "intersects")[0])
    unseen = shown.unseen.geometry
    site, piece = unseen.sindex.query(sites.geometry, "intersects")
    hidden = shapely.intersection(sites.geometry.to_numpy()[site], unseen.to_numpy()[piece])
    return on_the_map & (np.bincount(site, shapely.area(hidden), len(sites)) < sites.area / 4)
