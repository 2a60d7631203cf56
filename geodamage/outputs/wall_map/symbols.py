"""How each thing is drawn, on the map and in its legend alike. They differ in grey too."""

import numpy as np
import shapely

from geodamage.classes import (
    HOLDS_COLLAPSE,
    MODERATE,
    NO_RUBBLE_SEEN,
    NOT_ASSESSED,
    RUBBLE_ON_ROAD,
    SEVERE,
)
from geodamage.geometry import Shapes
from geodamage.outputs import palette
from geodamage.outputs.wall_map.page import Page, width_of

DAMAGED = (SEVERE, MODERATE, HOLDS_COLLAPSE)  # outlined, as yellow is lost in grey
ROAD_WIDTHS = {RUBBLE_ON_ROAD: 0.75, NO_RUBBLE_SEEN: 0.5, NOT_ASSESSED: 0.4}
DOT = 0.9  # the radius of a site's
REPORT_RADIUS = 2.6
ID_SIZE = 5.5
LABEL_HEIGHT = 2.4


def blocks(page: Page, shapes: Shapes, shade: str) -> None:
    if shade == NOT_ASSESSED:
        page.fill(shapes, "white", 0.45, hatch="xxx")
    else:
        page.fill(shapes, palette.SHADES[shade].colour, palette.SHADES[shade].opacity)
    page.stroke(shapes, "#404040", 0.22 if shade in DAMAGED else 0.05)


def buildings(page: Page, shapes: Shapes, state: str) -> None:
    page.fill(shapes, palette.BUILDINGS[state].colour, palette.BUILDINGS[state].opacity)


def roads(page: Page, lines: Shapes, access: str) -> None:
    width = ROAD_WIDTHS[access]
    page.stroke(lines, palette.ROAD_CASINGS[access], width + 0.3)
    page.stroke(lines, palette.ROADS[access].colour, width, dashed=access == NOT_ASSESSED)


def borders(page: Page, lines: Shapes) -> None:
    """Wide enough to show beside a road, which a border often follows."""
    page.stroke(lines, palette.BORDER.colour, 1.8)


def sector_borders(page: Page, lines: Shapes) -> None:
    page.stroke(lines, "white", 1.6)
    page.stroke(lines, palette.SECTOR.colour, 1)


def routes(page: Page, lines: Shapes) -> None:
    page.stroke(lines, palette.ROUTE.colour, 0.65)


def report(page: Page, spot: shapely.Point, number: str) -> None:
    """Mark a field report by a numbered diamond."""
    diamond = [spot.buffer(REPORT_RADIUS, quad_segs=1)]
    page.fill(diamond, palette.REPORT.fill)
    page.stroke(diamond, palette.REPORT.edge, 0.3)
    page.write(spot.x, spot.y - 0.1, number, 5, ha="center", weight="bold")


def dots(page: Page, spots: Shapes, kind: str, radius: float = DOT) -> None:
    mark = palette.SITES[kind]
    discs = shapely.buffer(spots, radius * mark.size, quad_segs=4)
    page.fill(discs, mark.fill)
    page.stroke(discs, mark.edge, radius / 3)


def id_width(site_id: str) -> float:
    return width_of(site_id, ID_SIZE, "bold") + 0.8


def site_id(page: Page, box: shapely.Polygon, text: str, cut_off: bool) -> None:
    """Write an id in its box: white on black, if no clear road reaches the site."""
    ink, paper = ("white", "black") if cut_off else ("black", "white")
    page.fill(np.array([box]), paper, 0.9)
    x, y = box.centroid.coords[0]
    page.write(x, y - 0.15, text, ID_SIZE, ha="center", weight="bold", color=ink)
