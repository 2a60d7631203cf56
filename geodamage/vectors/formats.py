"""Vector files and archives: choosing a layer, and reading its part near the image.

GDAL reads most formats. Arrow reads Parquet, which pyogrio's GDAL does not.

GDAL files OpenStreetMap's `destroyed:building` ways under `lines`, and its spatial filter drops the
features that have no geometry.
"""

import gzip
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyarrow import parquet
from pyogrio.errors import DataSourceError
from pyogrio.util import vsi_path

from geodamage.errors import InputError
from geodamage.notes import note
from geodamage.vectors.attributes import with_balloon_tables, with_declared_types, with_utf8
from geodamage.vectors.crs import stated_crs, table_crs
from geodamage.vectors.read_errors import check_file, check_order, check_whole
from geodamage.vectors.region import BATCH_ROWS, Region, Role, check_vertices, near_region

VERTEX_BYTES = 16
SMALL_FILE_BYTES = 20_000_000
INSPECTED_BATCHES = 500  # a few seconds of a country's file
EMPTY_WKB_BYTES = 9
GDAL_SETTINGS = {
    "GDAL_HTTP_TIMEOUT": "10",  # a VRT can name a server, and GDAL would wait for it for ever
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # leave nothing beside the user's files
}
XML_SETTINGS = {"OSM_USE_CUSTOM_INDEXING": "NO"}  # JOSM's nodes have negative ids, in any order

# The best copy first.
IN_ARCHIVES = (
    ".shp",
    ".gpkg",
    ".fgb",
    ".geojson",
    ".geojsonl",
    ".json",
    ".kml",
    ".gdb/",
    ".pbf",
    ".osm",
)
TABLES = r"\.[ct]sv(\.gz)?$"
TABLE_OPTIONS = {
    # Some of Google's files have no header, and their shapes in the fifth column.
    "GEOM_POSSIBLE_NAMES": "geometry,geom,.geo,the_geom,shape,*wkt*,field_5",
    "KEEP_GEOM_COLUMNS": "NO",
    "EMPTY_STRING_AS_NULL": "YES",
}

PART_BYTES = 32_000_000
SHAPE_COLUMN = r"(the_|wkb_)?geom(etry)?(_wk[bt])?|wk[bt]|shape"
EXACT_INTEGERS = {"integer_object_nulls": True}  # a gap would make floats of ids


class Layer(NamedTuple):
    dataset: str
    name: str | None  # None for a file that can hold only one
    kind: str  # of geometry
    label: str  # what the user calls it: with its place in a zip, if another has the same name

    @property
    def opening(self) -> dict[str, str | None]:
        """The arguments with which pyogrio opens it."""
        is_table = self.name is None and not self.dataset.startswith("GeoJSONSeq:")
        return {"layer": self.name} | (TABLE_OPTIONS if is_table else {})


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
    """pyogrio reads a file's path as a URL. It cuts one at a !, and its last part at a ;."""
    if not vsi_path(path).endswith(str(path)):
        sign = next((sign for sign in "!;?" if sign in str(path)), "a tab or line break")
        raise InputError(f"{path}: a path with {sign} in it cannot be used. Rename it.")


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
    driver = info["driver"]
    extent = info["total_bounds"] or [np.nan] * 4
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


def choose_layers(path: Path, asked: str, role: Role) -> list[Layer]:
    """Return the layer that was asked for, or else the one that fits by its geometry and name."""
    layers = _list_layers(path)
    if not layers and path.suffix.lower() == ".vrt":
        raise InputError(
            f"{path.name}: the layer that it names cannot be opened. Give that itself."
        )
    if not layers:
        raise role.lacking(path.name)
    if asked:
        chosen = [layer for layer in layers if layer.label.lower() == asked.lower()]
    elif path.suffix.lower() in (".kml", ".kmz"):  # its layers are folders of one collection
        return layers
    else:
        kinds = "|".join(("Point", "Line", "Polygon")[d] for d in role.dimensions)
        fitting = [
            layer for layer in layers if re.search(f"Unknown|Collection|{kinds}", layer.kind)
        ]
        if not fitting:
            raise role.lacking(path.name)
        named = (
            [layer for layer in fitting if re.search(pattern, layer.name or "", re.I)]
            for pattern in role.layer_names
        )
        chosen = next(filter(None, named), fitting)
    if len(chosen) != 1:
        names = ", ".join(layer.label for layer in chosen or layers)
        raise InputError(
            f"{path.name}: choose a layer with {role.option} {path.name}::LAYER, from {names}."
        )
    return chosen


def _list_layers(path: Path) -> list[Layer]:
    gzipped = path.suffix.lower() == ".gz"
    datasets = [f"/vsigzip/{path.resolve()}" if gzipped else str(path)]
    if re.search(TABLES, path.name, re.I):
        # Microsoft's footprints are lines of GeoJSON under the name of a CSV.
        with gzip.open(path) if gzipped else path.open("rb") as file:
            driver = "GeoJSONSeq:" if file.read(1) == b"{" else ""
        return [Layer(driver + datasets[0], None, "Unknown", path.stem)]
    # Braces keep GDAL from taking any part of the path for the archive's end.
    archive = f"/vsizip/{{{path.resolve()}}}"
    if path.suffix.lower() == ".zip":
        if not (datasets := _datasets_in(archive)) and (tables := _tables_in(path)):
            return [Layer(f"{archive}/{name}", None, "Unknown", name) for name in tables]
        datasets = datasets or [str(path)]
    found = []
    for dataset in datasets:
        try:
            found += [(dataset, name, kind) for name, kind in pyogrio.list_layers(dataset) if kind]
        except DataSourceError:
            if len(datasets) == 1 or not dataset.lower().endswith(".json"):  # else just metadata
                raise
    counts = Counter(name for _, name, _ in found)
    return [
        Layer(d, name, kind, name if counts[name] == 1 else f"{d[len(archive) + 1 :]}/{name}")
        for d, name, kind in found
    ]


def _tables_in(path: Path) -> list[str]:
    """A CSV beside other layers is mostly metadata, so it is taken only where there are none."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    return [name for name in names if name.lower().endswith(".csv")]


def _datasets_in(archive: str) -> list[str]:
    try:
        members = [name for name in pyogrio.vsi_listtree(archive) if "__MACOSX" not in name]
    except NotADirectoryError:  # to GDAL, a zip of one file is that file
        return []
    copies = {
        member[: -len(kind)]: member
        for kind in IN_ARCHIVES[::-1]
        for member in members
        if member.lower().endswith(kind)
    }
    return list(copies.values())


def parquet_files(path: Path) -> list[Path]:
    """Return the file if it is Parquet, or a folder's parts, as Overture and Spark write them."""
    if path.is_dir():
        return sorted(path.glob("part-*.parquet"))
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower().endswith("parquet")
    return [path] if is_parquet else []


def read_parquet(name: str, files: list[Path], role: Role, region: Region) -> gpd.GeoDataFrame:
    """Read a part at a time, as a file may hold a whole country."""
    frames = []
    vertices = 0
    for path in files:
        with parquet.ParquetFile(path) as file:
            for batches in _parts(file.iter_batches(BATCH_ROWS)):
                frame = _with_shapes(name, pa.Table.from_batches(batches), role, region)
                frames.append(near_region(name, frame, role, region))
                vertices += frames[-1].count_coordinates().sum()
                check_vertices(name, vertices)
    if not frames:
        raise role.lacking(name)
    return pd.concat(frames, ignore_index=True)


def _with_shapes(name: str, table: pa.Table, role: Role, region: Region) -> gpd.GeoDataFrame:
    if b"geo" not in (table.schema.metadata or {}):
        columns = (c for c in table.column_names if re.fullmatch(SHAPE_COLUMN, c, re.I))
        if not (column := next(columns, None)):
            raise role.lacking(name)
        frame = _parsed(table, column)
        return frame.set_crs(table_crs(name, region.assume_crs, frame.total_bounds))
    geo = json.loads(table.schema.metadata[b"geo"])
    stated = geo["columns"][geo["primary_column"]]
    if stated["encoding"] == "WKB":  # GeoPandas' reader would stop at one broken shape
        return _parsed(table, geo["primary_column"], stated.get("crs", "OGC:CRS84"))
    # Only that reader knows GeoArrow's encodings, and it reads files.
    parquet.write_table(table, part := io.BytesIO(), compression="none")
    return gpd.read_parquet(part, to_pandas_kwargs=EXACT_INTEGERS)


def _parsed(table: pa.Table, column: str, crs: object = None) -> gpd.GeoDataFrame:
    """Return the rows, with shapes from a column of WKB or WKT. A broken one is None."""
    written = table[column].to_numpy()
    shapes = shapely.from_wkb(written, on_invalid="fix")
    if pa.types.is_string(table[column].type) or pa.types.is_large_string(table[column].type):
        not_hex = shapely.is_missing(shapes)
        shapes[not_hex] = shapely.from_wkt(written[not_hex], on_invalid="fix")
    attributes = table.drop_columns(column).to_pandas(**EXACT_INTEGERS).reset_index(drop=True)
    attributes = attributes.drop(columns="bbox", errors="ignore")  # the format's own index
    return gpd.GeoDataFrame(attributes.reindex(range(len(shapes))), geometry=shapes, crs=crs)


def _parts(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Group batches by their size, as a row can be two vertices or thousands."""
    part = []
    size = 0
    for batch in batches:
        part.append(batch)
        if (size := size + batch.nbytes) > PART_BYTES:
            yield part
            part = []
            size = 0
    if part:
        yield part
