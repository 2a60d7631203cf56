"""Around the wall map's frame: title, scale, legend, the first sites, and what to keep in mind."""

import textwrap
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import Proj

from geodamage.classes import COLLAPSED, DAMAGED, POSSIBLY_COLLAPSED
from geodamage.damage.routes import REACH_RULE
from geodamage.damage.site_list import RANK_RULE
from geodamage.outputs import locator, palette, sentences
from geodamage.outputs.rendering import number
from geodamage.outputs.wall_map import symbols
from geodamage.outputs.wall_map.imprint import (
    LOCATOR_MM,
    draw_consequences,
    draw_locator,
    draw_publisher,
    write_sources,
)
from geodamage.outputs.wall_map.page import FRAME, HEIGHT, WIDTH, Page, fitted
from geodamage.outputs.wall_map.sheets import Sheet
from geodamage.project.summary import Summary, records

# Of the column beside the frame.
LEFT = FRAME[2] + 8
RIGHT = WIDTH - 8
ROW = 3.6
LETTERS_A_LINE = 76
BAR_LENGTHS = [step * 10**power for power in range(1, 7) for step in (1, 2, 5)]  # in metres
FOOTNOTE = (
    "Slight means under 50% damaged, which is not safe. Hatched ground was not seen, and faded "
    "ground not mapped. The grid is in degrees of WGS 84."
)
# Each column's heading, where it is anchored, and by which end.
TABLE = [
    ("#", 6, "right"),
    ("Site", 8, "left"),
    ("m²", 29, "right"),
    ("Latitude, longitude", 31, "left"),
    ("Nearest street", 58, "left"),
]


class LegendRow(NamedTuple):
    """A symbol and its meaning."""

    draw: Callable[[Any], None]
    form: str  # of the shape that `draw` takes
    label: str
    total: str = ""  # in the whole map


def draw_margins(
    page: Page, sheet: Sheet, sheets: int, summary: Summary, sites: pd.DataFrame
) -> None:
    """Draw all that is outside the frame. `sites` are the sheet's own."""
    about = summary.about
    left = FRAME[0]
    room = RIGHT - FRAME[0]
    head_room = draw_publisher(page, about, RIGHT, HEIGHT - 7) - left
    page.write(left, HEIGHT - 11, fitted(about.heading, 20, head_room, "bold"), 20, weight="bold")
    made = f"map made {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    line = f"Sheet {sheet.number} of {sheets} · {made} · {about.provenance}"
    page.write(left, HEIGHT - 18, fitted(line, 9, head_room), 9)
    page.write(left, 15.5, fitted(about.notice, 8, room, "bold"), 8, weight="bold")
    page.write(left, 12, FOOTNOTE, 8)
    write_sources(page, f"{sentences.sources(about)} {locator.CREDIT}.", left, RIGHT, 8.8)

    page.write(LEFT, FRAME[3] - 2, f"1:{sheet.scale:,} on A3", 9, weight="bold")
    draw_scale_bar(page, sheet, LEFT, FRAME[3] - 6.5)
    draw_north_arrow(page, sheet, summary.blocks.crs, RIGHT - LOCATOR_MM - 5, FRAME[3] - 11)
    draw_locator(page, summary.middle, RIGHT, FRAME[3])
    y = draw_consequences(page, summary, LEFT, RIGHT, FRAME[3] - LOCATOR_MM - 4)
    y = _draw_legend(page, y - 2.5, sheet, summary)
    y = _write_notes(page, y - 1, sheet, summary, sites)
    _list_sites(page, y - 3, sites)


def draw_scale_bar(page: Page, sheet: Sheet, left: float, top: float) -> None:
    """Draw a bar, which stays true on any paper."""
    metres = max(bar for bar in BAR_LENGTHS if bar / sheet.metres <= 56)
    ticks = left + np.linspace(0, metres / sheet.metres, 5)
    steps = shapely.box(ticks[:-1], top - 1.5, ticks[1:], top)
    page.fill(steps[::2], "black")
    page.stroke(steps, "black", 0.2)
    for tick, text in zip(ticks[::2], ["0", number(metres / 2), f"{metres:,} m"], strict=True):
        page.write(tick, top - 4, text, 7, ha="center")


def draw_north_arrow(page: Page, sheet: Sheet, crs: Any, x: float, y: float) -> None:
    """Draw an arrow to true north, under an N at x and y."""
    centre = gpd.GeoSeries([shapely.box(*sheet.bounds).centroid], crs=crs).to_crs(4326)[0]
    turn = Proj(crs).get_factors(centre.x, centre.y).meridian_convergence
    arrow = shapely.Polygon(np.add([(0, 4), (-2, -4), (0, -2), (2, -4)], (x, y - 6.5)))
    page.fill([shapely.affinity.rotate(arrow, turn)], "black")
    page.write(x, y, "N", 8, ha="center", weight="bold")


def _draw_legend(page: Page, y: float, sheet: Sheet, summary: Summary) -> float:
    """Draw it from y down, with the whole map's counts, and return where it ends."""
    page.write(LEFT, y, "Legend", 9, weight="bold")
    page.write(RIGHT, y, "in the whole map", 6.5, ha="right")
    for row in legend_rows(page, sheet, summary):
        y -= 4
        draw_legend_row(page, LEFT, y, row, size=7.5)
        page.write(RIGHT, y, row.total, 7.5, ha="right")
    return y - 4.6


def draw_legend_row(page: Page, x: float, y: float, row: LegendRow, size: float) -> None:
    """Draw a symbol and write its label."""
    box = shapely.box(x, y - 1.6, x + 10, y + 1.6)
    line = shapely.LineString([(x, y), (x + 10, y)])
    if row.form != "id":
        page.fill([box], "#e4e4e4")  # as the image is, under it
    row.draw({"area": [box], "line": [line], "dot": [box.centroid], "id": box}[row.form])
    page.write(x + 12, y, row.label, size)


def legend_rows(page: Page, sheet: Sheet, summary: Summary) -> list[LegendRow]:
    """Return a row for each kind of thing that a sheet can show."""
    sites = summary.sites
    roads = summary.roads
    rows: list[tuple[Callable[[Any], None], str, str, str]] = []
    for name, swatch in palette.SHADES.items():
        draw = partial(symbols.blocks, page, shade=name)
        rows.append((draw, "area", swatch.label, number(summary.totals[name])))
    for state in filter(summary.states.get, (COLLAPSED, POSSIBLY_COLLAPSED, DAMAGED)):
        draw = partial(symbols.buildings, page, state=state)
        rows.append((draw, "area", palette.BUILDINGS[state].label, number(summary.states[state])))
    for kind, mark in palette.SITES.items():
        draw = partial(symbols.dots, page, kind=kind)
        rows.append((draw, "dot", mark.label, number((sites.final == kind).sum())))
    if sites.reached.notna().any():
        draw = partial(symbols.site_id, page, text="A12B34", cut_off=True)
        rows.append((draw, "id", "Site that no clear road reaches", number((~sites.reached).sum())))
    if sheet.legible and len(roads):
        for access, swatch in palette.ROADS.items():
            draw = partial(symbols.roads, page, access=access)
            km = roads.length[roads.final == access].sum() / 1000
            rows.append((draw, "line", swatch.label, f"{number(km, 1)} km"))
    if len(summary.borders):
        rows.append((partial(symbols.borders, page), "line", palette.BORDER.label, ""))
    if len(summary.sectors):
        rows.append((partial(symbols.sector_borders, page), "line", palette.SECTOR.label, ""))
    return [LegendRow(*row) for row in rows]


def _write_notes(
    page: Page, y: float, sheet: Sheet, summary: Summary, sites: pd.DataFrame
) -> float:
    """Write the rules and what the sheet leaves out, from y down, and return where they end."""
    notes = [REACH_RULE] if summary.sites.reached.notna().any() else []
    if sheet.details:
        notes.append("Each numbered square has a sheet of its own, at a larger scale.")
    if not sites.named.all():
        notes.append(
            f"Ids are written for {number(sites.named.sum())} of this sheet's "
            f"{number(len(sites))} sites. map.html has them all."
        )
    for line in textwrap.wrap(" ".join([*notes, RANK_RULE]), LETTERS_A_LINE):
        page.write(LEFT, y, line, 6.5)
        y -= 3
    return y


def _list_sites(page: Page, y: float, sites: pd.DataFrame) -> None:
    """List as many of the sheet's sites as there is room for, from y down."""
    heading = "First sites on this sheet" if len(sites) else "No site was found on this sheet"
    page.write(LEFT, y, heading, 9, weight="bold")
    rows = [
        [
            number(site["rank"]),
            site["radio_id"],
            number(site["area_m2"]),
            f"{site['latitude']:.5f}, {site['longitude']:.5f}",
            fitted(site["street"] or "", 6, RIGHT - LEFT - TABLE[-1][1]),
        ]
        for site in records(sites[: max(int((y - FRAME[1]) / ROW) - 1, 0)])
    ]
    for index, row in enumerate([[name for name, _, _ in TABLE], *rows] if rows else []):
        for text, (_, x, side) in zip(row, TABLE, strict=True):
            weight = "normal" if index else "bold"
            page.write(LEFT + x, y - 1 - ROW * (index + 1), text, 6, ha=side, weight=weight)
