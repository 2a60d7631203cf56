"""The figures and lists that the web map, the briefing and the terminal share."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import pandas as pd

from geodamage.assess.accuracy import accuracy
from geodamage.assess.damage_map import DamageMap
from geodamage.assess.totals import block_counts, final_class
from geodamage.classes import GRADES, NO_BUILDINGS


@dataclass(frozen=True)
class Overview:
    blocks: gpd.GeoDataFrame  # with `final`, the class to show
    totals: dict[str, float]
    worst: gpd.GeoDataFrame  # by damaged area
    to_review: gpd.GeoDataFrame  # most urgent first
    accuracy: dict[str, Any] | None


def overview(damage_map: DamageMap) -> Overview:
    blocks = damage_map.blocks.assign(final=final_class(damage_map.blocks))
    totals = block_counts(blocks).sum().to_dict() | {"mapped_km2": blocks.area.sum() / 1e6}
    hit = (blocks.final.isin(GRADES[1:]) | (blocks.collapses.fillna(0) > 0)) & (
        blocks.final != NO_BUILDINGS
    )
    return Overview(
        blocks,
        totals,
        blocks[hit].sort_values("damaged_m2", ascending=False, kind="stable"),
        blocks[blocks.review].sort_values("review_rank"),
        None if damage_map.reference is None else accuracy(damage_map.reference),
    )


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return rows as plain values, with None for every kind of gap."""
    table = pd.DataFrame(frame).drop(columns="geometry", errors="ignore").astype(object)
    rows: list[dict[str, Any]] = table.where(table.notna(), None).to_dict("records")
    return rows
