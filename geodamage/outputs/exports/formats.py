"""One field layer as a file of each format. Every file says whose image it is from, and when."""

from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.assess.damage_map import About
from geodamage.outputs.exports.layers import BLOCKS, ROADS, RUINS, SITES, UNSEEN
from geodamage.outputs.overview import records
from geodamage.outputs.spreadsheet import as_csv
from geodamage.outputs.xml_files import render_xml

# A shapefile's column names have ten letters, and its text 254 bytes.
SHORT_NAMES = {
    "model_damage": "model_dmg",
    "damage_rate": "dmg_rate",
    "review_reason": "review",
    "clear_road_m": "clear_m",
    "p_collapsed": "p_collapse",
}
LONGEST_TEXT = 254
# The columns that name a placemark.
NAMED_BY = {
    BLOCKS: ["damage", "block_id"],
    SITES: ["final", "site_id"],
    RUINS: ["state", "block_id"],
    ROADS: ["access", "street"],
    UNSEEN: ["final", "cause"],
}


def as_geojson(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return a feature collection."""
    return str(_stamped(layer, about).to_json(drop_id=True, ensure_ascii=False)).encode()


def as_table(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return the attributes as CSV, whose positions stand for the outlines."""
    return as_csv(pd.DataFrame(_stamped(layer, about).drop(columns="geometry")))


def as_zipped_shapefile(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return a shapefile's files in one archive, with names and text cut to fit."""
    table = _stamped(layer, about).rename(columns=SHORT_NAMES)
    for column, text in table.select_dtypes("str").items():
        table[column] = text.map(_cut_short, na_action="ignore").astype("str")
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.shp.zip")
        shape = "MultiLineString" if name == ROADS else "MultiPolygon"
        table.to_file(path, driver="ESRI Shapefile", geometry_type=shape)
        return path.read_bytes()


def as_gpx(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return a waypoint for each site, under its id alone, as a handset shows few letters."""
    return render_xml("sites.gpx", about=about, sites=records(layer.reset_index())).encode()


def as_kml(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return a placemark for each feature. Ruins get a point too, which is what a viewer names."""
    names = _distinct_names(layer.reset_index()[NAMED_BY[name]])
    places = zip(layer.index, names, records(layer), map(_parts, layer.geometry), strict=True)
    pinned = name in (SITES, RUINS)
    return render_xml("field.kml", name=name, about=about, places=places, pinned=pinned).encode()


def _stamped(layer: gpd.GeoDataFrame, about: About) -> gpd.GeoDataFrame:
    title = {"title": about.title} if about.title else {}
    return layer.reset_index(drop=True).assign(**title, image=about.provenance, notice=about.notice)


def _cut_short(text: str) -> str:
    return text.encode()[:LONGEST_TEXT].decode(errors="ignore")


def _distinct_names(words: pd.DataFrame) -> list[str]:
    """Join each row's words, and number the names that repeat.

    >>> _distinct_names(pd.DataFrame([["rubble", "Mill St"]] * 2 + [["rubble", None]]))
    ['rubble Mill St #1', 'rubble Mill St #2', 'rubble']
    """
    names = pd.Series([" ".join(filter(None, row.values())) for row in records(words)], dtype="str")
    numbers = (names.groupby(names).cumcount() + 1).astype("str")
    return list(names.mask(names.duplicated(keep=False), names + " #" + numbers))


def _parts(shape: shapely.Geometry) -> list[tuple[str, list[str]]]:
    """Return the kind of each part of a shape, and the coordinates of its rings or its line."""
    return [(part.geom_type, _coordinates(part)) for part in shapely.get_parts(shape)]


def _coordinates(part: shapely.Geometry) -> list[str]:
    lines = [part] if part.geom_type == "LineString" else shapely.get_rings(part)
    return [" ".join(f"{x},{y}" for x, y in line.coords) for line in lines]
