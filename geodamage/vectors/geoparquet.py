"""Reading back the GeoParquet files that we wrote ourselves."""

import json
from functools import cache
from pathlib import Path
from typing import BinaryIO

import geopandas as gpd
import pyarrow.parquet as pq
from pyproj import CRS


def read_geoparquet(file: Path | BinaryIO) -> gpd.GeoDataFrame:
    """Do as `gpd.read_parquet`, which spends 40 ms on looking up the CRS of every file."""
    table = pq.ParquetFile(file).read()
    facts = json.loads(table.schema.metadata[b"geo"])
    name = facts["primary_column"]
    crs = facts["columns"][name]["crs"]
    layer = table.to_pandas()
    layer[name] = gpd.GeoSeries.from_wkb(layer[name]).array
    return gpd.GeoDataFrame(layer, geometry=name, crs=crs and _crs_of(json.dumps(crs)))


@cache
def _crs_of(projjson: str) -> CRS:
    return CRS.from_json(projjson)
