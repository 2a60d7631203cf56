"""What lies in the wall map's frame: the image, the damage, the roads and the grid."""

import math
from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import from_bounds

from geodamage.classes import NOT_ASSESSED
from geodamage.imagery.pictures import Picture, picture_mosaic, taken
from geodamage.outputs import palette
from geodamage.outputs.wall_map import symbols
from geodamage.outputs.wall_map.page import Page
from geodamage.outputs.wall_map.sheets import Sheet
from geodamage.project.summary import Summary
from geodamage.vectors.crs import unbroken_degrees

# Of the image on paper: 150 dpi, in few greys for a small file.
PIXEL = 0.17
GREY_STEP = 17
# The image's black on paper, and its grey that prints white: over it, classes must differ in grey.
DARKEST = 145
BRIGHTEST = 190
FADING = 0.75
GRID_STEPS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2, 5)]  # in degrees
MOST_GRID_LINES = 10
GRID_COLOUR = "#1f3d7a"


def draw_ground(page: Page, sheet: Sheet, summary: Summary, pictures: Sequence[Picture]) -> None:
    """Draw all but the names."""
    blocks = sheet.showing(summary.blocks)
    _draw_image(page, sheet, pictures, blocks.geometry)
    for name, own in blocks.groupby("shade"):
        symbols.blocks(page, own.geometry, name)
    symbols.blocks(page, sheet.showing(summary.unseen).geometry, NOT_ASSESSED)
    for state, own in sheet.showing(summary.ruins).groupby("final"):
        symbols.buildings(page, own.geometry, state)
    symbols.borders(page, sheet.on_paper(summary.borders.boundary.to_numpy()))
    symbols.sector_borders(page, sheet.on_paper(summary.sectors.boundary.to_numpy()))
    if sheet.legible:
        page.stroke(sheet.showing(summary.sites).geometry, palette.COLLAPSE.colour, 0.12)
        for access, own in sheet.showing(summary.roads).groupby("final"):
            symbols.roads(page, own.geometry, access)
    _draw_grid(page, sheet, summary.blocks.crs)
    for detail in sheet.details:
        page.stroke([sheet.on_paper(shapely.box(*detail.bounds))], "black", 0.3)
    page.stroke([shapely.box(*sheet.frame)], "black", 0.3)


def _draw_image(
    page: Page, sheet: Sheet, pictures: Sequence[Picture], blocks: gpd.GeoSeries
) -> None:
    """Draw it in pale grey, so that all colour has a meaning.

    Off the blocks it is faded, lest ground that was not mapped pass for intact.
    """
    grey = picture_mosaic(taken("after", pictures), sheet.bounds, sheet.metres * PIXEL).convert("L")
    pale = np.interp(np.asarray(grey), (0, BRIGHTEST), (DARKEST, 255))
    unmapped = geometry_mask(blocks, pale.shape, from_bounds(*sheet.frame, *grey.size))
    pale[unmapped] += (255 - pale[unmapped]) * FADING
    pale = (pale / GREY_STEP).round() * GREY_STEP
    left, bottom, right, top = sheet.frame
    page.axes.imshow(
        np.dstack([pale.astype(np.uint8)] * 3),
        extent=(left, right, bottom, top),
        interpolation="none",
        aspect="auto",
    )


def _draw_grid(page: Page, sheet: Sheet, crs: object) -> None:
    """Draw meridians and parallels, since every list gives its places in degrees."""
    frame = gpd.GeoSeries([shapely.box(*sheet.bounds)], crs=crs)
    degrees = unbroken_degrees(frame)
    around = frame.buffer(10 * sheet.metres, join_style="mitre").to_crs(degrees)
    west, south, east, north = around.total_bounds
    meridians = {x: [(x, south), (x, north)] for x in _round_values(west, east)}
    parallels = {y: [(west, y), (east, y)] for y in _round_values(south, north)}
    for lines, sides in ((meridians, "EW"), (parallels, "NS")):
        straight = gpd.GeoSeries(shapely.linestrings(list(lines.values())), crs=degrees)
        drawn = sheet.on_paper(straight.segmentize((east - west) / 20).to_crs(crs).to_numpy())
        page.stroke(drawn, GRID_COLOUR, 0.12)
        for value, line in zip(lines, drawn, strict=True):
            _name_grid_line(
                page, sheet, shapely.get_coordinates(line), _in_words(value, sides), sides
            )


def _name_grid_line(page: Page, sheet: Sheet, points: np.ndarray, text: str, sides: str) -> None:
    """Write a line's value outside the frame, at each end that meets its own side."""
    axis = int(sides == "EW")
    for edge, outward in ((sheet.frame[axis], -2.5), (sheet.frame[axis + 2], 2.5)):
        for point in points[np.isclose(points[:, axis], edge)][:1]:
            x, y = point + np.eye(2)[axis] * outward
            page.write(x, y, text, 7, ha="center", color=GRID_COLOUR, rotation=90 * (1 - axis))


def _round_values(low: float, high: float) -> list[float]:
    step = next(step for step in GRID_STEPS if (high - low) / step <= MOST_GRID_LINES)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _in_words(degrees: float, sides: str) -> str:
    """Write a longitude or latitude.

    >>> _in_words(180.002, "EW"), _in_words(36.21, "NS")
    ('179.9980°W', '36.2100°N')
    """
    signed = (degrees + 180) % 360 - 180
    return f"{abs(signed):.4f}°{sides[signed < 0]}"
