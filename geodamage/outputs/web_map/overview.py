"""The first page of a map that has several: its districts by damage, and an index of places."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import HOLDS_COLLAPSE, MODERATE, NOT_ASSESSED, SEVERE
from geodamage.geometry import THREADS, Bounds
from geodamage.imagery.pictures import Picture, picture, read_close_ups, taken
from geodamage.options import DISTRICTS_FOLDER
from geodamage.outputs import palette
from geodamage.outputs.rendering import area, counted, percent
from geodamage.outputs.web_map.page import html_page
from geodamage.outputs.web_map.town import WebMap
from geodamage.project.summary import Summary, records
from geodamage.vectors.blocks import positions
from geodamage.vectors.tags import JOINER

SCRIPTS = ("words", "shapes", "names", "coordinates", "frame", "pictures", "overview")
PIXELS = 1600  # along the longer side
MOST_LISTED = 100  # sites
MOST_DOTS = 2000
MOST_UNSEEN = 5000  # patches, the largest
INDEX_BYTES = 15_000_000


class Listed(NamedTuple):
    """A page that the overview leads to."""

    name: str
    url: str
    summary: Summary


def overview_page(web_map: WebMap, pages: Sequence[Listed]) -> bytes:
    """Return the page. It holds no field reports."""
    summary = web_map.summary
    degrees = web_map.degrees
    bounds = tuple(summary.blocks.total_bounds)
    pixel_m = max(bounds[2] - bounds[0], bounds[3] - bounds[1]) / PIXELS
    with ThreadPoolExecutor(THREADS) as threads:
        ground = list(threads.map(lambda page: page.summary.blocks.union_all(), pages))
    table = gpd.GeoDataFrame(list(map(_row, pages)), geometry=ground, crs=summary.blocks.crs)
    table = table.assign(**positions(table.geometry))
    table = table.sort_values(["sure", "damaged_m2", "collapses"], ascending=False, kind="stable")
    blind = summary.blocks.geometry[summary.blocks.final == NOT_ASSESSED]
    unseen = pd.concat([summary.unseen.geometry, blind], ignore_index=True)
    drawn = ["name", "url", "colour", "opacity", "latitude", "longitude"]
    data = {
        "areas": [degrees.corners(bounds)],
        "extent": [degrees.corners(bounds)],
        "pages": degrees.features(table, drawn, pixel_m / 4),
        "unseen": degrees.outlines(unseen[unseen.area.nlargest(MOST_UNSEEN).index], pixel_m / 4),
        "borders": degrees.outlines(summary.borders, pixel_m / 4),
        "sites": records(summary.sites[["final", "latitude", "longitude"]][:MOST_DOTS][::-1]),
        "pictures": list(map(degrees.placed, _backdrop(web_map.pictures, bounds, pixel_m))),
        "closeUps": [],
        "index": _index(pages),
    }
    mapped = set(summary.blocks.district)
    values = {
        "summary": summary,
        "says": web_map.says,
        "part": None,
        "pages": records(table),
        "unmapped": [name for name in summary.admin.unit if name not in mapped],
        "first_sites": _first_sites(pages),
        "most_dots": MOST_DOTS,
        "folder": DISTRICTS_FOLDER,
    }
    return html_page("map/overview.html", values, SCRIPTS, data.items())


def _row(page: Listed) -> dict[str, Any]:
    """Return how a page is listed and coloured. Any sign of damage gives it a colour."""
    totals = page.summary.totals
    sure = totals["likely_sites"] + totals["confirmed_sites"]
    damaged_blocks = totals[SEVERE] + totals[MODERATE]
    swatch = palette.QUIET_DISTRICT
    if totals["collapses"] or damaged_blocks or totals[HOLDS_COLLAPSE]:
        swatch = next(swatch for least, swatch in palette.DISTRICTS if sure >= least)
    unseen_share = round(1 - totals["assessed_km2"] / totals["mapped_km2"], 6)
    reports = page.summary.reports
    facts = [
        f"{counted(totals['collapses'], 'site')}, {sure:,.0f} likely or confirmed",
        counted(damaged_blocks, "severe or moderate block") if damaged_blocks else "",
        "" if reports is None else counted(len(reports), "field report"),
        f"{percent(max(0, unseen_share))} of {area(totals['mapped_km2'] * 1e6)} not seen",
    ]
    is_known = totals["assessed_km2"] or totals["collapses"]
    return {
        "name": page.name,
        "url": page.url,
        "colour": swatch.colour,
        "opacity": swatch.opacity,
        "mostly_unseen": swatch is palette.QUIET_DISTRICT and unseen_share > 0.5,
        "note": "; ".join(filter(None, facts)) if is_known else "Not seen: its damage is unknown",
        "sure": sure,
        "damaged_m2": totals.get("damaged_m2", 0),
        "collapses": totals["collapses"],
    }


def _first_sites(pages: Sequence[Listed]) -> list[dict[str, Any]]:
    sites = pd.concat(
        page.summary.sites[:MOST_LISTED].assign(url=page.url, page=page.name) for page in pages
    )
    return records(sites.sort_values("rank")[:MOST_LISTED])


def _index(pages: Sequence[Listed]) -> dict[str, dict[str, list[str]]]:
    """List what each page holds. Where room is short, blocks are left out, and then streets."""
    index = {page.url: _places(page.summary) for page in pages}
    for kind in ("block", "street"):
        if len(repr(index).encode("unicode_escape")) > INDEX_BYTES:
            index = {url: places | {kind: []} for url, places in index.items()}
    return index


def _places(summary: Summary) -> dict[str, list[str]]:
    sites = pd.concat([summary.sites, summary.cleared_sites])
    streets = summary.roads.street.dropna().unique()
    ids = sites.filter(["site_id", "worksite_id", "town_ids"]).stack().dropna()
    return {
        "site": sorted({one for several in ids for one in several.split(", ")}),
        "street": sorted({name for names in streets for name in names.split(JOINER)}),
        "block": summary.blocks.block_id.tolist(),
    }


def _backdrop(pictures: Sequence[Picture], bounds: Bounds, pixel_m: float) -> list[Picture]:
    """Join the pictures into one, as a province has thousands."""
    west, south, east, north = shapely.box(*bounds).buffer(pixel_m).bounds
    rows = round((north - south) / pixel_m)
    columns = round((east - west) / pixel_m)
    view = (west, south, west + columns * pixel_m, south + rows * pixel_m)
    (pixels,) = read_close_ups(taken("after", pictures), [(view, pixel_m)])
    return list(filter(None, [picture("after", pixels, view, pixel_m)]))
