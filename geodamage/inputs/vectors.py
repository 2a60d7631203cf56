"""Vector layers from any file that GDAL reads: the right layer, near the image, made clean."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from ftfy import fix_encoding
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.errors import InputError
from geodamage.inputs.crs import stated_crs
from geodamage.limits import VERTICES

Source: TypeAlias = str | Path | gpd.GeoDataFrame
Shapes = NDArray[Any]  # of shapely geometries
POINT, LINE, POLYGON = range(3)  # dimensions
KINDS = ("points", "lines", "polygons")
IN_ARCHIVES = (".shp", ".gpkg", ".fgb", ".geojson", ".json", ".kml")  # the best copy first
MARGIN_M = 1000  # roads this far off the image can still close a block on it


class Role(NamedTuple):
    """What a layer is wanted for."""

    option: str
    dimensions: tuple[int, ...]  # the preferred one first
    layer_names: tuple[str, ...]  # patterns that pick one layer among several, tried in turn
    whole: bool = False  # keep features far from the image too


ADMIN = Role("--admin", (POLYGON,), ("admin|district|boundar|units", "area_?of_?interest|^aoi"))
BLOCKS = Role("--blocks", (POLYGON,), ("block|cell|parcel", "builtupa"), whole=True)
FOOTPRINTS = Role(
    "--footprints", (POLYGON,), ("building|builtupa|settlements_poly|multipolygons", "footprint")
)


@dataclass(frozen=True)
class Site:
    """Where the work is: layers come back in this CRS, and must touch this area."""

    crs: str
    area: shapely.Geometry
    assume_crs: str | None = None

    def surroundings(self, crs: str) -> tuple[float, ...]:
        near = gpd.GeoSeries([self.area.envelope.buffer(MARGIN_M)], crs=self.crs)
        return tuple(near.segmentize(MARGIN_M).to_crs(crs).total_bounds)


def source_name(source: Source) -> str:
    return "the given GeoDataFrame" if isinstance(source, gpd.GeoDataFrame) else Path(source).name


def read_layer(source: Source, role: Role, site: Site) -> gpd.GeoDataFrame:
    """Read a file, or `file::layer`, into valid 2D geometries of the role's dimensions."""
    name = source_name(source)
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks on what is mended below
            frame = (
                source if isinstance(source, gpd.GeoDataFrame) else _read(str(source), role, site)
            )
    except (DataSourceError, DataLayerError, OSError, ValueError) as error:
        parts = " A shapefile needs its .shx and .dbf beside it." * name.lower().endswith(".shp")
        raise InputError(
            f"{name}: cannot be read as a vector layer; it may be cut short.{parts} "
            "Copy it again, or export it from QGIS as a GeoPackage."
        ) from error
    crs = stated_crs(name, frame.crs, site.assume_crs, frame.total_bounds)
    frame = frame.set_crs(crs, allow_override=True)
    if not role.whole:  # GDAL has done this for its own formats
        frame = frame[frame.envelope.intersects(shapely.box(*site.surroundings(crs)))]
    if shapely.get_num_coordinates(frame.geometry.values).sum() > VERTICES:
        raise InputError(
            f"{name}: has over {VERTICES:,} vertices here. Simplify it, or use --bbox."
        )
    frame = frame.to_crs(site.crs).reset_index(drop=True)
    shapes = shapely.force_2d(frame.geometry.to_numpy())
    shapes[~np.isfinite(shapely.bounds(shapes)).all(1)] = None
    shapes = _of_dimensions(shapely.make_valid(shapes), role.dimensions)
    attributes = pd.DataFrame(frame.drop(columns=frame.geometry.name)).apply(_plain)
    layer = gpd.GeoDataFrame(attributes, geometry=shapes, crs=site.crs)
    if len(layer) and layer.geometry.isna().all() and frame.intersects(site.area).any():
        raise InputError(
            f"{name}: holds no {_wanted(role)}, which {role.option} needs. Check the file."
        )
    if not layer.intersects(site.area).any():
        raise InputError(
            f"{name}: does not overlap the image. Check that both are of one place, and their CRS."
        )
    return layer if role.whole else layer[layer.geometry.notna()].reset_index(drop=True)


def _wanted(role: Role) -> str:
    return " or ".join(KINDS[dimension] for dimension in role.dimensions)


def _read(source: str, role: Role, site: Site) -> gpd.GeoDataFrame:
    file, _, asked = source.partition("::")
    path = Path(file)
    if not path.exists():
        raise InputError(f"{file}: no such file. Check the path.")
    if path.suffix.lower() in (".parquet", ".geoparquet"):
        return gpd.read_parquet(path)
    frames = []
    for dataset, layer in _choose_layers(path, asked, role):
        info = pyogrio.read_info(dataset, layer=layer)
        crs = stated_crs(path.name, info["crs"], site.assume_crs, info["total_bounds"] or [np.inf])
        bbox = None if role.whole else site.surroundings(crs)
        frames.append(pyogrio.read_dataframe(dataset, layer=layer, bbox=bbox, on_invalid="fix"))
        if info["driver"] == "ESRI Shapefile":
            _check_whole(dataset, layer, info["features"])
    return pd.concat(frames, ignore_index=True)


def _check_whole(dataset: str, layer: str, count: int) -> None:
    """GDAL reads a shapefile that was cut short without complaint, less its last features."""
    if Path(dataset).is_file() and dataset.lower().endswith(".shp"):
        with Path(dataset).open("rb") as file:
            if 2 * int.from_bytes(file.read(28)[24:]) > Path(dataset).stat().st_size:
                raise ValueError("shorter than its header says")
    if count and pyogrio.read_dataframe(dataset, layer=layer, skip_features=count - 1).empty:
        raise ValueError("its last feature is missing")


def _choose_layers(path: Path, asked: str, role: Role) -> list[tuple[str, str]]:
    datasets = [str(path)]
    if path.suffix.lower() == ".zip":
        # Braces keep GDAL from taking any part of the path for the archive's end.
        archive = f"/vsizip/{{{path.resolve()}}}"
        members = [name for name in pyogrio.vsi_listtree(archive) if "__MACOSX" not in name]
        copies = {
            m[: -len(kind)]: m
            for kind in IN_ARCHIVES[::-1]
            for m in members
            if m.lower().endswith(kind)
        }
        datasets = list(copies.values()) or datasets
    layers = [(d, name, kind) for d in datasets for name, kind in pyogrio.list_layers(d) if kind]
    if asked:
        chosen = [layer for layer in layers if layer[1].lower() == asked.lower()]
    elif path.suffix.lower() in (".kml", ".kmz"):  # its layers are folders of one collection
        return [layer[:2] for layer in layers]
    else:
        words = "|".join(
            ["Unknown", "Collection", *(("Point", "Line", "Polygon")[d] for d in role.dimensions)]
        )
        fitting = [layer for layer in layers if re.search(words, layer[2])]
        named = (
            [f for f in fitting if re.search(pattern, f[1], re.I)] for pattern in role.layer_names
        )
        chosen = next(filter(None, named), fitting)
        if not fitting:
            raise InputError(
                f"{path.name}: holds no {_wanted(role)}, which {role.option} needs. Check the file."
            )
    if len(chosen) != 1:
        names = ", ".join(layer[1] for layer in chosen or layers)
        raise InputError(
            f"{path.name}: choose a layer with {role.option} {path.name}::LAYER, from {names}."
        )
    return [chosen[0][:2]]


def _of_dimensions(shapes: Shapes, dimensions: tuple[int, ...]) -> Shapes:
    """Keep the wanted parts of collections, and make all else None."""
    for index in np.flatnonzero(
        shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    ):
        parts = shapely.get_parts(shapes[index])
        wanted = (parts[shapely.get_dimensions(parts) == dimension] for dimension in dimensions)
        shapes[index] = shapely.union_all(next((found for found in wanted if len(found)), []))
    shapes[shapely.is_empty(shapes) | ~np.isin(shapely.get_dimensions(shapes), dimensions)] = None
    return shapes


def _plain(column: pd.Series) -> pd.Series:
    """Make a column fit a GeoPackage, and mend names that were encoded twice."""
    if column.dtype.kind != "O":
        return column
    column = column.map(lambda value: value.hex() if isinstance(value, bytes) else value)
    texts = column.astype("str").where(column.notna())
    return texts.map({text: fix_encoding(text) for text in texts.dropna().unique()}).astype("str")


def find_column(frame: pd.DataFrame, *patterns: str) -> str | None:
    """Return the first non-empty column that a pattern matches whole, in any letter case."""
    for pattern in patterns:
        for column in frame.columns:
            if re.fullmatch(pattern, str(column).strip(), re.I) and frame[column].notna().any():
                return str(column)
    return None


def apart_from(frame: gpd.GeoDataFrame, ours: list[str]) -> gpd.GeoDataFrame:
    """Prefix the user's columns that a case-blind GeoPackage would confuse with ours."""
    taken, names = {name.lower() for name in [*ours, "fid", "geom"]}, {}
    for column in frame.columns.drop(frame.geometry.name):
        name = str(column)
        while name.lower() in taken:
            name = f"input_{name}"
        taken.add(name.lower())
        names[column] = name
    return frame.rename(columns=names)
