"""A Folium page that holds its scripts, shapes and pictures, and so needs no network."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import starmap
from typing import Any
from uuid import uuid4

import folium
import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import Transformer

from geodamage.geometry import Bounds, boundary_lines
from geodamage.imagery.pictures import Picture
from geodamage.outputs import accuracy_words
from geodamage.outputs.rendering import data_url, render
from geodamage.project.summary import plain_rows
from geodamage.vectors.crs import unbroken_degrees

DETAIL_M = 0.4  # by which a drawn outline may stray


class _Verbatim(folium.Element):
    """Folium would run a plain Element through Jinja again, users' names included."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def render(self, **kwargs: Any) -> str:
        return self.text


def html_page(
    panel: str, values: Mapping[str, Any], scripts: Sequence[str], data: Iterable[tuple[str, Any]]
) -> bytes:
    """Return a page.

    Args:
        panel: The template of all that lies beside and over the map.
        values: For that template, with the map's `summary` and the name of its `part`.
        scripts: Their names, in order.
        data: What the scripts find in `data`, by name.
    """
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
    values = {**values, "about": values["summary"].about, "accuracy_words": accuracy_words}
    head = render(
        "map/head.html",
        leaflet_js=(leaflet / "leaflet.js").read_text("utf-8").split("//# sourceMappingURL")[0],
        leaflet_css=(leaflet / "leaflet.css").read_text("utf-8"),
        **values,
    )
    # The data goes in last, as each template would make another copy of its many megabytes.
    mark = uuid4().hex
    script = render("map/page.js", data_mark=mark, scripts=scripts, map_name=page.get_name())
    root = page.get_root()
    assert isinstance(root, folium.Figure)
    root.header.add_child(_Verbatim(head))
    root.html.add_child(_Verbatim(render(panel, **values)))
    root.script.add_child(_Verbatim(script))
    # Folium names the map at random, and a page that shows nothing new should be the same file.
    html = str(root.render()).replace(page.get_name(), "damage_map")
    before, after = html.encode().split(mark.encode())
    return b"".join([before, b"{", b",".join(starmap(_json_member, data)), b"}", after])


def _json_member(name: str, value: Any) -> bytes:
    compact = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    return f'"{name}":'.encode() + compact.replace(b"<", rb"\u003c")  # no text ends the script


@dataclass(frozen=True)
class Degrees:
    """Turns what is in a map's metres into what a page's scripts read."""

    transformer: Transformer

    @classmethod
    def of(cls, blocks: gpd.GeoDataFrame) -> "Degrees":
        return cls(Transformer.from_crs(blocks.crs, unbroken_degrees(blocks), always_xy=True))

    def millionths(self, metres: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return points as whole millionths of a degree, north and then east."""
        longitudes, latitudes = self.transformer.transform(*metres.T)
        return np.asarray((np.c_[latitudes, longitudes] * 1e6).round(), np.int64)

    def features(
        self, layer: gpd.GeoDataFrame, columns: Sequence[str], detail_m: float = DETAIL_M
    ) -> dict[str, Any]:
        """Return a layer as a table, and the outline of each row."""
        table = layer.filter(columns)
        outlines = self.outlines(layer.geometry, detail_m)
        return {"columns": list(table.columns), "rows": plain_rows(table), "outlines": outlines}

    def outlines(self, shapes: gpd.GeoSeries, detail_m: float = DETAIL_M) -> list[list[list[int]]]:
        """Return each shape's lines as steps in millionths: a third the size of GeoJSON."""
        lines, owners = boundary_lines(shapes.to_numpy())
        lines = shapely.simplify(lines, detail_m, preserve_topology=False)
        metres, ring = shapely.get_coordinates(lines, return_index=True)
        points = self.millionths(metres)
        steps = np.diff(points, axis=0, prepend=points[:1])
        starts = np.flatnonzero(np.diff(ring, prepend=-1))
        steps[starts] = points[starts]
        flat = steps.ravel().tolist()
        outlines: list[list[list[int]]] = [[] for _ in range(len(shapes))]
        for owner, start, stop in zip(owners, starts, [*starts[1:], len(points)], strict=False):
            outlines[owner].append(flat[2 * start : 2 * stop])
        return outlines

    def corners(self, bounds: Bounds) -> list[list[float]]:
        west, south, east, north = self.transformer.transform_bounds(*bounds)
        return [[south, west], [north, east]]

    def placed(self, item: Picture) -> dict[str, Any]:
        """Three corners place a picture whose north is not the page's, without resampling it."""
        west, south, east, north = item.bounds
        longitudes, latitudes = self.transformer.transform(
            [west, east, west], [north, north, south]
        )
        return {
            "when": item.when,
            "corners": list(zip(latitudes, longitudes, strict=True)),
            "url": data_url(item.content),
        }
