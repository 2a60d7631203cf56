"""Reading and writing `damage.gpkg`: its layers, and the record that they are drawn from.

The record is a table with a GeoParquet file in each row. So it travels with the layers, changes
with them in one transaction, and no edit to a layer can alter it.
"""

import io
import json
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.damage.damage_map import FORMAT, LAYERS, PRIVATE, About
from geodamage.errors import OutputError
from geodamage.labels.subjects import SUBJECTS
from geodamage.vectors.formats import check_path
from geodamage.vectors.geoparquet import read_geoparquet

ABOUT = "about"
STYLES = "layer_styles"
LOCK_WAIT_S = 5
# Left to itself, GDAL registers no plain table in a file that has an unregistered one.
REGISTERED = {"ASPATIAL_VARIANT": "GPKG_ATTRIBUTES"}
REGISTERS = (
    "gpkg_extensions",
    "gpkg_geometry_columns",
    "gpkg_ogr_contents",
    "gpkg_data_columns",
    "gpkg_metadata_reference",
    "gpkg_contents",
)

RECORD = "geodamage_record"
# Stated, so that an empty layer has one too.
GEOMETRY_TYPES = dict.fromkeys(LAYERS, "MultiPolygon") | {"roads": None, "routes": "LineString"}
GEOMETRY_TYPES |= {"reports": "Point", "facilities": "Point"}
SINGLE_PARTS = ("routes", "reports", "facilities")


class LockedError(OutputError):
    """Another program is in the middle of writing the GeoPackage."""


class NoRecordError(OutputError):
    """The GeoPackage holds only layers that were exported from a map."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever stops a read into a line that names the cure."""
    try:
        yield
    except (
        sqlite3.DatabaseError,
        DataSourceError,
        DataLayerError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        if "locked" in str(error):
            raise LockedError(
                f"{path}: locked by another program. Close it there, and run again."
            ) from error
        if "readonly" in str(error) or "unable to open" in str(error):
            raise OutputError(
                f"{path}: cannot be opened. Make sure that its folder can be written, or copy it."
            ) from error
        raise OutputError(
            f"{path}: damaged, or not written by geodamage, so it is left as it is. "
            "Move it away, or choose another folder with -o."
        ) from error


@contextmanager
def writing_layers(path: Path) -> Iterator[None]:
    """The same for a write."""
    try:
        yield
    except (RuntimeError, sqlite3.OperationalError) as error:  # pyogrio's are RuntimeErrors
        raise OutputError(
            f"{path.parent}: cannot write the GeoPackage. Check that the disk has room."
        ) from error


def read_facts(path: Path) -> dict[str, Any]:
    """Return table `about` as it is stored. Refuse a file that is no map, or of a later format."""
    if not path.is_file():
        raise OutputError(f"{path}: no such file. Give the folder that `geodamage map` wrote.")
    check_path(path)
    # Opening it with SQLite first also rolls back a write that was killed.
    with reading(path), closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)) as database:
        rows = database.execute(f"SELECT key, value FROM {ABOUT}")
        facts = {key: json.loads(value) for key, value in rows}
        if facts["format"] > FORMAT:
            raise OutputError(
                f"{path}: written by a later version of geodamage. Upgrade to use it."
            )
    return facts


def write_facts(path: Path, facts: Mapping[str, Any]) -> None:
    """Replace table `about`."""
    rows = [(key, json.dumps(value, ensure_ascii=False)) for key, value in facts.items()]
    replace_layers(path, {ABOUT: pd.DataFrame(rows, columns=["key", "value"])})


def read_record(path: Path, names: Collection[str] | None = None) -> dict[str, gpd.GeoDataFrame]:
    """Return those parts of the record that have these names, or all of them."""
    with reading(path), closing(sqlite3.connect(path)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [RECORD]).fetchone():
            raise NoRecordError(
                f"{path}: is a copy of a map's layers, without its table {RECORD}. Use the "
                "original file, and give this one as --labels."
            )
        rows = database.execute(f"SELECT name, parquet FROM {RECORD}")
        return {
            name: read_geoparquet(io.BytesIO(content))
            for name, content in rows
            if names is None or name in names
        }


def write_record(path: Path, parts: Mapping[str, gpd.GeoDataFrame]) -> None:
    """Replace the record. It is a table like any other, so that ogr2ogr copies it."""
    files = []
    for part in parts.values():
        file = io.BytesIO()
        part.to_parquet(file, index=False, compression="zstd")
        files.append(file.getvalue())
    replace_layers(path, {RECORD: pd.DataFrame({"name": list(parts), "parquet": files})})


def layer_names(path: Path) -> list[str]:
    """Return the layers and tables that a GIS would list."""
    with reading(path):
        return [name for name, _ in pyogrio.list_layers(path)]


def column_names(path: Path, name: str) -> list[str]:
    """Return a layer's attributes, without reading its rows."""
    with reading(path):
        return list(pyogrio.read_info(path, layer=name)["fields"])


def read_layer(path: Path, name: str, exact: bool = False) -> gpd.GeoDataFrame:
    """Read a layer. Whole numbers stay whole around gaps; with exact, every type is kept."""
    whole = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}
    types = {"types_mapper": pd.ArrowDtype if exact else whole.get}
    with reading(path):
        return pyogrio.read_dataframe(
            path, layer=name, use_arrow=True, arrow_to_pandas_kwargs=types
        )


def write_map_layers(
    path: Path, layers: Mapping[str, pd.DataFrame], about: About, ours: Collection[str]
) -> None:
    """Write a map's layers in place of `ours`. In an existing file, all else stays."""
    layers = dict(layers)
    for name in layers.keys() & SUBJECTS.keys():
        numbers = _feature_ids(layers[name][SUBJECTS[name].key])
        layers[name] = layers[name].assign(fid=numbers).sort_values("fid")
    if path.exists():
        theirs = set(layer_names(path)) - {*ours, ABOUT, STYLES, RECORD}
        in_the_way = [name for name in theirs if name.lower() in layers]
        for name in in_the_way:
            layers[f"own_{name}_{about.run}"] = read_layer(path, name, exact=True)
        with writing_layers(path):
            _drop_layers(path, {*ours, *in_the_way})
    private = f" {PRIVATE}" if "reports" in layers else ""
    replace_layers(path, layers, f"{about.provenance}. {about.notice}{private}")


def replace_layers(path: Path, layers: Mapping[str, pd.DataFrame], description: str = "") -> None:
    """Write layers and tables, each in place of any with its name."""
    with writing_layers(path):
        if path.exists():
            _drop_layers(path, set(layers))
        for name, layer in layers.items():
            options = {"FID": "id"} if name == STYLES else {"DESCRIPTION": description}
            pyogrio.write_dataframe(
                layer,
                path,
                layer=name,
                driver="GPKG",
                geometry_type=GEOMETRY_TYPES.get(name),
                promote_to_multi=name not in SINGLE_PARTS if name in LAYERS else None,
                use_arrow=True,
                dataset_options={"VERSION": "1.2"},  # older QGIS warns about later versions
                layer_options=REGISTERED | options,
            )


def _drop_layers(path: Path, names: set[str]) -> None:
    """Remove layers with their indexes and registrations, which pyogrio has no call for."""
    with closing(sqlite3.connect(path)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for name in names:
            for register in (table for table in REGISTERS if table in tables):
                database.execute(f"DELETE FROM {register} WHERE table_name = ?", [name])
            for table in tables & {name, f"rtree_{name}_geom"}:
                database.execute('DROP TABLE "{}"'.format(table.replace('"', '""')))


def _feature_ids(keys: pd.Series) -> list[int]:
    """Number features by their keys: QGIS saves pending edits by number, even after a rewrite."""
    numbers: dict[int, None] = {}
    for key in keys:
        number = zlib.crc32(key.encode()) // 4 + 1
        while number in numbers:
            number += 1
        numbers[number] = None
    return list(numbers)
