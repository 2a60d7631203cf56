"""The floor area that has collapsed, which gives a range of debris in tonnes."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import COLLAPSED, POSSIBLE
from geodamage.damage.totals import final_state, home_blocks, site_kind
from geodamage.errors import InputError
from geodamage.vectors.tags import tag

# Tonnes for a m² of floor: timber houses (Mashiki 2016), and concrete (Özçelik and others 2023).
LOW_T_A_M2 = 0.5
HIGH_T_A_M2 = 1.1
MOST_STOREYS = 200
STOREYS = "building[:_]l(?:e|evels)?|levels|num_floors|floors|stor(?:ey|ie)s"


def check_storeys(storeys: float | None) -> None:
    """Refuse a number that no building has."""
    if storeys is not None and not 1 <= storeys <= MOST_STOREYS:
        raise InputError(f"--storeys {storeys:g}: give a number from 1 to {MOST_STOREYS}, as 4.")


def stated_storeys(buildings: pd.DataFrame) -> pd.Series:
    """Return the storeys that each footprint's attributes give, or null.

    >>> stated_storeys(pd.DataFrame({"building:levels": ["4", "2,5", "many", "0"]})).tolist()
    [4.0, 2.5, nan, nan]
    """
    storeys = pd.to_numeric(tag(buildings, STOREYS).str.replace(",", "."), errors="coerce")
    return storeys.where(storeys.between(1, MOST_STOREYS)).astype(float)


def usual_storeys(buildings: gpd.GeoDataFrame | None, given: float | None) -> float | None:
    """Return the storeys of a building that states none: as given, or the median if most do."""
    if given is not None or buildings is None:
        return given
    stated = stated_storeys(buildings)
    return float(stated.median()) if stated.notna().mean() >= 0.5 else None


def collapsed_floor_m2(
    blocks: gpd.GeoDataFrame,
    sites: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    storeys: float,
) -> pd.Series:
    """Return each block's collapsed ground area times its storeys.

    That is the area of the collapsed footprints, and the built area in each likely or confirmed
    site that has no footprint. `sites` are those that are not false.
    """
    sites = sites[site_kind(sites) != POSSIBLE]
    floors = []
    if buildings is not None:
        # One building that a person drew in a heap does not stand for the whole heap.
        sites = sites[~_touching(sites, buildings[~buildings.drawn])]
        fallen = buildings[final_state(buildings) == COLLAPSED]
        fallen = fallen[~_touching(fallen, sites)]
        floor_m2 = fallen.area * stated_storeys(fallen).fillna(storeys)
        floors.append(floor_m2.groupby(home_blocks(fallen, blocks)).sum())
    # A site that an analyst drew, or an earlier release found, is built on all over.
    built_m2 = sites.get("built_m2", sites.area_m2).fillna(sites.area_m2)
    floors.append((built_m2 * storeys).groupby(home_blocks(sites, blocks)).sum())
    by_block = pd.concat(floors).groupby(level=0).sum()
    return by_block.reindex(blocks.block_id, fill_value=0).set_axis(blocks.index).astype(float)


def _touching(features: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> np.ndarray:
    found, _ = others.sindex.query(features.geometry, "intersects")
    return np.isin(np.arange(len(features)), found)
