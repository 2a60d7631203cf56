"""The figures and lists that the web map, the briefing and the terminal share."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.access import final_access
from geodamage.assess.accuracy import accuracy
from geodamage.assess.damage_map import About, DamageMap
from geodamage.assess.estimate import Estimate
from geodamage.assess.totals import (
    block_counts,
    final_class,
    final_state,
    site_counts,
    site_kind,
)
from geodamage.classes import COLLAPSED, FALSE, GRADES
from geodamage.layers.roads import road_names
from geodamage.outputs import palette


@dataclass(frozen=True)
class Overview:
    """A corrected map, ready to be drawn. In each layer, `final` is the answer to show."""

    about: About
    blocks: gpd.GeoDataFrame
    sites: gpd.GeoDataFrame  # by rank, without the false ones
    buildings: gpd.GeoDataFrame  # empty without footprints
    roads: gpd.GeoDataFrame  # every stretch, with its `street`
    unseen: gpd.GeoDataFrame
    changed_sites: gpd.GeoDataFrame  # the new ones, and those of the last issue that are gone
    borders: gpd.GeoSeries  # of the user's districts
    totals: dict[str, float]
    states: dict[str, int]  # how many buildings are in each
    unseen_m2: dict[str, float]  # in the blocks, by cause, the largest first
    worst: gpd.GeoDataFrame  # by damaged area
    to_review: gpd.GeoDataFrame  # most urgent first
    accuracy: dict[str, Any] | None
    estimate: Estimate | None


def overview(damage_map: DamageMap) -> Overview:
    """Sum up a map to which the labels have been applied."""
    blocks = damage_map.blocks.assign(final=final_class(damage_map.blocks))
    nothing = blocks[["block_id", "verified", "geometry"]][:0].assign(state="", cause="", access="")
    layers = {"buildings": nothing, "roads": nothing, "unseen": nothing} | damage_map.layers
    false = damage_map.collapses.verified == FALSE
    sites = damage_map.collapses[~false].assign(final=site_kind).sort_values("rank")
    buildings = layers["buildings"].assign(final=final_state)
    roads, unseen = layers["roads"].assign(final=final_access, street=road_names), layers["unseen"]

    totals = block_counts(blocks).sum().to_dict() | site_counts(sites).sum().to_dict()
    totals |= {"mapped_km2": blocks.area.sum() / 1e6, "false_sites": false.sum()}
    hit = blocks.final.isin(GRADES[1:]) | (blocks.collapses.fillna(0) > 0)
    hit |= blocks.block_id.isin(buildings.block_id[buildings.final == COLLAPSED])
    return Overview(
        about=damage_map.about,
        blocks=blocks,
        sites=sites,
        buildings=buildings,
        roads=roads,
        unseen=unseen,
        changed_sites=pd.concat(
            [sites[sites.change.notna()], damage_map.vanished_sites], ignore_index=True
        ),
        borders=damage_map.admin.geometry[: None if "admin" in damage_map.about.inputs else 0],
        totals=totals,
        states={state: int((buildings.final == state).sum()) for state in palette.BUILDINGS},
        unseen_m2=_unseen_m2(unseen, blocks),
        worst=blocks[hit].sort_values("damaged_m2", ascending=False, kind="stable"),
        to_review=blocks[blocks.review].sort_values("review_rank"),
        accuracy=None if damage_map.reference is None else accuracy(damage_map.reference),
        estimate=damage_map.estimate,
    )


def _unseen_m2(unseen: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> dict[str, float]:
    """The layer reaches a little beyond the user's own blocks, and that ground is not counted."""
    if unseen.empty:
        return {}
    ground = blocks.geometry.iloc[np.unique(blocks.sindex.query(unseen.geometry)[1])].union_all()
    shapely.prepare(ground)
    crossing = ~shapely.contains(ground, unseen.geometry.to_numpy())
    inside_m2 = unseen.area.mask(crossing, unseen[crossing].intersection(ground).area)
    by_cause = inside_m2.groupby(unseen.cause).sum().sort_values(ascending=False)
    return dict(by_cause[by_cause >= 1])


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return rows as plain values, with None for every kind of gap."""
    table = pd.DataFrame(frame).drop(columns="geometry", errors="ignore").astype(object)
    rows: list[dict[str, Any]] = table.where(table.notna(), None).to_dict("records")
    return rows
