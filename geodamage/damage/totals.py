"""Totals for each administrative unit, always beside the share of it that was assessed."""

from typing import NamedTuple

import geopandas as gpd
import pandas as pd

from geodamage.classes import (
    BLOCK_CLASSES,
    COLLAPSED,
    CONFIRMED,
    DAMAGED,
    HOLDS_COLLAPSE,
    LIKELY,
    MODERATE_FROM,
    NO_BUILDINGS,
    NO_COLLAPSE_SEEN,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    SLIGHT,
    STANDING,
)
from geodamage.damage.sites import count_sites
from geodamage.geometry import Numbers

MUCH_DAMAGE = MODERATE_FROM / 2
SITE_KINDS = (CONFIRMED, LIKELY, POSSIBLE)
SLIGHT_KINDS = (HOLDS_COLLAPSE, NO_COLLAPSE_SEEN)
# The column that counts each state. In the rest no collapse was seen.
STATES = {
    COLLAPSED: "collapsed_buildings",
    POSSIBLY_COLLAPSED: "possibly_collapsed_buildings",
    DAMAGED: "reported_damaged_buildings",
    NOT_ASSESSED: "unseen_buildings",
}
COUNTED = ["building_m2", "damaged_m2", "buildings", *STATES.values()]
SITE_COUNTS = ["collapses", *(f"{kind}_sites" for kind in SITE_KINDS)]
# Of ground that was not seen, these are unknown and not 0.
FOUND = [*SITE_COUNTS, STATES[COLLAPSED], STATES[POSSIBLY_COLLAPSED]]
COUNTED_AMONG = {
    STATES[COLLAPSED]: "buildings",
    STATES[POSSIBLY_COLLAPSED]: "buildings",
    "road_km_rubble": "road_km",
    "facilities_at_sites": "facilities",
}
RUINS = ["collapses", STATES[COLLAPSED], STATES[POSSIBLY_COLLAPSED]]
COLUMNS = [
    *("unit", "unit_km2", "assessed_km2", "assessed_share", "blocks", *BLOCK_CLASSES),
    *(*SLIGHT_KINDS, "verified_blocks", "review_blocks", *SITE_COUNTS, *COUNTED),
    *("estimated_collapsed", "estimated_low", "estimated_high", "sample_answers"),
]


class Members(NamedTuple):
    """Which blocks count in which unit, as pairs of row numbers."""

    unit: Numbers
    block: Numbers


def final_class(blocks: pd.DataFrame) -> pd.Series:
    """Return the analyst's class where there is one, and else the model's."""
    return blocks.verified.where(blocks.verified.isin(BLOCK_CLASSES), blocks.damage)


def shade(blocks: pd.DataFrame) -> pd.Series:
    """Return the final class, with `slight` split by whether a block holds even a possible ruin.

    Rubble can be too faint to make a site, so much measured damage counts too, until the analyst
    sets the class. A block with a ruin and no building left to find must not look empty either.
    """
    final = final_class(blocks)
    much_damage = (blocks.damage_rate >= MUCH_DAMAGE) & ~blocks.verified.isin(BLOCK_CLASSES)
    ruined = blocks.filter(RUINS).sum(axis=1) > 0
    holds = ruined | much_damage
    final = final.mask((final == NO_BUILDINGS) & ruined, HOLDS_COLLAPSE)
    return final.mask(final == SLIGHT, holds.map({True: HOLDS_COLLAPSE, False: NO_COLLAPSE_SEEN}))


def final_state(buildings: pd.DataFrame) -> pd.Series:
    """Return the analyst's state where there is one, and else the model's."""
    return buildings.verified.where(buildings.verified.isin([*STATES, STANDING]), buildings.state)


def site_kind(sites: pd.DataFrame) -> pd.Series:
    """Return `confirmed` where the analyst says so, and else the model's certainty."""
    return sites.certainty.mask(sites.verified == CONFIRMED, CONFIRMED)


def site_counts(sites: pd.DataFrame) -> pd.DataFrame:
    """Return what each site adds to a total."""
    kinds = {f"{kind}_sites": site_kind(sites) == kind for kind in SITE_KINDS}
    return pd.DataFrame({"collapses": 1, **kinds}, sites.index)


def recount(
    blocks: gpd.GeoDataFrame, sites: gpd.GeoDataFrame, buildings: gpd.GeoDataFrame | None
) -> gpd.GeoDataFrame:
    """Count each block's sites and buildings as the analyst has corrected them."""
    counts = {"collapses": count_sites(sites, blocks)}
    if buildings is not None:
        states = final_state(buildings)
        counted = {name: states == state for state, name in STATES.items()}
        sums = pd.DataFrame({"buildings": 1, **counted}).groupby(buildings.block_id).sum()
        counts |= dict(sums.reindex(blocks.block_id, fill_value=0).set_axis(blocks.index).items())
    unseen = (blocks.damage == NOT_ASSESSED) | (final_class(blocks) == NOT_ASSESSED)
    return blocks.assign(**unknown_if_unseen(pd.DataFrame(counts).astype("Int64"), FOUND, unseen))


def unknown_if_unseen(figures: pd.DataFrame, columns: list[str], unseen: pd.Series) -> pd.DataFrame:
    """Make null each 0 in some columns, in the rows whose ground was not seen."""
    found = figures.filter(columns)
    unknown = found.eq(0).mul(unseen, axis=0).astype(bool)
    return figures.assign(**found.mask(unknown))


def unknown_without_input(sums: pd.DataFrame) -> pd.DataFrame:
    """Make null what is counted among footprints, roads or facilities, in a unit that has none."""
    parts = [part for part in COUNTED_AMONG if part in sums]
    return sums.assign(**{part: sums[part].mask(sums[COUNTED_AMONG[part]] == 0) for part in parts})


def block_counts(blocks: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return what each block adds to a total."""
    final = final_class(blocks)
    shades = shade(blocks)
    verified = blocks.verified.isin(BLOCK_CLASSES)
    seen_by_analyst = verified & (blocks.damage == NOT_ASSESSED)
    assessed = blocks.seen_share.mask(seen_by_analyst, 1) * (final != NOT_ASSESSED)
    counts = {"assessed_km2": blocks.area.fillna(0) * assessed / 1e6, "blocks": 1}
    counts |= {name: final == name for name in BLOCK_CLASSES}
    counts |= {name: (shades == name) & (final == SLIGHT) for name in SLIGHT_KINDS}
    counts |= {"verified_blocks": verified, "review_blocks": blocks.review}
    counts |= {"seen_blocks": blocks.damage != NOT_ASSESSED}

    found = site_counts(sites).groupby(home_blocks(sites, blocks)).sum()
    found = found.reindex(blocks.block_id, fill_value=0).set_axis(blocks.index)
    return pd.DataFrame(counts).join([found, blocks.filter(COUNTED)])


def home_blocks(sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> pd.Series:
    """Return the id of the block that each site counts with: its own, or else the nearest."""
    on_a_block = sites.block_id.astype(object).isin(blocks.block_id)  # Arrow's strings are slow
    home = sites.block_id.where(on_a_block)
    stray = sites.geometry[~on_a_block]
    site, nearest = blocks.sindex.nearest(stray, return_all=False)
    home[stray.index[site]] = blocks.block_id.to_numpy()[nearest]
    return home


def unit_totals(
    units: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, sites: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Total the blocks and sites in each unit, and say how much of it was assessed."""
    counts = block_counts(blocks, sites)
    members = blocks_in_units(units, blocks)
    totals = with_totals(units, counts, members)
    assessed_km2 = sum_by_unit(counts[["assessed_km2"]], units, members).assessed_km2
    area = units.area / 1e6
    totals = totals.assign(
        unit_km2=area.round(4), assessed_share=(assessed_km2 / area).clip(upper=1).round(6)
    )
    return totals[[*units.columns, *totals.filter(COLUMNS).columns.drop("unit")]]


def blocks_in_units(units: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> Members:
    """Pair each unit with its blocks. A unit that holds others has theirs too."""
    return Members(*blocks.representative_point().sindex.query(units.geometry, "intersects"))


def sum_by_unit(counts: pd.DataFrame, units: gpd.GeoDataFrame, members: Members) -> pd.DataFrame:
    """Add up a table that has a row for each block. A sum of nothing but nulls is null."""
    sums = counts.iloc[members.block].groupby(units.index[members.unit]).sum(min_count=1)
    return sums.reindex(units.index, fill_value=0)


def with_totals(
    units: gpd.GeoDataFrame, counts: pd.DataFrame, members: Members
) -> gpd.GeoDataFrame:
    """Add to some units the sums of their blocks' `block_counts`."""
    sums = sum_by_unit(counts.fillna(0), units, members).round(4)
    sums = sums.astype(dict.fromkeys(sums.filter(FOUND), "Int64"))
    sums = unknown_if_unseen(sums, FOUND, sums.seen_blocks == 0)
    return units.assign(**unknown_without_input(sums).filter(COLUMNS))
