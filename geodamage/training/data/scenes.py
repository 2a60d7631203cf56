"""Labelled scenes: pixels, and what their labels do and do not say about each cell."""

from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rasterio.features import rasterize
from rasterio.transform import from_origin
from scipy import ndimage

from geodamage.classes import CELL_M, CELL_PX, COVER, PIXEL_M, WINDOW_M
from geodamage.geometry import cell_means
from geodamage.imagery.fading import faded_into_gaps
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.raster import Bounds, shape_of
from geodamage.imagery.reader import read_pixels
from geodamage.imagery.scenes import open_imagery
from geodamage.training.data.chips import chip_sheet
from geodamage.training.data.grounds import (
    DAMAGED,
    FALLEN,
    STANDING,
    Ground,
    read_buildings,
    scene_paths,
    strip,
)

Cells = NDArray[np.float32]
# For each survey, in metres: the radius of a building that is only a point, and how far from a
# damaged one rubble may lie.
REACHES = {
    "buildings": (0, 8),
    "houses": (4.5, 11),
    "chips": (5.5, 14),
    "outlines": (0, 20),
    "points": (10, 32),
    "intact": (0, 0),
}


@dataclass(frozen=True)
class LabelledScene:
    """A scene's pixels and, for each cell, the share that its labels give to each meaning."""

    ground: Ground
    rgb: NDArray[np.uint8]
    usable: NDArray[np.bool_]
    cloud: Cells  # 1 under thick cloud, 0 where the ground can be read, between where unsure
    standing: Cells
    destroyed: Cells
    doubtful: Cells  # near damage, where rubble may or may not lie
    marked: Cells  # (rows, columns, 3): ground, building and rubble, from the marks
    broken: Cells | float = 0.0  # houses that half stand, where a survey saw them from above


def read_scenes(ground: Ground) -> list[LabelledScene]:
    """Return a ground's scenes, levelled as they are for mapping."""
    if ground.survey != "chips":
        return [_read_scene(ground, path) for path in scene_paths(ground)]
    rgb, houses, bounds = chip_sheet(scene_paths(ground))
    usable = np.ones(np.array(rgb.shape[:2]) // CELL_PX, bool)
    return [_labelled(ground, rgb, usable, np.zeros(usable.shape, np.float32), houses, bounds)]


def _read_scene(ground: Ground, path: Path) -> LabelledScene:
    imagery = open_imagery([path])
    inside = gpd.GeoSeries([strip(ground, imagery)], crs=imagery.crs)
    corners = inside.total_bounds / CELL_M
    west, south, east, north = np.r_[np.floor(corners[:2]), np.ceil(corners[2:])] * CELL_M
    bounds = west, south, max(east, west + WINDOW_M), max(north, south + WINDOW_M)
    pixels = read_pixels(imagery, bounds)
    usable = (cell_means(pixels.valid) > 0.7) & (burn_cells(inside, bounds) > 0.5)
    cloud = np.zeros(usable.shape, np.float32)
    if ground.cloudy:
        (unlevelled,) = read_mosaics(imagery.scenes, imagery.crs, [bounds])
        cloud = _thick_cloud(unlevelled.layers[:3].min(0))
    buildings = read_buildings(ground, inside)
    rgb = faded_into_gaps(pixels.rgb, pixels.valid)
    return _labelled(ground, rgb, usable, cloud, buildings, bounds)


def _labelled(
    ground: Ground,
    rgb: NDArray[np.uint8],
    usable: NDArray[np.bool_],
    cloud: Cells,
    buildings: gpd.GeoDataFrame,
    bounds: Bounds,
) -> LabelledScene:
    standing, destroyed, doubtful = burn_buildings(buildings, ground.survey, bounds)
    marked = np.zeros((*usable.shape, 3), np.float32)
    if ground.marks:
        marks = pd.read_csv(ground.marks)
        centres = gpd.GeoSeries.from_xy(marks.longitude, marks.latitude, crs=4326)
        circles = centres.to_crs(buildings.crs).buffer(marks.radius_m)
        marked = np.dstack([burn_cells(circles[marks.cover == name], bounds) for name in COVER[:3]])
    seen_broken = (buildings.state == DAMAGED) & (ground.survey in ("houses", "chips"))
    broken = burn_cells(buildings[seen_broken].buffer(REACHES[ground.survey][0]), bounds)
    return LabelledScene(ground, rgb, usable, cloud, standing, destroyed, doubtful, marked, broken)


def burn_buildings(
    buildings: gpd.GeoDataFrame, survey: str, bounds: Bounds
) -> tuple[Cells, Cells, Cells]:
    """Return the share of each cell that stands, that is destroyed, and that is near damage."""
    radius_m, spread_m = REACHES[survey]
    outlines, stands = buildings.buffer(radius_m), buildings.state == STANDING
    standing = burn_cells(outlines[stands], bounds)
    destroyed = burn_cells(outlines[buildings.state == FALLEN], bounds)
    return standing, destroyed, burn_cells(buildings[~stands].buffer(spread_m), bounds)


def burn_cells(shapes: gpd.GeoSeries, bounds: Bounds) -> Cells:
    """Return the share of each cell that the shapes cover."""
    size, transform = shape_of(bounds), from_origin(bounds[0], bounds[3], PIXEL_M, PIXEL_M)
    if shapes.empty:
        return np.zeros((size[0] // CELL_PX, size[1] // CELL_PX), np.float32)
    return cell_means(rasterize(shapes, size, transform=transform, dtype="uint8"))


def _thick_cloud(darkest_band: NDArray[np.uint8]) -> Cells:
    """Label as cloud what is pale, and has no detail over more ground than a roof covers."""
    grey = darkest_band.astype(np.float32)
    detail = cell_means(np.abs(grey - ndimage.uniform_filter(grey, 7)))
    detail = ndimage.uniform_filter(detail, 3)
    pale = cell_means(grey) > 125

    def wide(cells: NDArray[np.bool_]) -> Cells:
        # Cloud is found where it is wider than a roof, and followed from there to its edges.
        core = ndimage.binary_opening(cells, np.ones((9, 9)))
        result: Cells = ndimage.binary_dilation(core, iterations=12, mask=cells).astype(np.float32)
        return result

    return (wide(pale & (detail < 0.9)) + wide(pale & (detail < 1.8))) / 2
