"""The P-code of its district on every row of every layer, for joining with other agencies' data."""

from dataclasses import replace

import geopandas as gpd
import pandas as pd

from geodamage.damage.consequences import nearest_blocks
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.totals import home_blocks
from geodamage.geometry import containing_polygon
from geodamage.vectors.admin_levels import pcodes
from geodamage.vectors.attributes import prefix_clashing_columns

FARTHEST_M = 100  # from every block, beyond which a feature is off the map and has no district


def with_pcodes(shown: DamageMap) -> DamageMap:
    """Add `pcode` to the layers that have `unit`, and to all others if the districts have codes.

    A row has the code of the district whose totals it counts in.
    """
    blocks = shown.blocks
    codes = pcodes(shown.admin)
    district = containing_polygon(blocks.geometry.to_numpy(), shown.admin.geometry.to_numpy())
    of_blocks = pd.Series(codes.array.take(district, allow_fill=True), blocks.block_id)
    layers = {}
    for name, layer in shown.layers.items():
        if name == "admin":
            layers[name] = _with_column(layer, codes)
        elif codes.notna().any() and name != "totals":
            layers[name] = _with_column(layer, _home_blocks(layer, shown).map(of_blocks))
        elif "unit" in layer:
            layers[name] = _with_column(layer, pd.Series(index=layer.index))
    return replace(shown, **layers)


def _home_blocks(layer: gpd.GeoDataFrame, shown: DamageMap) -> pd.Series:
    """Return each row's block: its own, or that of its site, or else the nearest."""
    blocks = shown.blocks
    sites = shown.collapses
    known = layer.reindex(columns=["site_id", "block_id"]).astype(object)
    if "now_site_id" in layer:  # a report, or a former site, counts with the site that it now is
        known["site_id"] = layer.now_site_id.astype(object)
    home = known.block_id.where(known.block_id.isin(blocks.block_id))
    home = home.fillna(known.site_id.map(home_blocks(sites, blocks).set_axis(sites.site_id)))
    others = layer[home.isna()]
    near, _ = blocks.sindex.nearest(others.geometry, return_all=False, max_distance=FARTHEST_M)
    return home.fillna(nearest_blocks(others.iloc[near], blocks))


def _with_column(layer: gpd.GeoDataFrame, codes: pd.Series) -> gpd.GeoDataFrame:
    layer = prefix_clashing_columns(layer, ["pcode"])
    place = layer.columns.get_loc("unit") + 1 if "unit" in layer else len(layer.columns)
    layer.insert(place, "pcode", codes.astype("str"))
    return layer
