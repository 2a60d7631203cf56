"""Vector layers, from a file or a GeoDataFrame, made clean and put in the region's CRS."""

import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from geodamage.errors import InputError
from geodamage.geometry import Shapes
from geodamage.notes import note
from geodamage.urls import file_name
from geodamage.vectors.attributes import storable
from geodamage.vectors.crs import EASTWARD, rejoined, unbroken_degrees
from geodamage.vectors.formats import read_file
from geodamage.vectors.read_errors import unreadable
from geodamage.vectors.region import (
    Region,
    Role,
    check_crossings,
    check_overlaps,
    check_vertices,
    is_broken,
    near_region,
)
from geodamage.vectors.tags import mended

Source: TypeAlias = str | Path | gpd.GeoDataFrame
NAME_ATTRIBUTE = "geodamage_name"  # of a GeoDataFrame that stands for a file
READ_ERRORS = (
    *(DataSourceError, DataLayerError, pa.ArrowException),
    *(OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error),
)


def source_name(source: Source) -> str:
    """Name a layer without its folders or URL."""
    if isinstance(source, gpd.GeoDataFrame):
        return str(source.attrs.get(NAME_ATTRIBUTE, "the given GeoDataFrame"))
    return file_name(str(source))


def read_layer(source: Source, role: Role, region: Region) -> gpd.GeoDataFrame:
    """Read a file, or `file::layer`, into valid 2D geometries of the role's dimensions."""
    name = source_name(source)
    given = source if isinstance(source, gpd.GeoDataFrame) else _read(str(source), role, region)
    frame = near_region(name, given, role, region).reset_index(drop=True)
    region.check_datum(name, frame.crs)
    check_vertices(name, frame.count_coordinates().sum())
    shapes = placed(frame.geometry, region)
    check_crossings(name, shapes, role, region)
    valid = shapely.make_valid(shapes)
    wanted = _of_dimensions(valid, role.dimensions)
    if not shapely.intersects(wanted, region.area).any():
        if shapely.intersects(valid, region.area).any():
            raise role.lacking(name)
        raise InputError(f"{name}: {_why_elsewhere(given, frame.crs, region)}.")
    if role.graded:
        check_overlaps(name, wanted, role, region)

    unwanted = shapely.is_missing(wanted) & ~shapely.is_missing(shapes)
    other = unwanted & ~np.isin(shapely.get_dimensions(shapes), role.dimensions)
    note_left_out(name, is_broken(frame) | (unwanted & ~other), "for a broken or missing geometry")
    note_left_out(name, other, f"for not being {role.kinds}")
    attributes = pd.DataFrame(frame.drop(columns=frame.geometry.name)).apply(storable)
    for column in attributes.select_dtypes("str"):
        attributes[column] = mended(attributes[column])
    layer = gpd.GeoDataFrame(attributes, geometry=wanted, crs=region.crs)
    return layer if role.whole else layer[layer.geometry.notna()].reset_index(drop=True)


def note_left_out(name: str, left_out: NDArray[np.bool_] | pd.Series, why: str) -> None:
    if left_out.any():
        note(name, f"{left_out.sum():,} of {len(left_out):,} features left out, {why}.")


def without(
    source: Source, layer: gpd.GeoDataFrame, other: pd.Series, kind: str
) -> gpd.GeoDataFrame:
    """Leave out the features that are of another kind, and say how many."""
    if other.all():
        raise InputError(f"{source_name(source)}: holds no {kind} here. Check the file.")
    note_left_out(source_name(source), other, f"for not being {kind}")
    return layer[~other].reset_index(drop=True)


def _read(source: str, role: Role, region: Region) -> gpd.GeoDataFrame:
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks on what we mend or count
            return read_file(source, role, region)
    except READ_ERRORS as error:
        raise unreadable(source, error) from error


def placed(shapes: gpd.GeoSeries, region: Region) -> Shapes:
    """Return flat shapes in the region's CRS, and None for those that have no place in it."""
    if unbroken_degrees(region.place) == EASTWARD:
        shapes = rejoined(shapes)
    flat = shapely.force_2d(shapes.to_crs(region.crs).to_numpy())
    points, owners = shapely.get_coordinates(flat, return_index=True)
    flat[owners[~np.isfinite(points).all(1)]] = None
    flat[shapely.is_empty(flat)] = None
    return np.asarray(flat)


def _why_elsewhere(frame: gpd.GeoDataFrame, crs: CRS, region: Region) -> str:
    """Name the cause, and the cure, of a layer's having nothing on the image."""
    if len(frame) and is_broken(frame).all():
        return "none of its features has a geometry that can be read. Export it again"
    west, south, east, north = extent = frame.total_bounds
    if crs.is_geographic and np.abs(extent).max() > 360:
        return (
            f"its coordinates are not degrees, as its CRS ({crs.name}) says. Assign the right one"
        )
    as_given = shapely.box(*extent)
    swapped = shapely.box(south, west, north, east)
    near = region.surroundings(crs.srs, extent)
    if near.intersects(swapped) and not near.intersects(as_given):
        return "does not overlap the image, but would with x and y swapped. Swap them in QGIS"
    return "does not overlap the image. Check that both are of one place, and their CRS"


def _of_dimensions(shapes: Shapes, dimensions: tuple[int, ...]) -> Shapes:
    """Keep the wanted parts of collections, and make all else None."""
    shapes = shapes.copy()
    is_collection = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    for index in np.flatnonzero(is_collection):
        parts = shapely.get_parts(shapes[index])
        wanted = (parts[shapely.get_dimensions(parts) == dimension] for dimension in dimensions)
        shapes[index] = shapely.union_all(next((found for found in wanted if len(found)), []))
    shapes[shapely.is_empty(shapes) | ~np.isin(shapely.get_dimensions(shapes), dimensions)] = None
    return shapes


def find_column(frame: pd.DataFrame, *patterns: str) -> str | None:
    """Return the first non-empty column that a pattern matches whole, in any letter case."""
    for pattern in patterns:
        for column in frame.columns:
            if re.fullmatch(pattern, str(column).strip(), re.I) and frame[column].notna().any():
                return str(column)
    return None
