"""Population counts, from a raster or from polygons, as zones with the `people` in each."""

import math
import re
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio import Affine, windows
from rasterio.errors import RasterioError
from skimage.measure import block_reduce

from geodamage.errors import InputError
from geodamage.geometry import clip_to
from geodamage.vectors.crs import stated_crs
from geodamage.vectors.read_errors import check_file
from geodamage.vectors.reading import Source, find_column, note_left_out, read_layer, source_name
from geodamage.vectors.region import POLYGON, Region, Role

POPULATION = Role("--population", (POLYGON,), ("population|people|census",))
RASTERS = (".tif", ".tiff", ".asc", ".img")
COUNTS = (
    "population|people|residents|inhabitants|persons",
    "t_tl|(tot(al)?_?)?pop(ulation)?(_?(tot(al)?|count|sum|\\d{2,4}))?",
)
DENSITY = "_pd_|density"  # in the names of WorldPop's and GPW's files of people a km²
MOST_CELLS = 250_000  # a finer raster is summed into larger cells
# Where a larger zone lies mostly off the map, its area says nothing of who lives on the map.
LARGEST_CUT_ZONE_M2 = 5e6
FINER = "Give a grid of people a cell, such as WorldPop's, GHS-POP or Kontur's."


def read_population(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the zones near the region. A raster's cell is a zone, so no sum is warped."""
    name = source_name(source)
    address = None if isinstance(source, gpd.GeoDataFrame) else _raster_address(str(source))
    zones = _raster_zones(name, address, region) if address else _polygon_zones(source, region)
    on_map_m2 = shapely.area(clip_to(zones.geometry.to_numpy(), region.area))
    on_map = on_map_m2 > 0
    if not zones.people[on_map].any():
        raise InputError(f"{name}: counts nobody on the image. Check that both are of one place.")

    too_large = (zones.area > LARGEST_CUT_ZONE_M2) & (on_map_m2 < zones.area / 2)
    if too_large[on_map].all():
        raise InputError(
            f"{name}: its areas reach far beyond the image, so they cannot say who lives on it. "
            + FINER
        )
    note_left_out(name, too_large[on_map], "for reaching far beyond the image")
    return zones[~too_large].reset_index(drop=True)


def _polygon_zones(source: Source, region: Region) -> gpd.GeoDataFrame:
    name = source_name(source)
    layer = read_layer(source, POPULATION, region)
    if not (column := find_column(layer, *COUNTS)):
        raise InputError(f"{name}: has no column of people. Name that column population.")
    people = pd.to_numeric(layer[column], errors="coerce").astype(float)
    if len(wrong := layer[column][layer[column].notna() & ~people.between(0, 1e10)]):
        raise InputError(
            f"{name}: {str(wrong.iloc[0])!r} in column {column} is no number of people. Write it "
            "as 1250, or leave it empty."
        )
    return gpd.GeoDataFrame({"people": people}, geometry=layer.geometry).dropna()


def _raster_address(source: str) -> str | None:
    """Return what GDAL opens, if the file is a raster or a zip that holds one."""
    path = check_file(source.partition("::")[0])
    if path.suffix.lower() in RASTERS:
        return str(path)
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if "__MACOSX" not in name]
    rasters = [name for name in members if Path(name).suffix.lower() in RASTERS]
    if len(rasters) > 1:
        raise InputError(f"{path.name}: holds {len(rasters)} rasters. Unpack it, and give one.")
    return f"/vsizip/{{{path.resolve()}}}/{rasters[0]}" if rasters else None


def _raster_zones(name: str, address: str, region: Region) -> gpd.GeoDataFrame:
    if re.search(DENSITY, name, re.I):
        raise InputError(f"{name}: by its name it holds people a km², and not counts. {FINER}")
    try:
        with rasterio.open(address) as raster:
            if raster.count != 1:
                raise InputError(f"{name}: has {raster.count} bands, and not one. {FINER}")
            crs = stated_crs(name, raster.crs, region.assume_crs, raster.bounds)
            boxes = shapely.get_parts(region.surroundings(crs, raster.bounds))
            parts = [_cells(raster, box) for box in boxes]
    except RasterioError as error:
        raise InputError(f"{name}: cannot be read as a raster. Copy it again.") from error
    if not any(map(len, parts)):
        raise InputError(f"{name}: has no value on the image. Check that both are of one place.")
    region.check_datum(name, crs)
    return pd.concat(parts, ignore_index=True).set_crs(crs).to_crs(region.crs)


def _cells(raster: rasterio.DatasetReader, box: shapely.Polygon) -> gpd.GeoDataFrame:
    """Return the cells that have a count and reach into a box, in the raster's own CRS."""
    columns, rows = ~raster.transform * tuple(shapely.get_coordinates(box).T)
    spans = [
        np.clip([math.floor(places.min()), math.ceil(places.max())], 0, size).tolist()
        for places, size in ((rows, raster.height), (columns, raster.width))
    ]
    window = windows.Window.from_slices(*spans)
    if not (size := window.width * window.height):
        return gpd.GeoDataFrame({"people": np.zeros(0)}, geometry=[])
    counts = raster.read(1, window=window, masked=True).astype(float).filled(np.nan)
    known = np.isfinite(counts) & (counts >= 0)  # some files mark no data only by -200 or the like
    step = math.ceil(math.sqrt(size / MOST_CELLS))
    people = block_reduce(np.where(known, counts, 0), step) * raster.scales[0]
    rows, columns = np.nonzero(block_reduce(known, step))
    place = raster.window_transform(window) * Affine.scale(step)
    squares = shapely.box(columns, rows, columns + 1, rows + 1)
    cells = shapely.transform(squares, lambda points: np.column_stack(place * tuple(points.T)))
    return gpd.GeoDataFrame({"people": people[rows, columns]}, geometry=cells)
