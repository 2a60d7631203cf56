"""The sites as a team is given them: in order, each with its street, district and way there."""

import geopandas as gpd
import pandas as pd

from geodamage.classes import CLEARED, CONFIRMED, FALSE
from geodamage.damage.roads import reach
from geodamage.damage.sites import ON_BLOCKS
from geodamage.damage.totals import SITE_KINDS, home_blocks, site_kind
from geodamage.vectors.roads import road_names

RANK_RULE = (
    "Confirmed sites come first, then likely, then possible ones, and within each by their "
    "area times their chance of a collapse."
)
FARTHEST_STREET_M = 200  # beyond, its name would send a team to the wrong place
FIRST = ["site_id", "rank", "certainty", "p_collapsed", "verified", "area_m2", "street", "unit"]


def is_open(sites: pd.DataFrame) -> pd.Series:
    """Say which sites still need a team: those that are neither false nor cleared."""
    return (sites.verified != FALSE) & (sites.status != CLEARED)


def listed_sites(
    sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, roads: gpd.GeoDataFrame | None
) -> gpd.GeoDataFrame:
    """Add `rank`, `street`, `unit`, `reached` and `clear_road_m`. Only open sites get a rank."""
    true = sites[is_open(sites)]
    units = blocks.set_index("block_id").unit
    sites = sites.assign(
        rank=_ranks(true),
        street=pd.Series(dtype="str"),
        unit=home_blocks(sites, blocks).map(units).astype("str"),
        reached=pd.Series(dtype="boolean"),
        clear_road_m=pd.Series(dtype=float),
    )
    if roads is not None and not roads.drawn.all():  # a few drawn roads are no network
        sites = sites.assign(street=_nearest_streets(sites, roads), **reach(true, roads))
    return sites[[*FIRST, *sites.columns.drop([*FIRST, ON_BLOCKS], errors="ignore")]]


def _ranks(sites: gpd.GeoDataFrame) -> pd.Series:
    """Number the sites from 1 by RANK_RULE. The id settles a tie, so that every run agrees."""
    # A site that an analyst drew, or an earlier release found, has no chance of its own.
    chance = sites.p_collapsed.mask(sites.verified == CONFIRMED).fillna(1)
    keyed = sites.assign(kind=site_kind(sites).map(SITE_KINDS.index), m2=chance * sites.area_m2)
    in_order = keyed.sort_values(["kind", "m2", "site_id"], ascending=[True, False, True])
    return pd.Series(range(1, len(sites) + 1), in_order.index, "Int64")


def _nearest_streets(sites: gpd.GeoDataFrame, roads: gpd.GeoDataFrame) -> pd.Series:
    """Name the street nearest to each site's own position. Its outline may touch several."""
    names = road_names(roads).dropna()
    site, street = roads.geometry[names.index].sindex.nearest(
        sites.representative_point(), return_all=False, max_distance=FARTHEST_STREET_M
    )
    return names.iloc[street].set_axis(sites.index[site])
