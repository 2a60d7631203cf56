"""Reading vector files with GDAL: the part of a layer that is near the image."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.util import vsi_path

from geodamage.errors import InputError
from geodamage.layers.attributes import with_balloon_tables, with_declared_types, with_utf8
from geodamage.layers.catalogue import Layer, choose_layers
from geodamage.layers.crs import stated_crs, table_crs
from geodamage.layers.parquet import parquet_files, read_parquet
from geodamage.layers.roles import Region, Role
from geodamage.layers.sizes import BATCH_ROWS, check_vertices
from geodamage.layers.unreadable import check_file, check_order, check_whole
from geodamage.notes import note

VERTEX_BYTES = 16
SMALL_FILE_BYTES = 20_000_000
INSPECTED_BATCHES = 500  # a few seconds of a country's file
EMPTY_WKB_BYTES = 9
GDAL_SETTINGS = {
    "GDAL_HTTP_TIMEOUT": "10",  # a VRT can name a server, and GDAL would wait for it for ever
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # leave nothing beside the user's files
}
XML_SETTINGS = {"OSM_USE_CUSTOM_INDEXING": "NO"}  # JOSM's nodes have negative ids, in any order


def read_file(source: str, role: Role, region: Region) -> gpd.GeoDataFrame:
    """Read a file, or `file::layer`, in its own CRS. Features far off may be missing."""
    file, _, asked = source.partition("::")
    path = check_file(file)
    if parts := parquet_files(path):
        return read_parquet(path.name, parts, role, region)
    check_path(path)
    check_whole(path)
    check_order(path)
    with _gdal_settings(GDAL_SETTINGS | (XML_SETTINGS if path.suffix.lower() == ".osm" else {})):
        frames = [_read_layer(path, at, role, region) for at in choose_layers(path, asked, role)]
    return pd.concat(frames, ignore_index=True)


def check_path(path: Path) -> None:
    """pyogrio takes what comes before a ! for an archive."""
    if not vsi_path(path).endswith(str(path)):
        raise InputError(f"{path}: a path with ! in it cannot be used. Rename it.")


@contextmanager
def _gdal_settings(settings: dict[str, str]) -> Iterator[None]:
    unset = [name for name in settings if pyogrio.get_gdal_config_option(name) is None]
    pyogrio.set_gdal_config_options({name: settings[name] for name in unset})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(dict.fromkeys(unset))


def _read_layer(path: Path, layer: Layer, role: Role, region: Region) -> gpd.GeoDataFrame:
    info = pyogrio.read_info(layer.dataset, **layer.opening)
    driver, extent = info["driver"], info["total_bounds"] or [np.nan] * 4
    if not info["geometry_type"]:
        raise role.lacking(path.name)
    if info["features"] == 0 and "KML" not in driver:  # whose other folders may hold some
        raise InputError(f"{path.name}: holds no features. Check the export.")
    crs = _crs(path.name, layer, info, region)
    # GDAL's filter also drops features with a broken shape, so a small file is read without it.
    small = path.is_file() and path.stat().st_size < SMALL_FILE_BYTES and driver != "OSM"
    bbox = None if role.whole or small else _bbox(path.name, region.surroundings(crs, extent))
    if driver != "OSM":  # slow to read twice, and never that dense
        # Counted as they stream by, so that a vast layer is refused before it fills memory.
        with _batches(layer, bbox=bbox, columns=[]) as batches:
            for size in accumulate(batch.nbytes for batch in batches):
                check_vertices(path.name, size // VERTEX_BYTES)
        if bbox:
            _count_shapeless(path.name, layer)

    frame = pyogrio.read_dataframe(layer.dataset, bbox=bbox, on_invalid="fix", **layer.opening)
    frame = with_declared_types(frame, dict(zip(info["fields"], info["dtypes"], strict=True)))
    if driver == "ESRI Shapefile" and info["encoding"] != "UTF-8":  # GDAL recodes a stated one
        frame = with_utf8(path.name, frame)
    if "KML" in driver:
        frame = with_balloon_tables(frame)
    if role.in_words and driver in ("OpenFileGDB", "GPKG") and len(frame):
        frame = _decoded(frame, layer)
    if layer.name == "multipolygons" and "other_tags" in frame:
        frame = pd.concat([frame, _fallen_ways(layer, bbox).filter(frame.columns)])
    return frame.set_crs(crs, allow_override=True)


def _count_shapeless(name: str, layer: Layer) -> None:
    """Say how many features GDAL's filter drops for having no shape. They could be anywhere."""
    rows = shapeless = 0
    with _batches(layer, columns=[]) as batches:
        for batch in islice(batches, INSPECTED_BATCHES):
            rows += len(batch)
            shapeless += sum(len(wkb or b"") <= EMPTY_WKB_BYTES for wkb in batch[-1].to_pylist())
    if shapeless:
        of = "of the first" if rows == INSPECTED_BATCHES * BATCH_ROWS else "of"
        note(name, f"{shapeless:,} {of} {rows:,} features left out, for a missing geometry.")


def _crs(name: str, layer: Layer, info: dict[str, Any], region: Region) -> str:
    if info["driver"] == "CSV" and not info["crs"]:
        with _batches(layer, columns=[]) as batches:
            first = [shape for batch in islice(batches, 1) for shape in batch[-1].to_pylist()]
        shapes = shapely.from_wkb([None, *first], on_invalid="ignore")
        return table_crs(name, region.assume_crs, shapely.total_bounds(shapes))
    extent = info["total_bounds"] or [np.nan]
    # GeoJSON that names no CRS is taken to be in degrees, whatever its coordinates.
    metres = info["driver"] == "GeoJSON" and info["crs"] == "EPSG:4326" and max(extent) > 360
    return stated_crs(name, None if metres else info["crs"], region.assume_crs, extent)


def _bbox(name: str, surroundings: shapely.MultiPolygon) -> tuple[float, ...]:
    if surroundings.is_empty:
        raise InputError(f"{name}: its CRS is for another part of the world. Check the file.")
    return tuple(surroundings.bounds)


@contextmanager
def _batches(layer: Layer, **choice: Any) -> Iterator[pa.RecordBatchReader]:
    options = layer.opening | choice | {"batch_size": BATCH_ROWS, "use_pyarrow": True}
    with pyogrio.open_arrow(layer.dataset, **options) as (_, batches):
        yield batches


def _decoded(frame: gpd.GeoDataFrame, layer: Layer) -> gpd.GeoDataFrame:
    """Put words for codes, by the file's own code lists. GDAL gives those as Arrow dictionaries."""
    with _batches(layer, read_geometry=False) as batches:
        batch = batches.read_next_batch()
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            words = frame[name].map(dict(enumerate(column.dictionary.to_pylist())))
            frame[name] = words.astype("str").fillna(frame[name].astype("str"))
    return frame


def _fallen_ways(areas: Layer, bbox: tuple[float, ...] | None) -> gpd.GeoDataFrame:
    """Return OpenStreetMap's buildings that GDAL files under `lines`, as they lost that tag."""
    if "lines" not in pyogrio.list_layers(areas.dataset)[:, 0]:
        return gpd.GeoDataFrame()
    # destroyed:building, damaged_building, ruins:building...
    tagged = "other_tags LIKE '%ed_building\"=>%' OR other_tags LIKE '%ruins_building\"=>%'"
    ways = pyogrio.read_dataframe(areas.dataset, layer="lines", bbox=bbox, where=tagged)
    outlines = shapely.build_area(ways.geometry.to_numpy())
    return ways.set_geometry(outlines, crs=ways.crs).rename(columns={"osm_id": "osm_way_id"})
