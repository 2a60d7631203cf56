"""`map.html`: one Folium page that holds its scripts and pictures, and so needs no network."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import folium
import geopandas as gpd
import numpy as np
import shapely
from pyproj import Transformer

from geodamage.assess.damage_map import DamageMap
from geodamage.imagery.pictures import Picture
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import data_url, render

LISTED = 100
POPUP = [
    *("block_id", "final", "damage", "damage_rate", "building_m2", "damaged_m2", "seen_share"),
    *("confidence", "collapses", "buildings", "damaged_buildings", "review_reason", "verified"),
    *("streets", "unit", "latitude", "longitude"),
]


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
    blocks, reference = summary.blocks, damage_map.reference
    wrong = (
        reference[~reference.agrees & ~reference.learned] if reference is not None else blocks[:0]
    )
    table = blocks.filter(POPUP).round({"building_m2": 0, "damaged_m2": 0})
    to_degrees = Transformer.from_crs(blocks.crs, 4326, always_xy=True)
    data = {
        "columns": list(table.columns),
        "rows": [list(row.values()) for row in records(table)],
        "blocks": _outlines(blocks.geometry),
        "collapses": _outlines(damage_map.collapses.geometry),
        "collapseSpots": damage_map.collapses[["latitude", "longitude"]].to_numpy().tolist(),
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
        "units": records(damage_map.admin),
        "worst": records(summary.worst[:LISTED]),
        "to_review": records(summary.to_review[:LISTED]),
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


def _outlines(shapes: gpd.GeoSeries) -> list[list[list[int]]]:
    """Return each shape's rings as steps in millionths of a degree: a third the size of GeoJSON."""
    parts, owners = shapely.get_parts(
        shapes.simplify(0.4).to_crs(4326).to_numpy(), return_index=True
    )
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = (points[:, ::-1] * 1e6).round().astype(int)
    steps = np.diff(points, axis=0, prepend=points[:1])
    starts = np.flatnonzero(np.diff(ring, prepend=-1))
    steps[starts] = points[starts]
    flat = steps.ravel().tolist()
    outlines: list[list[list[int]]] = [[] for _ in range(len(shapes))]
    for owner, start, stop in zip(owners[part], starts, [*starts[1:], len(points)], strict=False):
        outlines[owner].append(flat[2 * start : 2 * stop - 2])
    return outlines


def _placed(item: Picture, to_degrees: Transformer) -> dict[str, Any]:
    """Three corners place a picture whose north is not the web map's, without resampling it."""
    west, south, east, north = item.bounds
    longitudes, latitudes = to_degrees.transform([west, east, west], [north, north, south])
    return {
        "when": item.when,
        "corners": list(zip(latitudes, longitudes, strict=True)),
        "url": data_url(item.content),
    }
