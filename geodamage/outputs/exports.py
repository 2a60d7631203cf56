"""`--export`: files for field teams and for other programs."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.damage_map import About
from geodamage.damage.routes import CLEARING_COLUMNS, SITE_COLUMNS
from geodamage.geometry import Shapes
from geodamage.imagery.pictures import Picture
from geodamage.options import WALL_MAP, Export, export_layer_files
from geodamage.outputs.rendering import render_xml
from geodamage.outputs.sentences import way_there
from geodamage.outputs.tables import as_csv
from geodamage.project.summary import Summary, records
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import positions
from geodamage.vectors.crs import in_degrees

BLOCKS = "blocks"
SITES = "collapses"
RUINS = "damaged_buildings"
ROADS = "road_access"
UNSEEN = "unseen_ground"
ROUTES = "routes"
DISTRICTS = "districts"
POSITION = ["latitude", "longitude"]
# The layers whose columns by the analyst follow ours. The attributes of input files stay out.
NOTES_FROM = {
    BLOCKS: "blocks",
    SITES: "collapses",
    RUINS: "buildings",
    ROADS: "roads",
    UNSEEN: "unseen",
    ROUTES: "routes",
    DISTRICTS: "admin",
}
STAMP = ["title", "image", "notice"]
COLUMNS = {
    BLOCKS: [
        *("block_id", "damage", "model_damage", "verified", "damage_rate", "damaged_m2"),
        *("seen_share", "confidence", "collapses", "review_reason", "streets", "unit", *POSITION),
        *("acquired", "change"),
    ],
    SITES: [
        *("site_id", "rank", "certainty", "verified", "area_m2", *POSITION, "street", "unit"),
        *(
            "reached",
            "clear_road_m",
            "block_id",
            "streets",
            "review_reason",
            "change",
            "p_collapsed",
        ),
        *("last_street", "route_m", "route_from"),
        *("worksite_id", "sector", "buildings", "status"),
    ],
    RUINS: [
        "block_id",
        "state",
        "p_collapsed",
        "verified",
        "streets",
        "unit",
        *POSITION,
        "site_id",
    ],
    ROADS: [
        "street",
        "access",
        "verified",
        "length_m",
        "rubble_m",
        "unseen_m",
        *POSITION,
        *CLEARING_COLUMNS,
    ],
    UNSEEN: ["cause", "area_m2", *POSITION],
    ROUTES: ["site_id", "worksite_id", "rank", *SITE_COLUMNS, *POSITION],
    DISTRICTS: [
        *("unit", "unit_km2", "assessed_km2", "blocks", "severe", "moderate", "not_assessed"),
        *("collapses", "buildings", "collapsed_buildings", "estimated_collapsed", "estimated_low"),
        *("estimated_high", "people", "people_in_damaged_blocks", "debris_t_low", "debris_t_high"),
        *("road_km_rubble", "facilities_at_sites", *POSITION),
    ],
}

# A shapefile's column names have ten letters, and its text 254 bytes.
SHORT_NAMES = {
    "model_damage": "model_dmg",
    "damage_rate": "dmg_rate",
    "review_reason": "review",
    "clear_road_m": "clear_m",
    "p_collapsed": "p_collapse",
    "worksite_id": "worksite",
    "last_street": "last_st",
    "clear_order": "clear_no",
    "opens_sites": "opens",
    "assessed_km2": "assess_km2",
    "not_assessed": "not_assess",
    "collapsed_buildings": "collapsed",
    "estimated_collapsed": "est",
    "estimated_low": "est_low",
    "estimated_high": "est_high",
    "people_in_damaged_blocks": "people_dmg",
    "debris_t_low": "debris_low",
    "debris_t_high": "debris_hi",
    "road_km_rubble": "rubble_km",
    "facilities_at_sites": "facilities",
}
LONGEST_TEXT = 254
# The columns that name a placemark.
NAMED_BY = {
    BLOCKS: ["damage", "block_id"],
    SITES: ["final", "worksite_id", "site_id"],
    RUINS: ["state", "block_id"],
    ROADS: ["access", "street"],
    UNSEEN: ["final", "cause"],
    ROUTES: ["final", "worksite_id", "site_id"],
    DISTRICTS: ["unit", "pcode"],
}


def field_layers(summary: Summary, names: Collection[str]) -> dict[str, gpd.GeoDataFrame]:
    """Return those of the named layers that have something to show, and always blocks and sites.

    `damage`, `state` and `access` prefer `verified`. Each layer is indexed by how it is drawn.
    """
    blocks = summary.blocks
    roads = summary.roads
    places = blocks.set_index("block_id")[["streets", "unit"]]
    ruins = summary.ruins.drop(columns=places.columns, errors="ignore").join(places, on="block_id")
    layers = {
        BLOCKS: blocks.assign(model_damage=blocks.damage, damage=blocks.final, final=blocks.shade),
        SITES: summary.sites.join(places.streets, on="block_id"),
        RUINS: _with_position(ruins.assign(state=ruins.final)),
        ROADS: _with_position(roads.assign(access=roads.final)),
        UNSEEN: _with_position(summary.unseen.assign(final="unseen")),
        DISTRICTS: _with_position(summary.admin.assign(final="district")),
        ROUTES: _with_last_point(summary.routes.assign(final="route")),
    }
    return {
        name: _for_the_field(
            layers[name], [*COLUMNS[name], "pcode"], summary.notes.get(NOTES_FROM[name])
        )
        for name in names
        if len(layers[name]) or name in (BLOCKS, SITES)
    }


def _with_position(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    return layer.assign(**positions(layer.geometry))


def _with_last_point(routes: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """A route's position is where the team leaves the road."""
    ends = gpd.GeoSeries(
        shapely.get_point(routes.geometry.to_numpy(), -1), routes.index, routes.crs
    )
    return routes.assign(**positions(ends))


def _for_the_field(
    layer: gpd.GeoDataFrame, columns: list[str], notes: pd.DataFrame | None
) -> gpd.GeoDataFrame:
    shapes = _rounded(in_degrees(layer.geometry).to_numpy())
    table = pd.DataFrame(layer).reindex(columns=columns).astype({"pcode": "str"})
    if notes is not None:
        own = gpd.GeoDataFrame(notes.reindex(layer.index), geometry=layer.geometry)
        ours = [*columns, *STAMP, *SHORT_NAMES.values(), "final"]
        table = table.join(prefix_clashing_columns(own, ours).drop(columns="geometry"))
    table = table.set_axis(layer.final)
    return gpd.GeoDataFrame(table, geometry=shapely.orient_polygons(shapes), crs=4326)


def _rounded(shapes: Shapes) -> Shapes:
    """Round degrees to about a centimetre. That can fold a thin polygon, which is then mended."""
    rounded = shapely.transform(shapes, lambda points: points.round(7))
    folded = ~shapely.is_valid(rounded)
    rounded[folded] = shapely.make_valid(rounded[folded], method="structure", keep_collapsed=False)
    return np.where(shapely.is_empty(rounded), shapes, rounded)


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
    # GDAL cuts the analyst's names to fit, and warns of each.
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, f"{name}.shp.zip")
        shape = "MultiLineString" if name in (ROADS, ROUTES) else "MultiPolygon"
        table.to_file(path, driver="ESRI Shapefile", geometry_type=shape)
        return path.read_bytes()


def as_gpx(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return the sites or the routes."""
    if name == ROUTES:
        return field_gpx(about, "routes", layer[:0], layer)
    own = layer.columns.drop([*COLUMNS[SITES], "geometry"])
    return field_gpx(about, "collapse sites", layer.reset_index(), layer[:0], own)


def field_gpx(
    about: About,
    title: str,
    sites: gpd.GeoDataFrame,
    routes: gpd.GeoDataFrame,
    own_columns: Collection[str] = (),
) -> bytes:
    """Return a waypoint for each site, under its id alone, as a handset shows few letters.

    Routes are tracks, because a handset would work out a GPX route anew, through the rubble.
    """
    lines = map(shapely.get_coordinates, in_degrees(routes.geometry))
    tracks = list(zip(records(routes), lines, strict=True))
    values = {"title": title, "sites": records(sites), "tracks": tracks, "way_there": way_there}
    return render_xml("field.gpx", about=about, own_columns=own_columns, **values).encode()


def as_kml(name: str, layer: gpd.GeoDataFrame, about: About) -> bytes:
    """Return a placemark for each feature. A ruin's is a point, and its outline has another."""
    names = _distinct_names(layer.reset_index()[NAMED_BY[name]])
    places = [*zip(layer.index, names, records(layer), map(_parts, layer.geometry), strict=True)]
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


WRITERS = {
    "geojson": as_geojson,
    "kml": as_kml,
    "gpx": as_gpx,
    "csv": as_table,
    "shp": as_zipped_shapefile,
}


def export_files(kind: Export, summary: Summary, pictures: Sequence[Picture]) -> dict[str, bytes]:
    """Return the files of one export by name."""
    if kind == "pdf":
        from geodamage.outputs.wall_map import wall_map

        return {WALL_MAP: wall_map(summary, pictures)}
    names = export_layer_files(kind)
    return {
        names[name]: WRITERS[kind](name, layer, summary.about)
        for name, layer in field_layers(summary, names).items()
    }
