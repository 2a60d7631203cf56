"""Vector layers, from a file or a GeoDataFrame, made clean and put in the site's CRS."""

import re
import warnings
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from ftfy import fix_encoding
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.errors import InputError
from geodamage.layers.antimeridian import EASTWARD, rejoined, unbroken_degrees
from geodamage.layers.roles import FOOTPRINTS, Role, Site
from geodamage.layers.vector_files import check_vertices, near_site, read_file
from geodamage.urls import file_name

Source: TypeAlias = str | Path | gpd.GeoDataFrame
Shapes = NDArray[Any]  # of shapely geometries


def source_name(source: Source) -> str:
    """Name a layer without its folders or URL."""
    if isinstance(source, gpd.GeoDataFrame):
        return "the given GeoDataFrame"
    return file_name(str(source))


def read_layer(source: Source, role: Role, site: Site) -> gpd.GeoDataFrame:
    """Read a file, or `file::layer`, into valid 2D geometries of the role's dimensions."""
    name = source_name(source)
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks on what is mended below
            frame = (
                source
                if isinstance(source, gpd.GeoDataFrame)
                else read_file(str(source), role, site)
            )
    except (DataSourceError, DataLayerError, OSError, ValueError) as error:
        parts = " A shapefile needs its .shx and .dbf beside it." * name.lower().endswith(".shp")
        raise InputError(
            f"{name}: cannot be read as a vector layer; it may be cut short.{parts} "
            "Copy it again, or export it from QGIS as a GeoPackage."
        ) from error
    frame = near_site(name, frame, role, site)
    site.check_datum(name, frame.crs)
    check_vertices(name, frame.count_coordinates().sum())
    if unbroken_degrees(site.place) == EASTWARD:
        frame = frame.set_geometry(rejoined(frame.geometry))
    frame = frame.to_crs(site.crs).reset_index(drop=True)
    shapes = shapely.force_2d(frame.geometry.to_numpy())
    shapes[~np.isfinite(shapely.bounds(shapes)).all(1)] = None
    shapes = _of_dimensions(shapely.make_valid(shapes), role.dimensions)
    attributes = pd.DataFrame(frame.drop(columns=frame.geometry.name)).apply(_plain)
    layer = gpd.GeoDataFrame(attributes, geometry=shapes, crs=site.crs)
    if len(layer) and layer.geometry.isna().all() and frame.intersects(site.area).any():
        raise role.lacking(name)
    if not layer.intersects(site.area).any():
        raise InputError(
            f"{name}: does not overlap the image. Check that both are of one place, and their CRS."
        )
    return layer if role.whole else layer[layer.geometry.notna()].reset_index(drop=True)


def read_footprints(source: Source, site: Site) -> gpd.GeoDataFrame:
    found = read_layer(source, FOOTPRINTS, site)
    if {"building", "landuse", "natural"} <= set(found.columns):  # all of OpenStreetMap's areas
        found = found[found.building.notna() & (found.building != "no")]
    return found.reset_index(drop=True)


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
