"""What makes the wall map fit to publish: its publisher, sources, locator and consequences."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import shapely
from PIL import Image

from geodamage.damage.damage_map import About
from geodamage.outputs import consequences_table, palette
from geodamage.outputs.locator import countries_around
from geodamage.outputs.wall_map.page import Page, fitted, width_of
from geodamage.project.summary import Summary

LOGO_MM = (36, 13)
PUBLISHER_MM = 70
LOCATOR_MM = 24
MOST_DISTRICTS = 4
GUTTER = 1.8
NARROWEST = 9  # of a column
TABLE_SIZE = 5.5
LINE = 2.3


def draw_publisher(page: Page, about: About, right: float, top: float) -> float:
    """Draw the logo, organisation and contact into a corner, and return where they begin."""
    if about.logo:
        logo = Image.open(io.BytesIO(base64.b64decode(about.logo)))
        width, height = np.multiply(logo.size, min(np.divide(LOGO_MM, logo.size)))
        extent = (right - width, right, top - height, top)
        page.axes.imshow(logo, extent=extent, interpolation="none", aspect="auto")
        right -= width + 3
    taken = 0.0
    lines = [(about.organisation, 10, "bold", top - 4), (about.contact, 8, "normal", top - 9)]
    for text, size, weight, y in lines:
        if text:
            line = fitted(text, size, PUBLISHER_MM, weight)
            page.write(right, y, line, size, weight=weight, ha="right")
            taken = max(taken, width_of(line, size, weight) + 4)
    return right - taken


def draw_locator(page: Page, place: tuple[float, float], right: float, top: float) -> None:
    """Draw the countries around a latitude and longitude, under and left of a corner."""
    half = LOCATOR_MM / 2
    middle = np.array([right - half, top - half])
    land = shapely.transform(countries_around(*place, half), lambda points: points + middle)
    square = [shapely.box(right - LOCATOR_MM, top - LOCATOR_MM, right, top)]
    page.fill(square, palette.CLASSES["no_buildings"].colour)
    page.fill(land, "white")
    page.stroke(land, "#777777", 0.1)
    page.stroke(square, "black", 0.2)
    page.fill([shapely.Point(middle).buffer(0.9)], palette.CLASSES["severe"].colour)


def draw_consequences(page: Page, summary: Summary, left: float, right: float, y: float) -> float:
    """Draw the table and its assumptions from y down, and return where they end."""
    columns = consequences_table.columns(summary)
    rows, cut = consequences_table.short_rows(summary, MOST_DISTRICTS)
    table = [[[column.heading] for column in columns]]
    table += [[list(column.cell(row)) for column in columns] for row in rows]
    widths = np.array([_least_width(cells) for cells in zip(*table, strict=True)])
    edges = right - (widths + GUTTER)[::-1].cumsum()[::-1] + widths + GUTTER
    names_room = edges[0] - widths[0] - GUTTER - left
    page.write(left, y, "Consequences", 9, weight="bold")
    page.write(right, y, "in the whole map", 6.5, ha="right")
    y -= 4
    y = _write_cells(page, table[0], widths, edges, y)
    for row, cells in zip(rows, table[1:], strict=True):
        page.stroke([shapely.LineString([(left, y + 1.3), (right, y + 1.3)])], "#999999", 0.1)
        y -= 0.4
        weight = "bold" if row is rows[-1] else "normal"
        names = _wrapped(consequences_table.name_of(row), names_room, most=3)
        _write_lines(page, names, left, y, weight=weight)
        y = min(_write_cells(page, cells, widths, edges, y), y - LINE * len(names)) - 0.4
    notes = cut + " ".join(f"{one.topic}: {one.note}" for one in columns if one.note)
    return _write_lines(page, _wrapped(notes, right - left), left, y - 0.5)


def write_sources(page: Page, text: str, left: float, right: float, y: float) -> None:
    """Write the credits in small print, under the frame."""
    _write_lines(page, _wrapped(text, right - left, most=3), left, y)


def _least_width(cells: Sequence[list[str]]) -> float:
    """Return the width of a column's longest word."""
    words = [word for cell in cells for text in cell for word in text.split(" ")]
    return max(NARROWEST, *(width_of(word, TABLE_SIZE) for word in words if word))


def _write_cells(
    page: Page, cells: list[list[str]], widths: np.ndarray, edges: np.ndarray, y: float
) -> float:
    ends = []
    for cell, width, edge in zip(cells, widths, edges, strict=True):
        lines = [line for text in cell for line in _wrapped(text, width)]
        ends.append(_write_lines(page, lines, edge, y, ha="right"))
    return min(ends)


def _write_lines(page: Page, lines: list[str], x: float, y: float, **style: str) -> float:
    for index, line in enumerate(lines):
        page.write(x, y - index * LINE, line, TABLE_SIZE, **style)
    return y - len(lines) * LINE


def _wrapped(text: str, room: float, most: int | None = None) -> list[str]:
    """Break some text into lines that fit. Beyond the most lines, it is cut short."""
    lines: list[str] = []
    for word in filter(None, text.split(" ")):
        if lines and (len(lines) == most or width_of(f"{lines[-1]} {word}", TABLE_SIZE) <= room):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [fitted(line, TABLE_SIZE, max(room, NARROWEST)) for line in lines]
