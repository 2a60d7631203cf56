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
    shade,
    site_kind,
)
from geodamage.classes import (
    COLLAPSED,
    FALSE,
    HOLDS_COLLAPSE,
    MODERATE,
    POSSIBLY_COLLAPSED,
    SEVERE,
    STANDING,
)
from geodamage.geometry import cut_to
from geodamage.layers.roads import road_names
from geodamage.outputs import palette

OUTSIDE_DISTRICTS = "Outside the districts"


@dataclass(frozen=True)
class Overview:
    """A corrected map, ready to be drawn. In each layer, `final` is the answer to show."""

    about: About
    blocks: gpd.GeoDataFrame  # with their `shade`
    sites: gpd.GeoDataFrame  # by rank, without the false ones
    buildings: gpd.GeoDataFrame  # empty without footprints
    roads: gpd.GeoDataFrame  # every stretch, with its `street`
    unseen: gpd.GeoDataFrame
    changed_sites: gpd.GeoDataFrame  # the new ones, and those of the last issue that are gone
    borders: gpd.GeoSeries  # of the user's districts
    totals: dict[str, float]
    districts: list[dict[str, Any]]  # their totals, and those of any blocks outside them
    states: dict[str, int]  # how many buildings are in each
    unseen_m2: dict[str, float]  # in the blocks, by cause, the largest first
    unreached: gpd.GeoDataFrame  # the sites that no clear road reaches
    worst: gpd.GeoDataFrame  # the damaged blocks, by class and then by damaged area
    to_review: gpd.GeoDataFrame  # most urgent first
    accuracy: dict[str, Any] | None
    estimate: Estimate | None

    @property
    def ruins(self) -> gpd.GeoDataFrame:
        """The buildings that have collapsed, or possibly have."""
        return self.buildings[self.buildings.final.isin([COLLAPSED, POSSIBLY_COLLAPSED])]


def overview(damage_map: DamageMap) -> Overview:
    """Sum up a map to which the labels have been applied."""
    blocks = damage_map.blocks.assign(final=final_class, shade=shade)
    nothing = blocks[["block_id", "verified", "geometry"]][:0].assign(state="", cause="", access="")
    layers = {"buildings": nothing, "roads": nothing, "unseen": nothing} | damage_map.layers
    false = damage_map.collapses.verified == FALSE
    sites = damage_map.collapses[~false].assign(final=site_kind).sort_values("rank")
    buildings = layers["buildings"].assign(final=final_state)
    roads, unseen = layers["roads"].assign(final=final_access, street=road_names), layers["unseen"]

    # Without districts, the one unit's name says nothing of a place.
    has_districts = "admin" in damage_map.about.inputs
    blocks, sites = (
        layer.assign(district=layer.unit if has_districts else None) for layer in (blocks, sites)
    )
    counts, admin = block_counts(blocks, sites), damage_map.admin
    totals = counts.sum().to_dict()
    totals |= {"mapped_km2": blocks.area.sum() / 1e6, "false_sites": false.sum()}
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
        borders=admin.geometry if has_districts else admin.geometry[:0],
        totals=totals,
        districts=records(admin) + _outside_districts(counts[blocks.unit.isna()]),
        states=_states(buildings),
        unseen_m2=_unseen_m2(unseen, blocks),
        unreached=sites[sites.reached.eq(False).fillna(False)],
        worst=_worst(blocks),
        to_review=blocks[blocks.review].sort_values("review_rank"),
        accuracy=None if damage_map.reference is None else accuracy(damage_map.reference),
        estimate=damage_map.estimate,
    )


def _worst(blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Leave out a block that the analyst set to `slight`, whatever the model measured on it."""
    gravity = blocks.shade.map({SEVERE: 2, MODERATE: 1, HOLDS_COLLAPSE: 0})
    slight_by_model = (gravity == 0) & blocks.verified.isna()
    listed = blocks.assign(gravity=gravity)[(gravity > 0) | slight_by_model]
    return listed.sort_values(["gravity", "damaged_m2"], ascending=False, kind="stable")


def _outside_districts(counts: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the row without which the districts would not add up, if there is need of one."""
    if counts.empty:
        return []
    row = counts.sum().to_dict() | {"unit": OUTSIDE_DISTRICTS, "unit_km2": None}
    return [row if row["seen_blocks"] or row["collapses"] else row | {"collapses": None}]


def _unseen_m2(unseen: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> dict[str, float]:
    """The layer reaches a little beyond the user's own blocks, and that ground is not counted."""
    if unseen.empty:
        return {}
    _, touched = blocks.sindex.query(unseen.geometry, "intersects")
    ground = blocks.geometry.iloc[np.unique(touched)].union_all()
    inside_m2 = pd.Series(shapely.area(cut_to(unseen.geometry.to_numpy(), ground)), unseen.index)
    by_cause = inside_m2.groupby(unseen.cause).sum().sort_values(ascending=False)
    return dict(by_cause[by_cause >= 1])


def plain_rows(frame: pd.DataFrame) -> list[list[Any]]:
    """Return rows as lists of plain values, with None for every kind of gap."""
    columns = (column.to_numpy(object, na_value=None).tolist() for _, column in frame.items())
    return list(map(list, zip(*columns, strict=True)))


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return plain rows by column name, without their geometry."""
    table = frame.drop(columns="geometry", errors="ignore")
    return [dict(zip(table.columns, row, strict=True)) for row in plain_rows(table)]


def _states(buildings: pd.DataFrame) -> dict[str, int]:
    """Count the buildings in each state. `standing` is listed once an analyst has said it."""
    counts = {state: int((buildings.final == state).sum()) for state in palette.BUILDINGS}
    return {state: count for state, count in counts.items() if count or state != STANDING}
