"""The wall map's sites and names. No name covers another, and what finds no room is left out."""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.geometry import Bounds, Shapes
from geodamage.outputs.wall_map import symbols
from geodamage.outputs.wall_map.page import Page, families_for, width_of
from geodamage.outputs.wall_map.sheets import Sheet
from geodamage.project.summary import Summary

MOST_IDS = 500
MOST_IDS_FROM_AFAR = 10
MOST_STREETS = 250
IDS_BEFORE_STREETS = 40
STREET_SIZE = 5.5
BESIDE_STREET = 1.8
STRAIGHT = 0.96  # a name's chord, over the length of street that it spans
# An id is tried around its dot, at each of these distances.
LEADERS = np.repeat([1.3, 3.5, 6, 9], 12)
ANGLES = np.radians(np.tile([0, 180, 90, 270, 30, 150, 330, 210, 60, 120, 300, 240], 4))


class Room:
    """What is still free in the frame."""

    def __init__(self, frame: Bounds, taken: Iterable[shapely.Geometry]) -> None:
        self.frame = frame
        self.taken = list(taken)

    def take_first(self, wishes: Shapes) -> int | None:
        """Take the first of some shapes that is free, and return its place among them."""
        free = shapely.within(wishes, shapely.box(*self.frame))
        free[shapely.STRtree(wishes).query(np.array(self.taken, object), "intersects")[1]] = False
        if not free.any():
            return None
        self.taken.append(wishes[free.argmax()])
        return int(free.argmax())


def draw_names(
    page: Page, sheet: Sheet, summary: Summary, taken: Iterable[shapely.Geometry] = ()
) -> pd.DataFrame:
    """Draw the dots, ids and street names. Returns the sheet's sites, and which are `named`.

    No name is written on the shapes that are `taken`.
    """
    sites = sheet.showing(summary.sites.set_geometry(summary.sites.representative_point()))
    first = sites[: MOST_IDS if sheet.legible else MOST_IDS_FROM_AFAR]
    room = Room(sheet.frame, [*taken, *first.buffer(symbols.DOT, quad_segs=2)])
    for kind, own in sites[::-1].groupby("final", sort=False):
        symbols.dots(page, own.geometry, kind, symbols.DOT if sheet.legible else symbols.DOT / 3)
    for detail in sheet.details:
        _number_sheet(page, room, sheet.on_paper(shapely.box(*detail.bounds)), detail.number)
    cut_off = first.reached.eq(False).fillna(False)
    ids = list(zip(first.geometry, first.radio_id, cut_off, strict=True))
    # Streets go before most ids, as a name must lie along its street while an id can stand aside.
    named = [_name_site(page, room, *site) for site in ids[:IDS_BEFORE_STREETS]]
    _name_streets(page, room, sheet.showing(summary.roads.dropna(subset="street")))
    named += [_name_site(page, room, *site) for site in ids[IDS_BEFORE_STREETS:]]
    return pd.DataFrame(sites).assign(named=sites.index.isin(first.index[named]))


def _number_sheet(page: Page, room: Room, outline: shapely.Polygon, number: int) -> None:
    left, _, _, top = outline.bounds
    corner = shapely.box(left, top - 5, left + 6, top)
    room.taken.append(corner)
    page.fill([corner], "black")
    page.write(left + 3, top - 2.7, str(number), 9, ha="center", color="white", weight="bold")


def _name_site(page: Page, room: Room, dot: shapely.Point, site_id: str, cut_off: bool) -> bool:
    half = np.array([symbols.id_width(site_id), symbols.LABEL_HEIGHT]) / 2
    directions = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
    centres = dot.coords[0] + directions * (half + LEADERS[:, None])
    boxes = shapely.box(*(centres - half).T, *(centres + half).T)
    # The leader takes room too, beyond its own dot, so that it runs under no other name.
    leaders = shapely.difference(shapely.shortest_line(dot, boxes), dot.buffer(symbols.DOT + 0.1))
    if (best := room.take_first(shapely.union(boxes, leaders))) is None:
        return False
    page.stroke([leaders[best]], "black", 0.2)
    symbols.site_id(page, boxes[best], site_id, cut_off)
    return True


def _name_streets(page: Page, room: Room, roads: gpd.GeoDataFrame) -> None:
    """Name each street once, the longest first."""
    longest = roads.length.groupby(roads.street).sum().nlargest(MOST_STREETS)
    for name in filter(families_for, longest.index):
        lines = shapely.get_parts(roads.geometry[roads.street == name].to_numpy())
        runs = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))
        baselines = _baselines(runs, width_of(name, STREET_SIZE, "normal") + 0.6)
        boxes = shapely.buffer(baselines, symbols.LABEL_HEIGHT / 2 - 0.1, cap_style="flat")
        if (best := room.take_first(boxes)) is not None:
            (x0, y0), (x1, y1) = sorted(baselines[best].coords)
            angle = np.degrees(np.arctan2(y1 - y0, x1 - x0))
            page.fill([boxes[best]], "white", 0.7)
            page.write((x0 + x1) / 2, (y0 + y1) / 2, name, STREET_SIZE, ha="center", rotation=angle)


def _baselines(runs: Shapes, length: float) -> Shapes:
    """Return straight lines of a length beside a street, its longest run and its middle first.

    A name may reach past both ends of a short street, by a quarter of its own length.
    """
    runs = runs[np.argsort(-shapely.length(runs))]
    runs = np.repeat(runs[shapely.length(runs) >= length / 2], 9)
    spans = np.minimum(shapely.length(runs), length)
    starts = np.resize([4, 3, 5, 2, 6, 1, 7, 0, 8], len(runs)) / 8 * (shapely.length(runs) - spans)
    first, last = (
        shapely.get_coordinates(shapely.line_interpolate_point(runs, along))
        for along in (starts, starts + spans)
    )
    chords = np.hypot(*(last - first).T)
    straight = chords >= STRAIGHT * spans
    first = first[straight]
    last = last[straight]
    middles = (first + last) / 2
    along = (last - first) / chords[straight, None]
    across = along[:, ::-1] * (-1, 1) * BESIDE_STREET
    centres = np.stack([middles + across, middles - across], 1).reshape(-1, 2)
    half = np.repeat(along, 2, 0) * length / 2
    return np.asarray(shapely.linestrings(np.stack([centres - half, centres + half], 1)))
