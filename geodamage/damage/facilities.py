"""Layer `facilities`: what was seen at each hospital, school and the like."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import FALSE, NO_COLLAPSE_SEEN, NOT_ASSESSED
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.totals import final_class, final_state
from geodamage.geometry import containing_polygon
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.facilities import facility_kinds, facility_names, tagged_kinds

AT_SITE = "at_site"
AT_SITE_M = 20
COLUMNS = ["name", "kind", "state", "site_id", "site_m", "block_id", "block_damage", "unit"]


def facilities_seen(shown: DamageMap) -> gpd.GeoDataFrame | None:
    """Return a point for each of the user's facilities, or else for each footprint tagged as one.

    Its `state` is `at_site` within 20 m of a site. Elsewhere it is that of the footprint under it,
    or without one `not_assessed` or `no_collapse_seen`.
    """
    given = shown.facilities
    if given is None and shown.buildings is not None:
        tagged = shown.buildings[tagged_kinds(shown.buildings).notna()]
        names = {"name": facility_names(tagged), "kind": tagged_kinds(tagged)}
        given = gpd.GeoDataFrame(names, geometry=tagged.geometry).reset_index(drop=True)
    if given is None or given.empty:
        return None

    spots = given.representative_point()
    blocks = shown.blocks.assign(final=final_class)
    block = blocks.reindex(containing_polygon(spots.to_numpy(), blocks.geometry.to_numpy()))
    block = block.set_axis(given.index)
    site = _nearest_sites(given.geometry, shown.collapses[shown.collapses.verified != FALSE])
    hidden = given.index.isin(shown.unseen.sindex.query(spots, "intersects")[0])
    hidden |= block.final.isna() | (block.final == NOT_ASSESSED)
    state = pd.Series(np.where(hidden, NOT_ASSESSED, NO_COLLAPSE_SEEN), given.index, "str")
    if shown.buildings is not None:
        under = containing_polygon(spots.to_numpy(), shown.buildings.geometry.to_numpy())
        state = final_state(shown.buildings).reindex(under).set_axis(given.index).fillna(state)

    ours = gpd.GeoDataFrame(
        {
            "name": facility_names(given),
            "kind": facility_kinds(given),
            "state": state.mask(site.site_id.notna(), AT_SITE),
            "site_id": site.site_id,
            "site_m": site.site_m,
            "block_id": block.block_id.fillna(site.block_id),
            "block_damage": block.final,
            "unit": block.unit.fillna(site.unit),
        },
        geometry=spots,
    )
    own = prefix_clashing_columns(given.drop(columns=["name", "kind"], errors="ignore"), COLUMNS)
    return ours.join(own.drop(columns="geometry"))


def _nearest_sites(shapes: gpd.GeoSeries, sites: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return the site that each shape is at, with its distance. The row is null for no site."""
    (shape, site), metres = sites.sindex.nearest(
        shapes, return_all=False, max_distance=AT_SITE_M, return_distance=True
    )
    found = sites[["site_id", "block_id", "unit"]].iloc[site].assign(site_m=metres.round())
    return found.set_axis(shapes.index[shape]).reindex(shapes.index)
