"""`map.html`: one Folium page that holds its scripts and pictures, and so needs no network."""

import base64
import io
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import folium
import geopandas as gpd
import numpy as np
import shapely
from PIL import Image
from pyproj import Transformer

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import COLLAPSED, POSSIBLY_COLLAPSED
from geodamage.geometry import strokes
from geodamage.imagery.pictures import Picture
from geodamage.outputs import sentences
from geodamage.outputs.areas import Area, separate_areas
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import data_url, render

LISTED = 100
MOST_BUILDINGS = 30_000  # beyond which only the ruins are drawn, to keep the page small
POPUP = [
    *("block_id", "final", "damage", "damage_rate", "building_m2", "damaged_m2", "seen_share"),
    *("confidence", "collapses", "buildings", "damaged_buildings", "possibly_collapsed_buildings"),
    *("unseen_buildings", "review_reason", "verified"),
    *(
        "streets",
        "unit",
        "latitude",
        "longitude",
        "image",
        "acquired",
        "lost_m2",
        "change",
        "damage_before",
    ),
]
SITE_POPUP = ["site_id", "final", "area_m2", "before", "change", "latitude", "longitude"]


class _Verbatim(folium.Element):
    """Folium would run a plain Element through Jinja again, users' names included."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def render(self, **kwargs: Any) -> str:
        return self.text


def web_map(
    damage_map: DamageMap,
    summary: Overview,
    pictures: Sequence[Picture],
    close_ups: Sequence[Picture],
) -> str:
    """Return the page."""
    blocks, reference, buildings = summary.blocks, damage_map.reference, summary.buildings
    if len(buildings) > MOST_BUILDINGS:
        buildings = buildings[buildings.final.isin([COLLAPSED, POSSIBLY_COLLAPSED])]
    wrong = (
        reference[~reference.agrees & ~reference.learned] if reference is not None else blocks[:0]
    )
    to_degrees = Transformer.from_crs(blocks.crs, 4326, always_xy=True)
    areas = separate_areas(summary)
    data = {
        "image": damage_map.about.image_id,
        "blocks": _features(blocks.round({"building_m2": 0, "damaged_m2": 0}), POPUP),
        "sites": _features(summary.sites, SITE_POPUP),
        "changedSites": _features(summary.changed_sites, ["change", "latitude", "longitude"]),
        "areas": [_corners(area, to_degrees) for area in areas],
        "buildings": _features(buildings, ["final", "p_collapsed"]),
        "roads": _features(summary.roads, ["final"]),
        "unseen": _outlines(summary.unseen.geometry),
        "units": _outlines(
            damage_map.admin.geometry if "admin" in damage_map.about.inputs else blocks.geometry[:0]
        ),
        "wrong": _outlines(wrong.geometry),
        "pictures": [_placed(item, to_degrees) for item in pictures],
        "closeUps": [_placed(item, to_degrees) for item in close_ups],
    }
    page = folium.Map(
        tiles=None,
        prefer_canvas=True,
        control_scale=True,
        zoom_snap=0.25,
        zoom_animation=False,
        fade_animation=False,
        max_zoom=21,
    )
    page.default_js, page.default_css = [], []
    leaflet = files("xstatic.pkg.leaflet") / "data"
    values = {
        "about": damage_map.about,
        "summary": summary,
        "says": sentences.of_map(summary),
        "units": records(damage_map.admin),
        "worst": records(summary.worst[:LISTED]),
        "to_review": records(summary.to_review[:LISTED]),
        "areas": areas,
        "has_before": any(item.when == "before" for item in pictures),
    }
    root = page.get_root()
    assert isinstance(root, folium.Figure)
    head = render(
        "map_head.html",
        about=damage_map.about,
        leaflet_js=(leaflet / "leaflet.js").read_text("utf-8").split("//# sourceMappingURL")[0],
        leaflet_css=(leaflet / "leaflet.css").read_text("utf-8"),
    )
    root.header.add_child(_Verbatim(head))
    root.html.add_child(_Verbatim(render("map_panel.html", **values)))
    root.script.add_child(_Verbatim(render("map.js", data=data, map_name=page.get_name())))
    return str(root.render())


def pictures_in(page: Path, damage_map: DamageMap) -> tuple[list[Picture], list[Picture]]:
    """Return the pictures and close-ups in an earlier web map of the same image, if any."""
    try:
        data = json.loads(re.findall(r"const data = (.*);$", page.read_text("utf-8"), re.M)[-1])
    except (FileNotFoundError, IndexError, ValueError):
        return [], []
    # A page of format 1 does not name its image.
    if data.get("image", damage_map.about.image_id) != damage_map.about.image_id:
        return [], []
    to_metres = Transformer.from_crs(4326, damage_map.blocks.crs, always_xy=True)
    pictures, close_ups = (
        [_unplaced(item, to_metres) for item in data[kind]] for kind in ("pictures", "closeUps")
    )
    return pictures, close_ups


def _features(layer: gpd.GeoDataFrame, columns: Sequence[str]) -> dict[str, Any]:
    table = layer.filter(columns)
    rows = [list(row.values()) for row in records(table)]
    return {"columns": list(table.columns), "rows": rows, "outlines": _outlines(layer.geometry)}


def _outlines(shapes: gpd.GeoSeries) -> list[list[list[int]]]:
    """Return each shape's lines as steps in millionths of a degree: a third the size of GeoJSON."""
    lines, owners = strokes(shapes.simplify(0.4).to_crs(4326).to_numpy())
    points, ring = shapely.get_coordinates(lines, return_index=True)
    points = (points[:, ::-1] * 1e6).round().astype(int)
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


def _unplaced(item: dict[str, Any], to_metres: Transformer) -> Picture:
    latitudes, longitudes = np.transpose(item["corners"])
    (west, east, _), (north, _, south) = np.round(to_metres.transform(longitudes, latitudes), 3)
    content = base64.b64decode(item["url"].partition(",")[2])
    pixel_m = round((east - west) / Image.open(io.BytesIO(content)).width, 3)
    return Picture(item["when"], (west, south, east, north), pixel_m, content)
