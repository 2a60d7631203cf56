"""The sites as a team is given them: in order, each with its street and district."""

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import CELL_M, CLEARED, COLLAPSED, CONFIRMED, FALSE, POSSIBLE
from geodamage.damage.roads import final_access
from geodamage.damage.sites import ON_BLOCKS
from geodamage.damage.totals import final_state, home_blocks, site_kind
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.roads import road_names

RANK_RULE = (
    "Sites rank by their area times their chance of a collapse, plus the area of their collapsed "
    "footprints. Possible sites with no such footprint come last."
)
FARTHEST_STREET_M = 200  # beyond, its name would send a team to the wrong place
BESIDE_SITE_M = 2 * CELL_M  # footprints are graded after a small move onto their roofs
FIRST = ["site_id", "rank", "certainty", "p_collapsed", "verified", "area_m2", "street", "unit"]


def is_open(sites: pd.DataFrame) -> pd.Series:
    """Say which sites still need a team: those that are neither false nor cleared."""
    return (sites.verified != FALSE) & (sites.status != CLEARED)


def listed_sites(
    sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, roads: gpd.GeoDataFrame | None
) -> gpd.GeoDataFrame:
    """Add `rank`, `street`, `street_m`, `street_access` and `unit`. Only open sites get a rank."""
    true = sites[is_open(sites)]
    units = blocks.set_index("block_id").unit
    sites = sites.assign(
        rank=_ranks(true),
        street=pd.Series(dtype="str"),
        unit=home_blocks(sites, blocks).map(units).astype("str"),
        street_m=pd.Series(dtype=float),
        street_access=pd.Series(dtype="str"),
    )
    if roads is not None and not roads.drawn.all():  # a few drawn roads are no network
        sites = sites.assign(**_nearest_streets(sites, roads))
    return sites[[*FIRST, *sites.columns.drop([*FIRST, ON_BLOCKS], errors="ignore")]]


def with_site_ids(buildings: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each collapsed building the `site_id` that covers most of it, or else lies beside it."""
    ruins = buildings.geometry[final_state(buildings) == COLLAPSED]
    true = sites[sites.verified != FALSE]
    ruin, site = true.sindex.query(ruins, "dwithin", distance=BESIDE_SITE_M)
    footprints = ruins.to_numpy()[ruin]
    outlines = true.geometry.to_numpy()[site]
    pairs = pd.DataFrame(
        {
            "shared_m2": shapely.area(shapely.intersection(footprints, outlines)),
            "gap_m": shapely.distance(footprints, outlines),
            "site_id": true.site_id.array[site],
        },
        ruins.index[ruin],
    )
    pairs = pairs.sort_values(list(pairs.columns), ascending=[False, True, True])
    best = pairs.site_id[~pairs.index.duplicated()].reindex(buildings.index)
    return prefix_clashing_columns(buildings, ["site_id"]).assign(site_id=best)


def with_building_counts(
    sites: gpd.GeoDataFrame, buildings: gpd.GeoDataFrame | None
) -> gpd.GeoDataFrame:
    """Add each site's collapsed `buildings` and their `buildings_m2`: null without footprints."""
    if buildings is None:
        return sites.assign(buildings=pd.Series(dtype="Int64"), buildings_m2=pd.Series(dtype=float))
    sums = buildings.area.groupby(buildings.site_id).agg(["size", "sum"])
    sums = sums.reindex(sites.site_id, fill_value=0).set_axis(sites.index)
    return sites.assign(buildings=sums["size"].astype("Int64"), buildings_m2=sums["sum"].round())


def _ranks(sites: gpd.GeoDataFrame) -> pd.Series:
    """Number the sites from 1 by RANK_RULE. The id settles a tie, so that every run agrees."""
    # A site that an analyst drew, or an earlier release found, has no chance of its own.
    chance = sites.p_collapsed.mask(sites.verified == CONFIRMED).fillna(1)
    buildings_m2 = sites.filter(["buildings_m2"]).sum(axis=1)
    keyed = sites.assign(
        doubtful=(site_kind(sites) == POSSIBLE) & (buildings_m2 == 0),
        # The rubble counts too, or a large collapse would sink for want of a mapped footprint.
        m2=buildings_m2 + chance * sites.area_m2,
    )
    in_order = keyed.sort_values(["doubtful", "m2", "site_id"], ascending=[True, False, True])
    return pd.Series(range(1, len(sites) + 1), in_order.index, "Int64")


def _nearest_streets(sites: gpd.GeoDataFrame, roads: gpd.GeoDataFrame) -> pd.DataFrame:
    """Name the street nearest to each site's own position. Its outline may touch several."""
    names = road_names(roads).dropna()
    (site, street), away_m = roads.geometry[names.index].sindex.nearest(
        sites.representative_point(),
        return_all=False,
        max_distance=FARTHEST_STREET_M,
        return_distance=True,
    )
    found = pd.DataFrame({"street": names, "street_access": final_access(roads)[names.index]})
    return found.iloc[street].set_axis(sites.index[site]).assign(street_m=away_m.round())
