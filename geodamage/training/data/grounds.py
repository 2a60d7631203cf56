"""Training ground: scenes, and what their labels do and do not say about each cell."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize
from rasterio.transform import from_origin
from scipy import ndimage

from geodamage.classes import CELL_M, CELL_PX, COVER, PIXEL_M
from geodamage.errors import InputError
from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, Pixels, read_pixels
from geodamage.imagery.scenes import open_imagery
from geodamage.toml_file import Located, Table, checked, read_toml

Cells = NDArray[np.float32]


@dataclass(frozen=True)
class Ground:
    """One [[ground]] of a recipe: an event or a town.

    survey says what the labels cover:
    buildings  every building is outlined, with xBD's `damage` or else intact
    outlines   some destroyed buildings are outlined; the rest is unknown
    points     every damaged building has a Copernicus point
    intact     nothing has collapsed
    """

    name: str
    images: Located  # a glob pattern
    survey: Literal["buildings", "outlines", "points", "intact"]
    labels: Located = ""
    share: float = 1.0  # of the training windows, relative to other grounds
    trust: float = 1.0  # how surely a destroyed building here shows as rubble
    cloudy: bool = False
    marks: Located = ""  # a CSV of circles that surely show ground, building or rubble
    longitudes: tuple[float, float] = (-180.0, 180.0)  # splits a town by ground


@dataclass(frozen=True)
class LabelledScene:
    """A scene's pixels and, for each cell, the share that its labels give to each meaning."""

    ground: Ground
    pixels: Pixels
    usable: NDArray[np.bool_]
    cloud: Cells  # 1 under thick cloud, 0 where the ground can be read, between where unsure
    standing: Cells
    destroyed: Cells
    doubtful: Cells  # near damage, where rubble may or may not lie
    marked: Cells  # (rows, columns, 3): ground, building and rubble, from the marks


class _GroundsFile(Table):
    ground: list[Ground]


def read_grounds(path: str) -> list[Ground]:
    return checked(_GroundsFile, read_toml(path), path).ground


def scene_paths(ground: Ground) -> list[Path]:
    paths = sorted(map(Path, glob.glob(ground.images)))  # noqa: PTH207 (the pattern is absolute)
    if not paths:
        raise InputError(f"{ground.images}: no such image. Set GEODAMAGE_DATA to the data folder.")
    return paths


def strip(ground: Ground, imagery: Imagery) -> shapely.Geometry:
    """Return the part of the imagery between the ground's longitudes."""
    west, east = ground.longitudes
    outline = gpd.GeoSeries([imagery.outline], crs=imagery.crs).to_crs(4326)
    return outline.intersection(shapely.box(west, -90, east, 90)).to_crs(imagery.crs).iloc[0]


def read_labelled_scene(ground: Ground, path: Path) -> LabelledScene:
    imagery = open_imagery([path])
    corners = np.array(imagery.outline.bounds) / CELL_M
    west, south, east, north = np.r_[np.floor(corners[:2]), np.ceil(corners[2:])] * CELL_M
    bounds = (west, south, east, north)
    pixels = read_pixels(imagery, bounds)
    inside = gpd.GeoSeries([strip(ground, imagery)], crs=imagery.crs)
    usable = (cell_means(pixels.valid) == 1) & (_burn(inside, bounds) > 0.5)
    cloud = thick_cloud(pixels) if ground.cloudy else np.zeros(usable.shape, np.float32)

    standing = destroyed = doubtful = gpd.GeoSeries([])
    if ground.labels:
        labels = gpd.read_file(ground.labels, bbox=inside).to_crs(imagery.crs)
        if ground.survey == "buildings":
            damage = labels.reindex(columns=["damage"]).damage
            hit = damage.isin(["destroyed", "major-damage", "un-classified"])
            standing, destroyed = labels.geometry[~hit], labels.geometry[damage == "destroyed"]
            doubtful = labels[hit].buffer(8)
        elif ground.survey == "points":
            destroyed = labels[labels.damage_gra == "Destroyed"].buffer(10)
            doubtful = labels.buffer(32)
        else:
            destroyed, doubtful = labels.geometry, labels.buffer(20)
    shares = (_burn(shapes, bounds) for shapes in (standing, destroyed, doubtful))
    standing_share, destroyed_share, doubtful_share = shares
    marked = np.zeros((*usable.shape, 3), np.float32)
    if ground.marks:
        marks = pd.read_csv(ground.marks)
        centres = gpd.GeoSeries.from_xy(marks.longitude, marks.latitude, crs=4326)
        circles = centres.to_crs(imagery.crs).buffer(marks.radius_m)
        marked = np.dstack([_burn(circles[marks.cover == name], bounds) for name in COVER[:3]])
    return LabelledScene(
        ground, pixels, usable, cloud, standing_share, destroyed_share, doubtful_share, marked
    )


def cell_means(pixels: NDArray[np.generic]) -> Cells:
    height, width = pixels.shape
    cells = pixels.reshape(height // CELL_PX, CELL_PX, width // CELL_PX, CELL_PX)
    means: Cells = cells.mean((1, 3), dtype=np.float32)
    return means


def _burn(shapes: gpd.GeoSeries, bounds: Bounds) -> Cells:
    west, south, east, north = bounds
    size = (round((north - south) / PIXEL_M), round((east - west) / PIXEL_M))
    transform = from_origin(west, north, PIXEL_M, PIXEL_M)
    if shapes.empty:
        return np.zeros((size[0] // CELL_PX, size[1] // CELL_PX), np.float32)
    return cell_means(rasterize(shapes, size, transform=transform, dtype="uint8"))


def thick_cloud(pixels: Pixels) -> Cells:
    """Label as cloud what is pale, and has no detail over more ground than a roof covers."""
    grey = pixels.rgb.min(-1).astype(np.float32)
    detail = cell_means(np.abs(grey - ndimage.uniform_filter(grey, 7)))
    detail = ndimage.uniform_filter(detail, 3)
    pale = cell_means(grey) > 125

    def wide(cells: NDArray[np.bool_]) -> Cells:
        # Cloud is found where it is wider than a roof, and followed from there to its edges.
        core = ndimage.binary_opening(cells, np.ones((9, 9)))
        result: Cells = ndimage.binary_dilation(core, iterations=12, mask=cells).astype(np.float32)
        return result

    return (wide(pale & (detail < 0.9)) + wide(pale & (detail < 1.8))) / 2
