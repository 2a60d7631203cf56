"""A pack's maps and the pictures of its sites, as JPEGs that its sheet and its page share."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from PIL import Image, ImageDraw

from geodamage.classes import COLLAPSED
from geodamage.geometry import Bounds, boundary_lines
from geodamage.imagery.pictures import Picture, picture_mosaic
from geodamage.outputs import palette
from geodamage.outputs.wall_map import symbols
from geodamage.outputs.wall_map.ground import draw_ground
from geodamage.outputs.wall_map.lettering import draw_names
from geodamage.outputs.wall_map.margins import (
    LegendRow,
    draw_legend_row,
    draw_north_arrow,
    draw_scale_bar,
    legend_rows,
)
from geodamage.outputs.wall_map.page import Page, drawing
from geodamage.outputs.wall_map.sheets import DETAIL, Sheet, sheet_around, with_details
from geodamage.project.close_ups import PACK_PIXELS, square_view
from geodamage.project.packs import Pack
from geodamage.project.summary import Summary, trimmed

# In millimetres on A4.
MAP_SIZE = (190, 222)
FRAME = (5, 41, 185, 217)  # of the ground. Below it are the scale and the legend
LEGEND_COLUMNS = 3
LEGEND_ROW = 4.2
MOST_DETAILS = 4
MOST_LEGIBLE_IDS = 80  # on one map
DETAIL_SHARE = 0.55  # of the whole map's width, so that four details can cover it
MARGIN_M = 15  # of ground around a sector
FARTHEST_REPORT_M = 1000  # from the blocks. One further off is listed, but shrinks no map
DOTS_AN_INCH = 200
MAP_QUALITY = 60
SITE_QUALITY = 55


class PackMap(NamedTuple):
    """A map with its legend."""

    jpeg: bytes
    spots: dict[str, list[float]]  # each site's millimetres from the left and the top, by its id
    unnamed: int  # sites whose ids found no room
    size: tuple[int, int] = MAP_SIZE


def pack_maps(pack: Pack, summary: Summary, pictures: Sequence[Picture]) -> list[PackMap]:
    """Return a map of the whole pack and, if that is too crowded to read, of its first sites."""
    whole = sheet_around(1, _bounds(pack, summary, pictures), FRAME)
    if not whole.legible or len(pack.sites) > MOST_LEGIBLE_IDS:
        scale = min(DETAIL, round(whole.scale * DETAIL_SHARE))
        whole = with_details(whole, pack.listed, scale, range(2, 2 + MOST_DETAILS))
    with drawing():
        return [_draw_map(sheet, pack, summary, pictures) for sheet in (whole, *whole.details)]


def _bounds(pack: Pack, summary: Summary, pictures: Sequence[Picture]) -> Bounds:
    """Take in all the work, but not the part of a sector that lies far off the image."""
    mapped = shapely.box(*summary.blocks.total_bounds)
    near = pack.reports[pack.reports.dwithin(mapped, FARTHEST_REPORT_M)]
    work = pd.concat([layer[["geometry"]] for layer in (pack.sites, near, pack.gone)])
    bounds = shapely.total_bounds([pack.outline, *work.geometry])
    if np.isnan(bounds).any():  # it holds only reports from far away
        bounds = np.array(mapped.bounds)
    margins = np.array([-1, -1, 1, 1]) * MARGIN_M
    return tuple(trimmed(tuple(bounds + margins), pictures, work) + margins)


def _draw_map(sheet: Sheet, pack: Pack, summary: Summary, pictures: Sequence[Picture]) -> PackMap:
    page = Page(MAP_SIZE)
    draw_ground(page, sheet, summary, pictures)
    symbols.routes(page, sheet.showing(pack.routes).geometry)
    reports = pack.reports.reset_index(drop=True)
    apart = sheet.showing(reports[~reports.now_site_id.isin(pack.listed.site_id)])
    apart = apart.geometry[-MOST_LEGIBLE_IDS:]
    marks = shapely.buffer(apart.to_numpy(), symbols.REPORT_RADIUS, quad_segs=1)
    sites = draw_names(page, sheet, replace(summary, sites=pack.listed), taken=marks)
    for row, spot in apart.items():
        symbols.report(page, spot, str(row + 1))
    draw_scale_bar(page, sheet, FRAME[0], FRAME[1] - 5.5)
    draw_north_arrow(page, sheet, summary.blocks.crs, FRAME[2] - 5, FRAME[1] - 6.5)
    _draw_legend(page, sheet, pack, summary)

    jpeg = io.BytesIO()
    quality = {"quality": MAP_QUALITY, "optimize": True}
    page.figure.savefig(jpeg, format="jpeg", dpi=DOTS_AN_INCH, pil_kwargs=quality)
    points = shapely.get_coordinates(sites.geometry.to_numpy()) * (1, -1) + (0, MAP_SIZE[1])
    spots = dict(zip(sites.site_id, points.round(1).tolist(), strict=True))
    return PackMap(jpeg.getvalue(), spots, int((~sites.named).sum()))


def _draw_legend(page: Page, sheet: Sheet, pack: Pack, summary: Summary) -> None:
    rows = legend_rows(page, sheet, summary)
    if len(pack.routes):
        rows.append(LegendRow(lambda lines: symbols.routes(page, lines), "line", "Route"))
    if len(pack.reports):
        rows.append(
            LegendRow(
                lambda at: symbols.report(page, at[0], "1"), "dot", "Field report at no open site"
            )
        )
    a_column = -(-len(rows) // LEGEND_COLUMNS)
    for index, row in enumerate(rows):
        column, line = divmod(index, a_column)
        x = FRAME[0] + column * (FRAME[2] - FRAME[0]) / LEGEND_COLUMNS
        draw_legend_row(page, x, FRAME[1] - 13.5 - line * LEGEND_ROW, row, size=6.5)


def site_picture(
    close_up: Picture,
    outline: shapely.Geometry,
    route: shapely.Geometry | None,
    ruins: gpd.GeoDataFrame,
) -> bytes:
    """Return a site's picture with its outline, its collapsed footprints and its route's end."""
    view = square_view(outline.bounds)
    west, _, east, north = view
    pixel_m = (east - west) / PACK_PIXELS
    ground = picture_mosaic([close_up], view, pixel_m)
    image = Image.alpha_composite(Image.new("RGBA", ground.size, "white"), ground).convert("RGB")
    pen = ImageDraw.Draw(image)

    def stroke(shapes: Iterable[shapely.Geometry | None], colour: str, width: int) -> None:
        lines, _ = boundary_lines(np.array(list(shapes), object))
        for line in lines:
            pixels = (shapely.get_coordinates(line) - (west, north)) * (1, -1) / pixel_m
            pen.line(pixels.ravel().tolist(), colour, width, joint="curve")

    near = ruins.iloc[ruins.sindex.query(outline, "intersects")]
    stroke(near.geometry[near.final == COLLAPSED], palette.BUILDINGS[COLLAPSED].colour, 1)
    stroke([route], palette.ROUTE.colour, 4)
    stroke([outline], "white", 3)  # which shows in grey too
    stroke([outline], palette.COLLAPSE.colour, 1)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=SITE_QUALITY, optimize=True)
    return jpeg.getvalue()
