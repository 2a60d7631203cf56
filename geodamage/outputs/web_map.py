"""`map.html`: one Folium page that holds its scripts and pictures, and so needs no network."""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import chain, starmap
from typing import Any
from uuid import uuid4

import folium
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import Transformer

from geodamage.damage.damage_map import PRIVATE, About, DamageMap
from geodamage.damage.routes import CLEARING_RULE, REACH_RULE
from geodamage.damage.site_list import RANK_RULE
from geodamage.geometry import boundary_lines
from geodamage.imagery.pictures import Picture
from geodamage.labels.report_layer import REPORT_COLUMNS
from geodamage.outputs import accuracy_words, sentences
from geodamage.outputs.rendering import data_url, render
from geodamage.project.summary import Area, Summary, plain_rows, records
from geodamage.vectors.crs import unbroken_degrees

MOST_BUILDINGS = 30_000  # beyond which only the ruins are drawn, to keep the page small
DETAIL_M = 0.4  # by which a drawn outline may stray
NOTES = "own_cells"
BLOCK_FACTS = [
    *("block_id", "shade", "final", "damage", "verified", "damage_rate", "building_m2"),
    *("damaged_m2", "lost_m2", "seen_share", "confidence", "collapses", "buildings"),
    *(
        "collapsed_buildings",
        "reported_damaged_buildings",
        "possibly_collapsed_buildings",
        "unseen_buildings",
        "review_reason",
    ),
    *("streets", "district", "latitude", "longitude", "image", "acquired", "change"),
    *("damage_before", "reported_damaged_buildings"),
]
SITE_FACTS = [
    *("site_id", "final", "rank", "area_m2", "street", "district", "reached", "clear_road_m"),
    *("block_id", "p_collapsed", "before", "change", "latitude", "longitude"),
    *("street_access", "last_street", "route_m", "route_from"),
    *("worksite_id", "town_ids", "sector", "buildings", "status", "review_reason"),
]
REPORT_FACTS = [
    *("report_id", "source", "source_row", "outcome", "now_site_id", "latitude", "longitude"),
]
SECTION_FACTS = ["clear_order", "opens_sites", "street", "rubble_m", "latitude", "longitude"]


class _Verbatim(folium.Element):
    """Folium would run a plain Element through Jinja again, users' names included."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def render(self, **kwargs: Any) -> str:
        return self.text


def web_map(
    damage_map: DamageMap,
    summary: Summary,
    pictures: Sequence[Picture],
    close_ups: Sequence[Picture],
    basemap: str | None,
) -> bytes:
    """Return the page."""
    areas = summary.areas
    degrees = unbroken_degrees(summary.blocks)
    to_degrees = Transformer.from_crs(summary.blocks.crs, degrees, always_xy=True)
    wrong = _disagreeing(summary, damage_map.reference)
    others = {
        "worst": summary.worst.block_id.tolist(),
        "toReview": summary.to_review.block_id.tolist(),
        "areas": [_corners(area, to_degrees) for area in areas],
        "pictures": [_placed(item, to_degrees) for item in pictures],
        "base": summary.about.base,
        "closeUps": [_placed(item, to_degrees) for item in close_ups],
    }
    panel = render(
        "map/panel.html",
        about=summary.about,
        summary=summary,
        says=sentences.of_map(summary),
        sources=sentences.sources(summary.about),
        accuracy_words=accuracy_words,
        rank_rule=RANK_RULE,
        private=PRIVATE,
        reach_rule=REACH_RULE,
        clearing_rule=CLEARING_RULE,
        areas=areas,
        basemap=basemap,
        disagreeing=len(wrong),
        has_before=any(item.when == "before" for item in pictures),
    )
    # The data goes in last, as each template would make another copy of its many megabytes.
    mark = uuid4().hex
    before, after = _page(summary.about, panel, mark, basemap).encode().split(mark.encode())
    members = starmap(_json_member, chain(_layers(summary, wrong, to_degrees), others.items()))
    return b"".join([before, b"{", b",".join(members), b"}", after])


def _json_member(name: str, value: Any) -> bytes:
    compact = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    return f'"{name}":'.encode() + compact.replace(b"<", rb"\u003c")  # no text ends the script


def _disagreeing(summary: Summary, reference: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
    if reference is None:
        return summary.blocks[:0]
    return reference[~reference.agrees & ~reference.learned]


def _page(about: About, panel: str, data_mark: str, basemap: str | None) -> str:
    """Return the page around its panel, with a mark where its data is to go."""
    page = folium.Map(
        tiles=None,
        prefer_canvas=True,
        control_scale=True,
        close_popup_on_click=False,
        zoom_snap=0.25,
        zoom_animation=False,
        fade_animation=False,
        max_zoom=21,
    )
    page.default_js = []
    page.default_css = []
    leaflet = files("xstatic.pkg.leaflet") / "data"
    head = render(
        "map/head.html",
        about=about,
        leaflet_js=(leaflet / "leaflet.js").read_text("utf-8").split("//# sourceMappingURL")[0],
        leaflet_css=(leaflet / "leaflet.css").read_text("utf-8"),
    )
    script = render("map/page.js", data_mark=data_mark, basemap=basemap, map_name=page.get_name())
    root = page.get_root()
    assert isinstance(root, folium.Figure)
    root.header.add_child(_Verbatim(head))
    root.html.add_child(_Verbatim(panel))
    root.script.add_child(_Verbatim(script))
    return str(root.render())


def _layers(
    summary: Summary, wrong: gpd.GeoDataFrame, to_degrees: Transformer
) -> Iterator[tuple[str, Any]]:
    """Yield what the page draws, one layer at a time, as lists take far more memory than JSON."""
    notes = summary.notes
    blocks = _with_notes(summary.blocks, notes.get("blocks"))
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
    shapes = {
        "unseen": summary.unseen,
        "borders": summary.borders,
        "sectors": summary.sectors,
        "wrong": wrong,
    }
    for name, (layer, columns) in facts.items():
        yield name, _features(layer, columns, to_degrees)
    for name, layer in shapes.items():
        yield name, _outlines(layer.geometry, to_degrees)
    yield "reports", _reports(summary.reports)
    yield "routes", _route_tree(summary, to_degrees)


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


def _route_tree(summary: Summary, to_degrees: Transformer) -> dict[str, list[int]]:
    """Return the routes as a tree, which holds only once the long beginnings that they share.

    A point is three `steps`: how far back in the list the point before it is, or 0 at a start, and
    the millionths of a degree north and east of that one. Sites with a route have their `ends`.
    """
    metres, route = shapely.get_coordinates(summary.routes.geometry.to_numpy(), return_index=True)
    starts = np.diff(route, prepend=-1) != 0
    hashes = pd.Series(pd.util.hash_array(metres.view(complex).ravel()))
    node, _ = pd.factorize(hashes.groupby(route).cumsum())  # the same way so far gives the same sum
    _, first = np.unique(node, return_index=True)
    longitudes, latitudes = to_degrees.transform(*metres[first].T)
    points = (np.c_[latitudes, longitudes] * 1e6).round().astype(int)
    before = node[first - 1]
    steps = np.c_[np.arange(len(first)) - before, points - points[before]]
    steps[starts[first]] = np.insert(points[starts[first]], 0, 0, axis=1)
    return {"steps": steps.ravel().tolist(), "ends": node[np.roll(starts, -1)].tolist()}


def _by_street(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Gather the segments of one name and access, which a browser draws far faster as one."""
    kinds = roads.groupby(["final", "street", NOTES], dropna=False, sort=False).ngroup().to_numpy()
    order = kinds.argsort(kind="stable")
    lines, road = boundary_lines(roads.geometry.to_numpy()[order])
    firsts = roads.drop_duplicates(["final", "street", NOTES])
    gathered = np.full(len(firsts), shapely.MultiLineString())
    shapely.multilinestrings(lines, indices=kinds[order][road], out=gathered)
    return firsts.set_geometry(gpd.GeoSeries(gathered, firsts.index, roads.crs))


def _features(
    layer: gpd.GeoDataFrame, columns: Sequence[str], to_degrees: Transformer
) -> dict[str, Any]:
    table = layer.filter(columns).join(layer.filter([NOTES]).dropna(axis=1, how="all"))
    outlines = _outlines(layer.geometry, to_degrees)
    return {"columns": list(table.columns), "rows": plain_rows(table), "outlines": outlines}


def _outlines(shapes: gpd.GeoSeries, to_degrees: Transformer) -> list[list[list[int]]]:
    """Return each shape's lines as steps in millionths of a degree: a third the size of GeoJSON."""
    lines, owners = boundary_lines(shapes.to_numpy())
    lines = shapely.simplify(lines, DETAIL_M, preserve_topology=False)
    metres, ring = shapely.get_coordinates(lines, return_index=True)
    longitudes, latitudes = to_degrees.transform(*metres.T)
    points = (np.c_[latitudes, longitudes] * 1e6).round().astype(int)
    steps = np.diff(points, axis=0, prepend=points[:1])
    starts = np.flatnonzero(np.diff(ring, prepend=-1))
    steps[starts] = points[starts]
    flat = steps.ravel().tolist()
    outlines: list[list[list[int]]] = [[] for _ in range(len(shapes))]
    for owner, start, stop in zip(owners, starts, [*starts[1:], len(points)], strict=False):
        outlines[owner].append(flat[2 * start : 2 * stop])
    return outlines


def _corners(area: Area, to_degrees: Transformer) -> list[list[float]]:
    west, south, east, north = to_degrees.transform_bounds(*area.bounds)
    return [[south, west], [north, east]]


def _placed(item: Picture, to_degrees: Transformer) -> dict[str, Any]:
    """Three corners place a picture whose north is not the web map's, without resampling it."""
    west, south, east, north = item.bounds
    longitudes, latitudes = to_degrees.transform([west, east, west], [north, north, south])
    return {
        "when": item.when,
        "corners": list(zip(latitudes, longitudes, strict=True)),
        "url": data_url(item.content),
    }
