"""The one figure that every output leads with, and the ground that it stands for."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np

from geodamage.classes import BLOCK_CLASSES, COLLAPSED, FALSE, NOT_ASSESSED, POSSIBLE
from geodamage.damage.damage_map import DamageMap, Estimate
from geodamage.damage.totals import final_state, site_kind
from geodamage.validation.sampling import footprint_frame, seen_m2

BUILDINGS = "buildings"
SITES = "sites"
SPAN_M = 50  # the side of a square that holds a house with its garden and street


@dataclass(frozen=True)
class Headline:
    """How much has collapsed.

    Checked, it is the estimate from the random sample. Unchecked, it is the footprints that the
    map shows as collapsed, or without footprints its likely and confirmed sites.
    """

    count: int | None  # None where nothing was seen
    unit: str  # BUILDINGS or SITES
    interval_95: tuple[int, int] | None  # only once it is checked
    seen_km2: float
    footprints: int | None  # among which alone it counts. None if it counts on all seen ground
    span_km2: float  # the part of the seen ground that it stands for
    corrected: bool = False  # whether an analyst has verified any block

    @property
    def checked(self) -> bool:
        """Whether the count comes from people's answers, and not from the model."""
        return self.interval_95 is not None

    @property
    def status(self) -> str:
        """The word to print beside the count."""
        return "checked" if self.checked else "corrected" if self.corrected else "unchecked"


def headline(shown: DamageMap) -> Headline:
    """Return the headline of a map to which the labels have been applied."""
    if shown.estimate:
        return checked_headline(shown.estimate)
    seen_km2 = round(seen_m2(shown) / 1e6, 4)
    corrected = bool(shown.blocks.verified.isin(BLOCK_CLASSES).any())
    # Without footprints, the few buildings that people drew are no count of the town's.
    if shown.buildings is not None and not shown.buildings.drawn.all():
        seen = shown.buildings[final_state(shown.buildings) != NOT_ASSESSED]
        if len(seen):
            collapsed = int((final_state(seen) == COLLAPSED).sum())
            span = span_km2(seen, seen_km2)
            return Headline(collapsed, BUILDINGS, None, seen_km2, len(seen), span, corrected)
    sites = shown.collapses[shown.collapses.verified != FALSE]
    known = len(sites) or (shown.blocks.damage != NOT_ASSESSED).any()
    count = int((site_kind(sites) != POSSIBLE).sum()) if known else None
    return Headline(count, SITES, None, seen_km2, None, seen_km2, corrected)


def checked_headline(estimate: Estimate) -> Headline:
    """Return the headline that a sample gives."""
    return Headline(
        count=estimate.collapsed_buildings,
        unit=BUILDINGS,
        interval_95=estimate.interval_95,
        seen_km2=estimate.seen_km2,
        footprints=estimate.footprints,
        span_km2=estimate.span_km2,
    )


def span_km2(footprints: gpd.GeoDataFrame, seen_km2: float) -> float:
    """Return the area of the squares of a grid that hold the centre of a seen footprint."""
    centres = footprint_frame(footprints).centroid.get_coordinates()
    squares = np.unique(centres // SPAN_M, axis=0)
    return min(len(squares) * SPAN_M**2 / 1e6, seen_km2)
