"""The figures and lists that the web map, the briefing and the terminal share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pandas.api.types import infer_dtype
from scipy.spatial import KDTree

from geodamage.classes import (
    CLEARED,
    COLLAPSED,
    DAMAGED,
    FALSE,
    HOLDS_COLLAPSE,
    MODERATE,
    NO_COLLAPSE_SEEN,
    NO_LONGER_SEEN,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    SEVERE,
    STANDING,
    VANISHED,
)
from geodamage.damage.consequences import ALL, OUTSIDE_ALL
from geodamage.damage.damage_map import About, DamageMap, Estimate
from geodamage.damage.roads import final_access
from geodamage.damage.routes import CLEARING_COLUMNS
from geodamage.damage.site_list import is_open
from geodamage.damage.totals import block_counts, final_class, final_state, shade, site_kind
from geodamage.geometry import Bounds, clip_to, connected
from geodamage.imagery.pictures import Picture
from geodamage.labels.rule import without_authors
from geodamage.labels.worksites import radio_ids
from geodamage.notes import short_list
from geodamage.validation.accuracy import accuracy
from geodamage.validation.headline import Headline, headline
from geodamage.vectors.blocks import positions
from geodamage.vectors.roads import road_names

BUILDING_STATES_SHOWN = (
    COLLAPSED,
    POSSIBLY_COLLAPSED,
    DAMAGED,
    NO_COLLAPSE_SEEN,
    STANDING,
    NOT_ASSESSED,
)
LEAST_GAP_M = 2000
MOST_AREAS = 12  # with more, the nearest share a sheet
LETTERS = "ABCD"  # of the worst parts
PART_SIDE_M = (200, 800)  # within which it is a fifth of its area's length


@dataclass(frozen=True)
class Summary:
    """A corrected map, ready to be drawn. In each layer, `final` is the answer to show."""

    about: About
    blocks: gpd.GeoDataFrame  # with their `shade`
    sites: gpd.GeoDataFrame  # the open ones, by rank: neither false nor cleared
    cleared_sites: gpd.GeoDataFrame  # they have no rank, but count in the totals
    # These can name victims. Only the web map and the packs may show them, and must say so.
    reports: gpd.GeoDataFrame | None  # points; `now_site_id` is the site that each is of
    buildings: gpd.GeoDataFrame  # empty without footprints
    roads: gpd.GeoDataFrame  # every segment, with its `street`
    notes: dict[str, pd.DataFrame]  # the analyst's own columns, by layer and with its index
    unseen: gpd.GeoDataFrame
    changed_sites: gpd.GeoDataFrame  # the new ones, and those of the last issue that are gone
    sectors: gpd.GeoSeries  # by name
    admin: gpd.GeoDataFrame  # the user's districts with their totals. Empty without any
    facilities: gpd.GeoDataFrame | None
    totals: dict[str, float]
    districts: list[dict[str, Any]]  # their totals, and those of any blocks outside them
    higher_units: list[dict[str, Any]]  # the totals at each level above the districts
    whole_map: dict[str, Any]  # its row of layer `totals`
    states: dict[str, int]  # how many buildings are in each
    unseen_m2: dict[str, float]  # in the blocks, by cause, the largest first
    unreached: gpd.GeoDataFrame  # the sites that rubble cuts off
    routes: gpd.GeoDataFrame  # in the order of their sites
    to_clear: gpd.GeoDataFrame  # the segments whose clearing opens the most of those, in order
    worst: gpd.GeoDataFrame  # the damaged blocks, by class and then by damaged area
    to_review: gpd.GeoDataFrame  # most urgent first
    accuracy: dict[str, Any] | None
    estimate: Estimate | None
    headline: Headline

    @cached_property
    def areas(self) -> list["Area"]:
        """The parts of the map that lie far apart, the most damaged first. Most maps have one."""
        return separate_areas(self)

    @cached_property
    def worst_parts(self) -> list["Part"]:
        """The squares with the most rubble."""
        return worst_parts(self.areas, self.sites)

    @property
    def middle(self) -> tuple[float, float]:
        """The latitude and longitude of the most damaged area."""
        places = self.areas[0].blocks[["latitude", "longitude"]]
        latitude, longitude = places.quantile(interpolation="lower")
        return latitude, longitude

    @property
    def borders(self) -> gpd.GeoSeries:
        """The outlines of the user's districts."""
        return self.admin.geometry

    @property
    def ruins(self) -> gpd.GeoDataFrame:
        """The buildings that have collapsed, possibly have, or were reported damaged."""
        return self.buildings[self.buildings.final.isin([COLLAPSED, POSSIBLY_COLLAPSED, DAMAGED])]


def summarise(damage_map: DamageMap) -> Summary:
    """Sum up a map to which the labels have been applied."""
    blocks = damage_map.blocks.assign(final=final_class, shade=shade)
    nothing = blocks[["block_id", "verified", "geometry"]][:0].assign(state="", access="")
    layers = {"buildings": nothing, "roads": nothing} | damage_map.layers
    false = damage_map.collapses.verified == FALSE
    sites = damage_map.collapses[~false].assign(final=site_kind, radio_id=radio_ids)
    sites = sites.sort_values("rank")
    buildings = layers["buildings"].assign(final=final_state)
    roads = layers["roads"].assign(final=final_access, street=road_names)
    unseen = damage_map.unseen

    # Without districts, the one unit's name says nothing of a place.
    has_districts = "admin" in damage_map.about.inputs
    blocks, sites = (
        layer.assign(
            district=layer.unit if has_districts else None,
            review_reason=without_authors(layer.review_reason),
        )
        for layer in (blocks, sites)
    )
    counts = block_counts(blocks, sites)
    open_sites = sites[is_open(sites)]
    admin = damage_map.admin
    sectors = damage_map.sectors
    above = damage_map.layers["totals"]
    totals = counts.sum().to_dict()
    totals |= {"mapped_km2": blocks.area.sum() / 1e6, "false_sites": false.sum()}
    return Summary(
        about=damage_map.about,
        blocks=blocks,
        sites=open_sites,
        cleared_sites=sites[sites.status == CLEARED],
        reports=damage_map.reports,
        buildings=buildings,
        roads=roads,
        notes=_notes(damage_map),
        unseen=unseen,
        changed_sites=_changed_sites(sites, damage_map.vanished_sites),
        sectors=admin.geometry[:0] if sectors is None else sectors.set_index("sector").geometry,
        admin=admin if has_districts else admin[:0],
        facilities=damage_map.facilities,
        totals=totals,
        districts=records(admin) + records(above[above.level == OUTSIDE_ALL]),
        higher_units=records(above[~above.level.isin([OUTSIDE_ALL, ALL])]),
        whole_map=records(above[above.level == ALL])[0],
        states=_states(buildings),
        unseen_m2=_unseen_m2(unseen, blocks, own_blocks="blocks" in damage_map.about.inputs),
        unreached=sites[sites.reached.eq(False).fillna(False)],
        routes=_routes(sites, damage_map.routes),
        to_clear=_to_clear(roads, damage_map.collapses),
        worst=_worst(blocks),
        to_review=blocks[blocks.review].sort_values("review_rank"),
        accuracy=None if damage_map.reference is None else accuracy(damage_map.reference),
        estimate=damage_map.estimate,
        headline=headline(damage_map),
    )


def _routes(sites: gpd.GeoDataFrame, routes: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
    """Give each route all the facts of its site."""
    if routes is None:
        return sites[:0]
    lines = routes.set_index("site_id").geometry
    routed = sites[sites.site_id.isin(lines.index)]
    return routed.set_geometry(lines[routed.site_id].array)


def _to_clear(roads: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Place each segment where a site lies on it. Its middle can be far away, or off the map."""
    listed = roads.reindex(columns=roads.columns.union(CLEARING_COLUMNS, sort=False))
    listed = listed.dropna(subset="clear_order").sort_values("clear_order")
    _, touching = sites.sindex.query(listed.geometry, "intersects")
    on_sites = listed.intersection(sites.geometry.iloc[touching].union_all())
    return listed.assign(**positions(on_sites.mask(on_sites.is_empty, listed.geometry)))


def _notes(damage_map: DamageMap) -> dict[str, pd.DataFrame]:
    """Return the columns that the analyst added, with dates and the like as text."""
    notes = {}
    for name, layer in damage_map.layers.items():
        own = pd.DataFrame(
            layer.drop(columns=damage_map.about.columns.get(name, layer.columns), errors="ignore")
        )
        # An attached photograph is no text, and stays in the GeoPackage.
        own = own.loc[:, [infer_dtype(own[column]) != "bytes" for column in own]]
        if not own.columns.empty:
            own = own.astype(object).where(own.notna(), None).convert_dtypes()
            notes[name] = own.astype(
                dict.fromkeys(own.select_dtypes(exclude=["number", "boolean"]), "str")
            )
    return notes


def _changed_sites(sites: gpd.GeoDataFrame, gone: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
    if gone is not None:
        gone = gone[gone.since_last_issue & gone.change.isin([VANISHED, NO_LONGER_SEEN])]
    return pd.concat([sites[sites.change.notna()], gone], ignore_index=True)


def _worst(blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Leave out a block that the analyst set to `slight`, whatever the model measured on it."""
    gravity = blocks.shade.map({SEVERE: 2, MODERATE: 1, HOLDS_COLLAPSE: 0})
    slight_by_model = (gravity == 0) & blocks.verified.isna()
    listed = blocks.assign(gravity=gravity)[(gravity > 0) | slight_by_model]
    return listed.sort_values(["gravity", "damaged_m2"], ascending=False, kind="stable")


def _unseen_m2(
    unseen: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, own_blocks: bool
) -> dict[str, float]:
    """The layer reaches a little beyond the user's own blocks, and that ground is not counted."""
    shapes = unseen.geometry.to_numpy()
    if own_blocks and len(unseen):
        _, touched = blocks.sindex.query(shapes, "intersects")
        shapes = clip_to(shapes, blocks.geometry.iloc[np.unique(touched)].union_all())
    inside_m2 = pd.Series(shapely.area(shapes), unseen.index)
    by_cause = inside_m2.groupby(unseen.cause).sum().sort_values(ascending=False)
    return dict(by_cause[by_cause >= 1])


def plain_rows(frame: pd.DataFrame) -> list[list[Any]]:
    """Return rows as lists of plain values, with None for every kind of gap."""
    values = frame.to_numpy(object, copy=True)  # its `na_value` fails on dates
    values[pd.isna(values)] = None
    rows: list[list[Any]] = values.tolist()
    return rows


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return plain rows by column name, without their geometry."""
    table = frame.drop(columns="geometry", errors="ignore")
    return [dict(zip(table.columns, row, strict=True)) for row in plain_rows(table)]


def _states(buildings: pd.DataFrame) -> dict[str, int]:
    """Count the buildings in each state. Those that only a person can give are listed once said."""
    counts = {state: int((buildings.final == state).sum()) for state in BUILDING_STATES_SHOWN}
    return {
        state: count for state, count in counts.items() if count or state not in (DAMAGED, STANDING)
    }


class Area(NamedTuple):
    """Blocks that are drawn together."""

    name: str  # of the images that show it
    bounds: Bounds
    blocks: gpd.GeoDataFrame


class Part(NamedTuple):
    """A square of an area that holds much rubble."""

    area: Area
    bounds: Bounds
    sites: gpd.GeoDataFrame  # in order of rank
    letter: str = ""


def separate_areas(summary: Summary) -> list[Area]:
    """Return the map's areas, the most damaged first. Most maps have one."""
    blocks = summary.blocks[~summary.blocks.is_empty]
    gap_m = LEAST_GAP_M
    while (groups := _groups(blocks, gap_m)).max() >= MOST_AREAS:
        gap_m *= 2
    areas = []
    for _, own in blocks.groupby(groups):
        reach = shapely.box(*own.total_bounds).buffer(LEAST_GAP_M / 4)
        sites = summary.sites.geometry[summary.sites.intersects(reach)]
        bounds = tuple(pd.concat([own.geometry, sites]).total_bounds)
        names = own.image.value_counts().index.tolist() or ["no image"]
        areas.append(Area(short_list(names), bounds, own))
    return sorted(areas, key=lambda area: -area.blocks.damaged_m2.sum())


def trimmed(bounds: Bounds, pictures: Sequence[Picture], work: gpd.GeoDataFrame) -> Bounds:
    """Leave off the blocks that run far past the image, for which the rest would be drawn small."""
    if not pictures:
        return bounds
    spots = shapely.bounds(work.representative_point().to_numpy()) + np.array([-20, -20, 20, 20])
    shown = np.concatenate([[item.bounds for item in pictures], spots])
    inside = shown.clip(np.tile(bounds[:2], 2), np.tile(bounds[2:], 2))
    inside = inside[(inside[:, 2:] > inside[:, :2]).all(1)]
    return (*inside[:, :2].min(0), *inside[:, 2:].max(0)) if len(inside) else bounds


def _groups(blocks: gpd.GeoDataFrame, gap_m: float) -> pd.Series:
    """Number the groups of blocks that lie in touching squares of a grid."""
    west, south, east, north = (blocks.bounds // gap_m).to_numpy().T
    spans, span = np.unique(np.c_[west, south, east + 1, north + 1], axis=0, return_inverse=True)
    squares = shapely.box(*spans.T)
    first, second = shapely.STRtree(squares).query(squares)
    group = connected(first, second, len(squares))
    return pd.Series(group[span.ravel()], blocks.index)


def worst_parts(areas: Sequence[Area], sites: gpd.GeoDataFrame) -> list[Part]:
    """Return the squares with the most rubble. Possible sites count only if there are no others."""
    sure = sites[sites.final != POSSIBLE]
    counted = sure if len(sure) else sites
    parts = [part for area in areas for part in islice(_parts(area, counted), len(LETTERS))]
    parts.sort(key=lambda part: -part.sites.area_m2.sum())
    return [part._replace(letter=letter) for part, letter in zip(parts, LETTERS, strict=False)]


def _parts(area: Area, sites: gpd.GeoDataFrame) -> Iterator[Part]:
    """Yield squares around an area's sites that do not overlap, the one with most rubble first."""
    west, south, east, north = area.bounds
    side_m = np.clip(max(east - west, north - south) / 5, *PART_SIDE_M)
    sites = sites.cx[west:east, south:north]
    spots = shapely.get_coordinates(sites.representative_point().to_numpy())
    members = KDTree(spots).query_ball_point(spots, side_m / 2, p=np.inf, return_sorted=True)
    sizes = sites.area_m2.to_numpy()
    rubble_m2 = np.array([sizes[own].sum() for own in members])
    while rubble_m2.any():
        best = rubble_m2.argmax()
        bounds = tuple(np.r_[spots[best] - side_m / 2, spots[best] + side_m / 2].tolist())
        yield Part(area, bounds, sites.iloc[members[best]])
        rubble_m2[np.abs(spots - spots[best]).max(axis=1) < side_m] = 0
