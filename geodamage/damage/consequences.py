"""The table of consequences: people, debris, roads and facilities, by district and in all.

Every figure is first found for each block of the corrected map. One whose input is lacking has no
column.
"""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import FALSE, MODERATE, NOT_ASSESSED, OUTSIDE, RUBBLE_ON_ROAD, SEVERE
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.debris import HIGH_T_A_M2, LOW_T_A_M2, collapsed_floor_m2, usual_storeys
from geodamage.damage.facilities import AT_SITE, facilities_seen
from geodamage.damage.people import people_in_blocks
from geodamage.damage.roads import final_access, parts_on
from geodamage.damage.tiles import by_block
from geodamage.damage.totals import (
    Members,
    block_counts,
    blocks_in_units,
    final_class,
    home_blocks,
    sum_by_unit,
    unknown_if_unseen,
    unknown_without_input,
    with_totals,
)
from geodamage.geometry import multipolygons
from geodamage.vectors.admin_levels import higher_units
from geodamage.vectors.attributes import prefix_clashing_columns

WHOLE_MAP = "Whole map"
OUTSIDE_DISTRICTS = "Outside the districts"
# The `level` of a row of totals that is no administrative unit.
ALL = "all"
OUTSIDE_ALL = "outside"

# Each column, and its decimals.
DECIMALS = {
    **dict.fromkeys(["imaged_km2", "unseen_km2"], 6),
    **dict.fromkeys(["people", "people_in_damaged_blocks", "people_not_assessed"], 0),
    **dict.fromkeys(["blocks_without_population", "collapsed_floor_m2"], 0),
    **dict.fromkeys(["debris_t_low", "debris_t_high"], 0),
    **dict.fromkeys(["road_km", "road_km_rubble", "road_km_not_assessed"], 3),
    **dict.fromkeys(["facilities", "facilities_at_sites", "facilities_not_assessed"], 0),
}
DEBRIS = ["debris_t_low", "debris_t_high"]
# Of ground that was not seen, these are unknown and not 0.
FOUND = [
    *("people_in_damaged_blocks", "collapsed_floor_m2", *DEBRIS),
    *("road_km_rubble", "facilities_at_sites"),
]
OF_A_BLOCK = ["people", "collapsed_floor_m2"]  # also in layer `blocks`


def with_consequences(shown: DamageMap) -> DamageMap:
    """Add the figures to the districts, and layers `totals` and `facilities`."""
    sites = shown.collapses[shown.collapses.verified != FALSE]
    storeys = usual_storeys(shown.buildings, shown.about.storeys)
    shown = replace(shown, facilities=facilities_seen(shown))
    figures = _block_figures(shown, sites, storeys)
    counts = block_counts(shown.blocks, sites)
    figures["seen_blocks"] = counts.seen_blocks

    admin = prefix_clashing_columns(shown.admin, [*DECIMALS, "level", "results_cover"])
    admin = admin.join(_summed(figures, admin, blocks_in_units(admin, shown.blocks)))
    totals = [
        with_totals(units, counts, members).join(_summed(figures, units, members))
        for units, members in _rows_of_totals(shown)
    ]
    of_blocks = unknown_if_unseen(figures.filter(OF_A_BLOCK), FOUND, ~counts.seen_blocks).round(2)
    return replace(
        shown,
        about=replace(shown.about, usual_storeys=storeys),
        blocks=prefix_clashing_columns(shown.blocks, list(of_blocks)).join(of_blocks),
        admin=admin,
        totals=_with_estimate(pd.concat(totals, ignore_index=True), shown),
        population=None,
    )


def _block_figures(
    shown: DamageMap, sites: gpd.GeoDataFrame, storeys: float | None
) -> pd.DataFrame:
    blocks = shown.blocks
    final = final_class(blocks)
    figures = _ground(blocks, shown.unseen)
    if shown.population is not None:
        people = people_in_blocks(shown.population, blocks, "blocks" in shown.about.inputs)
        figures["people"] = people
        figures["people_in_damaged_blocks"] = people * final.isin([MODERATE, SEVERE])
        figures["people_not_assessed"] = people * (final == NOT_ASSESSED)
        figures["blocks_without_population"] = people.isna() & (blocks.building_m2 > 0)
    if storeys is not None:
        floor_m2 = collapsed_floor_m2(blocks, sites, shown.buildings, storeys)
        figures["collapsed_floor_m2"] = floor_m2
        figures["debris_t_low"] = floor_m2 * LOW_T_A_M2
        figures["debris_t_high"] = floor_m2 * HIGH_T_A_M2
    if "roads" in shown.about.inputs and shown.roads is not None:
        access = final_access(shown.roads)
        km = shown.roads.length_m / 1000
        lengths = {
            "road_km": km,
            "road_km_rubble": km * (access == RUBBLE_ON_ROAD),
            "road_km_not_assessed": km * (access == NOT_ASSESSED),
        }
        homes = nearest_blocks(shown.roads, blocks)
        figures = figures.join(by_block(pd.DataFrame(lengths), homes, blocks))
    if (facilities := shown.facilities) is not None:
        facilities = facilities[facilities.block_id.notna() | facilities.site_id.notna()]
        states = {
            "facilities": facilities.state.notna(),
            "facilities_at_sites": facilities.state == AT_SITE,
            "facilities_not_assessed": facilities.state == NOT_ASSESSED,
        }
        homes = home_blocks(facilities, blocks)
        figures = figures.join(by_block(pd.DataFrame(states), homes, blocks))
    return figures


def _ground(blocks: gpd.GeoDataFrame, unseen: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return how much of each block lies within the imagery, and how much of that was not seen."""

    def km2_under(patches: gpd.GeoDataFrame) -> np.ndarray:
        parts, block = parts_on(blocks.geometry.to_numpy(), patches.geometry.to_numpy())
        return np.bincount(block, shapely.area(parts), len(blocks)) / 1e6

    beyond = unseen.cause == OUTSIDE
    imaged_km2 = (blocks.area.fillna(0) / 1e6 - km2_under(unseen[beyond])).clip(lower=0)
    return pd.DataFrame({"imaged_km2": imaged_km2, "unseen_km2": km2_under(unseen[~beyond])})


def nearest_blocks(features: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> pd.Series:
    """Return the id of the block that is nearest to the middle of each feature."""
    feature, block = blocks.sindex.nearest(features.representative_point(), return_all=False)
    found = blocks.block_id.iloc[block].set_axis(features.index[feature])
    return found.reindex(features.index)


def _rows_of_totals(shown: DamageMap) -> list[tuple[gpd.GeoDataFrame, Members]]:
    """Return the higher units, the blocks in no district, and the whole map, each with its blocks.

    A unit holds only those of its districts that reach the map, so its area is not known.
    """
    blocks = shown.blocks
    rows = [(units, blocks_in_units(units, blocks)) for units in higher_units(shown.admin)]
    outside = np.flatnonzero(blocks.unit.isna())
    for name, level, members in [
        *([(OUTSIDE_DISTRICTS, OUTSIDE_ALL, outside)] if len(outside) else []),
        (WHOLE_MAP, ALL, np.arange(len(blocks))),
    ]:
        extent = shapely.geometrycollections(blocks.geometry.to_numpy()[members]).envelope
        row = gpd.GeoDataFrame({"unit": [name], "level": level}, geometry=[extent], crs=blocks.crs)
        rows.append((row, Members(np.zeros_like(members), members)))
    return [
        (units.set_geometry(multipolygons(units.geometry.to_numpy()), crs=blocks.crs), members)
        for units, members in rows
    ]


def _summed(figures: pd.DataFrame, units: gpd.GeoDataFrame, members: Members) -> pd.DataFrame:
    """Add up the blocks' figures in each unit, and round them."""
    sums = sum_by_unit(figures, units, members).astype(float)
    sums = unknown_if_unseen(sums, FOUND, sums.seen_blocks == 0)
    sums = unknown_without_input(sums).filter(list(DECIMALS))
    sums = sums.assign(**sums.filter(DEBRIS).map(_three_digits)).round(DECIMALS)
    return sums.astype({name: "Int64" for name in sums if DECIMALS[name] == 0})


def _three_digits(tonnes: float) -> float:
    """More digits would claim a precision that no range of debris has.

    >>> _three_digits(412_337.2)
    412000.0
    """
    return float(f"{tonnes:.3g}")


def _with_estimate(totals: gpd.GeoDataFrame, shown: DamageMap) -> gpd.GeoDataFrame:
    """Give the whole map's row its count from the sample, as the districts have theirs."""
    totals = totals[["unit", "level", *totals.columns.drop(["unit", "level"])]]
    if (estimate := shown.estimate) is None:
        return totals
    low, high = estimate.interval_95
    row = {
        "estimated_collapsed": estimate.collapsed_buildings,
        "estimated_low": low,
        "estimated_high": high,
        "sample_answers": estimate.answers,
    }
    return totals.join(pd.DataFrame(row, totals.index[-1:], dtype="Int64"))
