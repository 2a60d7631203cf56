"""Reading vector files: the right layer, and only the part of it near the image."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
from pyarrow import parquet
from pyogrio.errors import DataSourceError
from pyogrio.util import vsi_path

from geodamage.errors import InputError
from geodamage.layers.crs import stated_crs
from geodamage.layers.roles import Role, Site
from geodamage.limits import VERTICES
from geodamage.urls import file_name, is_remote

IN_ARCHIVES = (".shp", ".gpkg", ".fgb", ".geojson", ".json", ".kml", ".gdb/")  # the best copy first
BATCH_ROWS, PART_BYTES, VERTEX_BYTES = 1000, 32_000_000, 16


class Layer(NamedTuple):
    dataset: str
    name: str
    kind: str  # of geometry
    label: str  # what the user calls it: with its place in a zip, if another has the same name


def read_file(source: str, role: Role, site: Site) -> gpd.GeoDataFrame:
    file, _, asked = source.partition("::")
    path = Path(file)
    if is_remote(file):
        raise InputError(f"{file_name(file)}: only an image can be a URL. Download it first.")
    if not path.exists():
        raise InputError(f"{file}: no such file. Check the path.")
    if path.suffix.lower() in (".parquet", ".geoparquet"):
        return _read_parquet(path, role, site)
    check_path(path)
    layers = _choose_layers(path, asked, role)
    return pd.concat(
        [_read_gdal(path.name, *at[:2], role, site) for at in layers], ignore_index=True
    )


def _read_gdal(name: str, dataset: str, layer: str, role: Role, site: Site) -> gpd.GeoDataFrame:
    info = pyogrio.read_info(dataset, layer=layer)
    bounds = info["total_bounds"] or [np.nan] * 4
    # GeoJSON that names no CRS is taken to be in degrees, whatever its coordinates.
    metres = info["driver"] == "GeoJSON" and info["crs"] == "EPSG:4326" and max(bounds) > 360
    crs = stated_crs(name, None if metres else info["crs"], site.assume_crs, bounds)
    bbox = None if role.whole else site.surroundings(crs, bounds).bounds
    if info["driver"] == "ESRI Shapefile":
        _check_whole(Path(dataset))
    if info["driver"] != "OSM":  # slow to read twice, and never that dense
        # Counted as they stream by, so that a vast layer is refused before it fills memory.
        only_shapes = {"columns": [], "batch_size": BATCH_ROWS, "use_pyarrow": True}
        with pyogrio.open_arrow(dataset, layer=layer, bbox=bbox, **only_shapes) as (_, batches):
            for size in accumulate(batch.nbytes for batch in batches):
                check_vertices(name, size // VERTEX_BYTES)
    frame = pyogrio.read_dataframe(dataset, layer=layer, bbox=bbox, on_invalid="fix")
    return frame.set_crs(crs, allow_override=True)


def _read_parquet(path: Path, role: Role, site: Site) -> gpd.GeoDataFrame:
    """Read a part at a time, as the file may hold a whole country."""
    frames, vertices = [], 0
    with parquet.ParquetFile(path) as file:
        for batches in _parts(file.iter_batches(BATCH_ROWS)):
            # Only GeoPandas' own reader knows every encoding of geometry, and it reads files.
            table = pa.Table.from_batches(batches)
            parquet.write_table(table, part := io.BytesIO(), compression="none")
            frames.append(near_site(path.name, gpd.read_parquet(part), role, site))
            vertices += frames[-1].count_coordinates().sum()
            check_vertices(path.name, vertices)
    return pd.concat(frames, ignore_index=True)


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


def near_site(name: str, frame: gpd.GeoDataFrame, role: Role, site: Site) -> gpd.GeoDataFrame:
    crs = stated_crs(name, frame.crs, site.assume_crs, frame.total_bounds)
    frame = frame.set_crs(crs, allow_override=True)
    if role.whole:
        return frame
    return frame[frame.envelope.intersects(site.surroundings(crs, frame.total_bounds))]


def check_vertices(name: str, vertices: int) -> None:
    if vertices > VERTICES:
        raise InputError(
            f"{name}: has over {VERTICES:,} vertices here. Simplify it, or use --bbox."
        )


def check_path(path: Path) -> None:
    """pyogrio takes what comes before a ! for an archive."""
    if not vsi_path(path).endswith(str(path)):
        raise InputError(f"{path}: a path with ! in it cannot be used. Rename it.")


def _check_whole(path: Path) -> None:
    """GDAL reads a .shp that was cut short without complaint, less its last shapes."""
    if path.is_file() and path.suffix.lower() == ".shp":
        with path.open("rb") as file:
            if 2 * int.from_bytes(file.read(28)[24:]) > path.stat().st_size:
                raise ValueError("shorter than its header says")


def _list_layers(path: Path) -> list[Layer]:
    datasets = [str(path)]
    # Braces keep GDAL from taking any part of the path for the archive's end.
    archive = f"/vsizip/{{{path.resolve()}}}"
    if path.suffix.lower() == ".zip":
        members = [name for name in pyogrio.vsi_listtree(archive) if "__MACOSX" not in name]
        copies = {
            m[: -len(kind)]: m
            for kind in IN_ARCHIVES[::-1]
            for m in members
            if m.lower().endswith(kind)
        }
        datasets = list(copies.values()) or datasets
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


def _choose_layers(path: Path, asked: str, role: Role) -> list[Layer]:
    layers = _list_layers(path)
    if asked:
        chosen = [layer for layer in layers if layer.label.lower() == asked.lower()]
    elif path.suffix.lower() in (".kml", ".kmz"):  # its layers are folders of one collection
        return layers
    else:
        words = "|".join(
            ["Unknown", "Collection", *(("Point", "Line", "Polygon")[d] for d in role.dimensions)]
        )
        fitting = [layer for layer in layers if re.search(words, layer.kind)]
        named = (
            [f for f in fitting if re.search(pattern, f.name, re.I)] for pattern in role.layer_names
        )
        chosen = next(filter(None, named), fitting)
        if not fitting:
            raise role.lacking(path.name)
    if len(chosen) != 1:
        names = ", ".join(layer.label for layer in chosen or layers)
        raise InputError(
            f"{path.name}: choose a layer with {role.option} {path.name}::LAYER, from {names}."
        )
    return chosen
