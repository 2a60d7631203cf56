"""The web map: one page for a town, or an overview that leads to a page for each district."""

from collections.abc import Iterator
from urllib.parse import quote

import geopandas as gpd

from geodamage.notes import note
from geodamage.options import DISTRICTS_FOLDER
from geodamage.outputs.web_map.overview import Listed, overview_page
from geodamage.outputs.web_map.town import WebMap, town_page
from geodamage.project.map_pages import Homes, blocks_by_district, halves
from geodamage.project.packs import folder_names
from geodamage.project.summary import Summary

__all__ = ["WebMap", "web_map_files"]

FIRST_PAGE = "map.html"
LARGEST_PAGE = 25_000_000  # bytes
MOST_BLOCKS = 20_000  # on a page. More would not fit, which is slow to find out by drawing them
LARGEST_TOWN_KM2 = 200  # beyond which a map of several districts is read a district at a time


def web_map_files(web_map: WebMap) -> dict[str, bytes]:
    """Return the pages by their paths."""
    summary = web_map.summary
    districts = blocks_by_district(summary)
    is_town = len(districts) == 1 or summary.totals["mapped_km2"] <= LARGEST_TOWN_KM2
    if is_town and len(summary.blocks) <= MOST_BLOCKS:
        page = town_page(web_map, summary)
        if _is_final(page, summary):
            return {FIRST_PAGE: page}

    homes = Homes.of(summary)
    parts = [
        part for name, own in districts.items() for part in _fitting(web_map, homes, name, own)
    ]
    paths = [f"{DISTRICTS_FOLDER}/{stem}.html" for stem in folder_names(n for n, _, _ in parts)]
    listed = [
        Listed(name, quote(path), part) for path, (name, part, _) in zip(paths, parts, strict=True)
    ]
    pages = {path: page for path, (_, _, page) in zip(paths, parts, strict=True)}
    return {FIRST_PAGE: overview_page(web_map, listed), **pages}


def _fitting(
    web_map: WebMap, homes: Homes, district: str, blocks: gpd.GeoDataFrame, number: str = ""
) -> Iterator[tuple[str, Summary, bytes]]:
    """Yield the name, map and page of some blocks, or else of their halves, as parts 1 and 2."""
    if len(blocks) <= MOST_BLOCKS:
        name = f"{district} part {number}" if number else district
        part = homes.part(blocks)
        page = town_page(web_map, part, name)
        if _is_final(page, part):
            yield name, part, page
            return
        del page
    for count, half in enumerate(halves(blocks), 1):
        yield from _fitting(web_map, homes, district, half, f"{number}-{count}".lstrip("-"))


def _is_final(page: bytes, summary: Summary) -> bool:
    """Say whether a page is small enough, or cannot be cut any further."""
    if len(page) > LARGEST_PAGE and len(summary.blocks) == 1:
        note(FIRST_PAGE, f"one block takes {len(page) / 1e6:.0f} MB. Give smaller blocks.")
    return len(page) <= LARGEST_PAGE or len(summary.blocks) == 1
