"""GeoParquet, and plain Parquet with a column of shapes. pyogrio's GDAL reads neither."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import shapely
from pyarrow import parquet

from geodamage.layers.crs import table_crs
from geodamage.layers.roles import Region, Role
from geodamage.layers.sizes import BATCH_ROWS, check_vertices, near_region

PART_BYTES = 32_000_000
SHAPE_COLUMN = r"(the_|wkb_)?geom(etry)?(_wk[bt])?|wk[bt]|shape"
EXACT_INTEGERS = {"integer_object_nulls": True}  # a gap would make floats of ids


def parquet_files(path: Path) -> list[Path]:
    """Return the file if it is Parquet, or a folder's parts, as Overture and Spark write them."""
    if path.is_dir():
        return sorted(path.glob("part-*.parquet"))
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower().endswith("parquet")
    return [path] if is_parquet else []


def read_parquet(name: str, files: list[Path], role: Role, region: Region) -> gpd.GeoDataFrame:
    """Read a part at a time, as a file may hold a whole country."""
    frames, vertices = [], 0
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
    part, size = [], 0
    for batch in batches:
        part.append(batch)
        if (size := size + batch.nbytes) > PART_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
