"""The page of a town, or of one district of a larger map."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import NO_DATA, OUTSIDE
from geodamage.damage.damage_map import PRIVATE
from geodamage.damage.routes import CLEARING_RULE, REACH_RULE
from geodamage.damage.site_list import RANK_RULE
from geodamage.geometry import boundary_lines
from geodamage.imagery.pictures import Picture
from geodamage.labels.report_layer import REPORT_COLUMNS
from geodamage.outputs import sentences
from geodamage.outputs.web_map.page import Degrees, html_page
from geodamage.project.summary import Summary, records, trimmed

SCRIPTS = (
    *("words", "shapes", "names", "coordinates", "places", "frame", "pictures", "layers", "labels"),
    *("swipe", "reports", "facts", "selection", "routes", "lists", "search", "address"),
)
MOST_BUILDINGS = 30_000  # beyond which only the ruins are drawn, to keep the page small
BEND_M = 5  # by which a street may stray from the straight line that bears its name
NOTES = "own_cells"
BLOCK_FACTS = [
    *("block_id", "shade", "final", "damage", "verified", "damage_rate", "building_m2"),
    *("damaged_m2", "lost_m2", "seen_share", "confidence", "collapses", "buildings"),
    *("collapsed_buildings", "reported_damaged_buildings", "possibly_collapsed_buildings"),
    *("streets", "district", "latitude", "longitude", "image", "acquired", "change"),
    *("damage_before", "unseen_buildings", "review_reason", "site_ids"),
]
SITE_FACTS = [
    *("site_id", "final", "rank", "area_m2", "street", "district", "reached", "clear_road_m"),
    *("block_id", "p_collapsed", "before", "change", "latitude", "longitude"),
    *("street_m", "street_access", "last_street", "route_m", "route_from"),
    *("worksite_id", "town_ids", "sector", "buildings", "status", "review_reason"),
]
REPORT_FACTS = [
    *("report_id", "source", "source_row", "outcome", "now_site_id", "latitude", "longitude"),
]
SECTION_FACTS = ["clear_order", "opens_sites", "street", "rubble_m", "latitude", "longitude"]


@dataclass(frozen=True)
class WebMap:
    """A whole map, and what its pages show beside its layers."""

    summary: Summary
    reference: gpd.GeoDataFrame | None
    pictures: Sequence[Picture]
    close_ups: Sequence[Picture]
    basemap: str | None

    @cached_property
    def degrees(self) -> Degrees:
        return Degrees.of(self.summary.blocks)

    @cached_property
    def says(self) -> dict[str, str]:
        return sentences.of_map(self.summary) | {"sources": sentences.sources(self.summary.about)}


def town_page(web_map: WebMap, summary: Summary, part: str | None = None) -> bytes:
    """Return the page of the whole map, or of the part of it that has this summary and name."""
    degrees = web_map.degrees
    blocks = summary.blocks
    pictures = _showing(web_map.pictures, blocks) if part else web_map.pictures
    wrong = _disagreeing(web_map.reference, blocks)
    views = [trimmed(area.bounds, pictures, summary.sites) for area in summary.areas]
    others = {
        "worst": summary.worst.block_id.tolist(),
        "toReview": summary.to_review.block_id.tolist(),
        "siteCount": len(web_map.summary.sites),
        "areas": list(map(degrees.corners, views)),
        "extent": [degrees.corners(area.bounds) for area in summary.areas],
        "wrong": degrees.outlines(wrong.geometry),
        "pictures": list(map(degrees.placed, pictures)),
        "closeUps": list(map(degrees.placed, _showing(web_map.close_ups, blocks))),
        "base": summary.about.base,
        "basemap": web_map.basemap,
        "overview": part and "../map.html",
    }
    values = {
        "summary": summary,
        "part": part,
        "says": web_map.says | {"sites": sentences.sites(summary)},
        "rank_rule": RANK_RULE,
        "private": PRIVATE,
        "reach_rule": REACH_RULE,
        "clearing_rule": CLEARING_RULE,
        "areas": summary.areas,
        "basemap": web_map.basemap,
        "disagreeing": len(wrong),
        "has_before": any(item.when == "before" for item in pictures),
    }
    data = chain(_layers(summary, web_map.summary, degrees), others.items())
    return html_page("map/panel.html", values, SCRIPTS, data)


def _showing(pictures: Sequence[Picture], blocks: gpd.GeoDataFrame) -> list[Picture]:
    boxes = shapely.box(*np.reshape([item.bounds for item in pictures], (-1, 4)).T)
    rows, _ = blocks.sindex.query(boxes)
    return [pictures[row] for row in np.unique(rows)]


def _disagreeing(reference: gpd.GeoDataFrame | None, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    if reference is None:
        return blocks[:0]
    west, south, east, north = blocks.total_bounds
    return reference[~reference.agrees & ~reference.learned].cx[west:east, south:north]


def _layers(summary: Summary, whole: Summary, degrees: Degrees) -> Iterator[tuple[str, Any]]:
    """Yield what the page draws, one layer at a time, as lists take far more memory than JSON."""
    notes = summary.notes
    blocks = _with_notes(summary.blocks, notes.get("blocks"))
    blocks = blocks.assign(site_ids=_touching_sites(blocks, whole))
    buildings = summary.ruins if len(summary.buildings) > MOST_BUILDINGS else summary.buildings
    facts = {
        "blocks": (blocks.round({"building_m2": 0, "damaged_m2": 0}), BLOCK_FACTS),
        "sites": (_with_notes(summary.sites, notes.get("collapses")), SITE_FACTS),
        "clearedSites": (_with_notes(summary.cleared_sites, notes.get("collapses")), SITE_FACTS),
        "changedSites": (summary.changed_sites, ["change", "latitude", "longitude"]),
        "buildings": (
            _with_notes(buildings, notes.get("buildings")),
            ["final", "verified", "p_collapsed"],
        ),
        "roads": (_by_street(_with_notes(summary.roads, notes.get("roads"))), ["final", "street"]),
        "toClear": (summary.to_clear, SECTION_FACTS),
    }
    off_image = summary.unseen.cause.isin([OUTSIDE, NO_DATA])
    shapes = {
        "unseen": summary.unseen[~off_image],
        "offImage": summary.unseen[off_image],
        "borders": summary.borders,
        "sectors": summary.sectors,
    }
    for name, (layer, columns) in facts.items():
        filled = layer.filter([NOTES]).dropna(axis=1, how="all").columns
        yield name, degrees.features(layer, [*columns, *filled])
    for name, layer in shapes.items():
        yield name, degrees.outlines(layer.geometry)
    yield "streetRuns", degrees.features(_street_runs(summary.roads), ["street"], BEND_M)
    yield "reports", _reports(summary.reports)
    yield "routes", _route_tree(summary, degrees)


def _touching_sites(blocks: gpd.GeoDataFrame, whole: Summary) -> list[list[str]]:
    """List the ids of the sites that touch each block: the open ones by rank, then the cleared."""
    found: list[list[str]] = [[] for _ in range(len(blocks))]
    for sites in (whole.sites, whole.cleared_sites):
        block_rows, site_rows = sites.sindex.query(blocks.geometry, "intersects", sort=True)
        for row, site_id in zip(block_rows, sites.site_id.array[site_rows], strict=True):
            found[row].append(site_id)
    return found


def _with_notes(layer: gpd.GeoDataFrame, notes: pd.DataFrame | None) -> gpd.GeoDataFrame:
    """Add each feature's filled cells of some columns as one JSON object, if it has any."""
    if notes is None:
        return layer.assign(**{NOTES: None})
    filled = notes.reindex(layer.index).dropna(how="all").astype("str")
    cells = [{name: text for name, text in row.items() if text} for row in records(filled)]
    return layer.assign(**{NOTES: pd.Series(map(json.dumps, cells), filled.index, "str")})


def _reports(reports: gpd.GeoDataFrame | None) -> list[dict[str, Any]]:
    """Return the field reports, the newest first. Those with no position are only listed."""
    if reports is None:
        return []
    noted = _with_notes(reports, pd.DataFrame(reports.drop(columns=[*REPORT_COLUMNS, "geometry"])))
    return records(noted[[*REPORT_FACTS, NOTES]][::-1])


def _route_tree(summary: Summary, degrees: Degrees) -> dict[str, list[int]]:
    """Return the routes as a tree, which holds only once the long beginnings that they share.

    A point is three `steps`: how far back in the list the point before it is, or 0 at a start, and
    the millionths of a degree north and east of that one. Sites with a route have their `ends`.
    """
    metres, route = shapely.get_coordinates(summary.routes.geometry.to_numpy(), return_index=True)
    starts = np.diff(route, prepend=-1) != 0
    hashes = pd.Series(pd.util.hash_array(metres.view(complex).ravel()))
    node, _ = pd.factorize(hashes.groupby(route).cumsum())  # the same way so far gives the same sum
    _, first = np.unique(node, return_index=True)
    points = degrees.millionths(metres[first])
    before = node[first - 1]
    steps = np.c_[np.arange(len(first)) - before, points - points[before]]
    steps[starts[first]] = np.insert(points[starts[first]], 0, 0, axis=1)
    return {"steps": steps.ravel().tolist(), "ends": node[np.roll(starts, -1)].tolist()}


def _by_street(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Gather the segments of one name and access, which a browser draws far faster as one."""
    return _gathered(roads, ["final", "street", NOTES])


def _street_runs(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Join each street's segments end to end, to give its name room."""
    streets = _gathered(roads.dropna(subset="street"), ["street"])
    return streets.set_geometry(streets.line_merge())


def _gathered(roads: gpd.GeoDataFrame, alike: list[str]) -> gpd.GeoDataFrame:
    kinds = roads.groupby(alike, dropna=False, sort=False).ngroup().to_numpy()
    order = kinds.argsort(kind="stable")
    lines, road = boundary_lines(roads.geometry.to_numpy()[order])
    firsts = roads.drop_duplicates(alike)
    gathered = np.full(len(firsts), shapely.MultiLineString())
    shapely.multilinestrings(lines, indices=kinds[order][road], out=gathered)
    return firsts.set_geometry(gpd.GeoSeries(gathered, firsts.index, roads.crs))
