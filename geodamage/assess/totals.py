"""Totals for each administrative unit, always beside the share of it that was assessed."""

import geopandas as gpd
import pandas as pd

from geodamage.classes import BLOCK_CLASSES, NOT_ASSESSED

COUNTED = [
    "building_m2",
    "damaged_m2",
    "collapses",
    "buildings",
    "damaged_buildings",
    "unseen_buildings",
]
COLUMNS = [
    "unit",
    "unit_km2",
    "assessed_km2",
    "assessed_share",
    "blocks",
    *BLOCK_CLASSES,
    "verified_blocks",
    "review_blocks",
    *COUNTED,
]


def final_class(blocks: pd.DataFrame) -> pd.Series:
    """Return the analyst's class where there is one, and else the model's."""
    return blocks.verified.where(blocks.verified.isin(BLOCK_CLASSES), blocks.damage)


def block_counts(blocks: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return what each block adds to a total."""
    final, verified = final_class(blocks), blocks.verified.isin(BLOCK_CLASSES)
    seen = blocks.seen_share.mask(verified & (blocks.damage == NOT_ASSESSED), 1) * (
        final != NOT_ASSESSED
    )
    counts = {"assessed_km2": blocks.area.fillna(0) * seen / 1e6, "blocks": 1}
    counts |= {name: final == name for name in BLOCK_CLASSES}
    counts |= {"verified_blocks": verified, "review_blocks": blocks.review}
    return pd.DataFrame(counts).join(blocks.filter(COUNTED))


def unit_totals(units: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Total the blocks in each unit. A unit that holds others totals theirs too."""
    unit, block = blocks.representative_point().sindex.query(units.geometry, "intersects")
    sums = (
        block_counts(blocks)
        .iloc[block]
        .groupby(units.index[unit])
        .sum()
        .reindex(units.index, fill_value=0)
    )
    area = units.area / 1e6
    figures = sums.round(4).assign(
        unit_km2=area.round(4), assessed_share=(sums.assessed_km2 / area).clip(upper=1).round(6)
    )
    return units.assign(**figures.filter(COLUMNS))
