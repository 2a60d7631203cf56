"""Training areas: the events and towns that a recipe names, as pixels with their labels."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from geodamage.classes import CELL_M, CELL_PX, COVER, PIXEL_M, WINDOW_M, WINDOW_PX
from geodamage.errors import InputError
from geodamage.geometry import Bounds
from geodamage.grid import cell_means
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.nodata import faded_into_gaps
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import Imagery, read_pixels
from geodamage.toml_file import Located, Table, checked, read_toml
from geodamage.training.cover_windows import (
    DOUBTFUL,
    FALLEN,
    HALF_FALLEN,
    REACHES,
    STANDING,
    burn_buildings,
    burn_cells,
)
from geodamage.training.samples import Cells

# The words of xBD, Copernicus and the Yushu and Ludian sets. Any other building is standing.
STATES = {
    **dict.fromkeys(["destroyed", "collapsed"], FALLEN),
    **dict.fromkeys(["major-damage", "severe", "damaged"], HALF_FALLEN),
    **dict.fromkeys(["un-classified", "possibly damaged"], DOUBTFUL),
}

CHIP_PX = 40  # a house and its yard are about 20 m across


@dataclass(frozen=True)
class TrainingArea:
    """One [[ground]] of a recipe.

    survey says what the labels cover:
    buildings  every building is outlined, with its `damage` or else intact
    houses     every house has a point, with its `damage`
    outlines   some destroyed buildings are outlined, and perhaps some standing ones
    points     every damaged building has a Copernicus point
    chips      `images` are pictures of single houses, in folders named for their damage
    intact     nothing has collapsed
    """

    name: str
    images: Located  # a glob pattern
    survey: Literal["buildings", "houses", "outlines", "points", "chips", "intact"]
    labels: Located = ""
    share: float = 1.0  # of the training windows, relative to other grounds
    trust: float = 1.0  # how surely a destroyed building here shows as rubble
    validation: bool = False  # never trained or calibrated on, and scored by every recipe
    cloudy: bool = False
    marks: Located = ""  # a CSV of circles that surely show ground, building or rubble
    longitudes: tuple[float, float] = (-180.0, 180.0)  # splits a town by ground


class _GroundsFile(Table):
    ground: list[TrainingArea]


def read_training_areas(path: str) -> list[TrainingArea]:
    return checked(_GroundsFile, read_toml(path), path).ground


def scene_paths(ground: TrainingArea) -> list[Path]:
    paths = sorted(map(Path, glob.glob(ground.images)))  # noqa: PTH207 (the pattern is absolute)
    if not paths:
        raise InputError(f"{ground.images}: no such image. Set GEODAMAGE_DATA to the data folder.")
    return paths


def strip(ground: TrainingArea, imagery: Imagery) -> shapely.Geometry:
    """Return the part of the imagery between the ground's longitudes."""
    west, east = ground.longitudes
    outline = gpd.GeoSeries([imagery.outline], crs=imagery.crs).to_crs(4326)
    return outline.intersection(shapely.box(west, -90, east, 90)).to_crs(imagery.crs).iloc[0]


def read_buildings(ground: TrainingArea, area: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Return the ground's labelled buildings near an area, in its CRS, each with its `state`."""
    if not ground.labels:
        return gpd.GeoDataFrame({"state": pd.array([], "str")}, geometry=[], crs=area.crs)
    labels = gpd.read_file(ground.labels, bbox=area).to_crs(area.crs)
    stated = labels.filter(["damage_gra", "damage", "truth"])
    words = stated.iloc[:, 0] if stated.columns.size else pd.Series("", labels.index)
    return labels[["geometry"]].assign(state=states_of(words))


def states_of(words: pd.Series) -> pd.Series:
    """Turn a publisher's words for damage into ours."""
    return words.astype("str").str.lower().map(STATES).replace(np.nan, STANDING)


def chip_sheet(paths: Sequence[Path]) -> tuple[NDArray[np.uint8], gpd.GeoDataFrame, Bounds]:
    """Return the sheet, a point with a `state` on each house, and the sheet's bounds.

    Ruins are gathered into loose quarters, as they are in a real town.
    """
    rng = np.random.default_rng(0)
    side = max(int(len(paths) ** 0.5), -(-WINDOW_PX // CHIP_PX))
    order = np.resize(rng.permutation(len(paths)), side**2)
    chosen = [paths[int(index)] for index in order]
    states = states_of(pd.Series([path.parent.name for path in chosen]))
    lean_to_ruin = (states != STANDING).to_numpy() + rng.normal(0, 0.45, side**2)
    shaking = ndimage.gaussian_filter(rng.normal(size=(side, side)), 1.5).ravel()
    rows, columns = np.divmod(shaking.argsort()[lean_to_ruin.argsort().argsort()], side)

    sheet = Image.new("RGB", (side * CHIP_PX, side * CHIP_PX))
    for path, row, column in zip(chosen, rows, columns, strict=True):
        with Image.open(path) as chip:
            small = chip.convert("RGB").resize((CHIP_PX, CHIP_PX), Image.Resampling.LANCZOS)
        sheet.paste(small, (column * CHIP_PX, row * CHIP_PX))
    rgb = np.asarray(sheet)
    black, white = np.percentile(rgb[::4, ::4], [0.5, 99.5], axis=(0, 1))
    levelled = ((rgb - black) / np.maximum(white - black, 1) * 240 + 5).clip(0, 255)

    chip_m = CHIP_PX * PIXEL_M
    centres = gpd.points_from_xy((columns + 0.5) * chip_m, (side - rows - 0.5) * chip_m)
    houses = gpd.GeoDataFrame({"state": states}, geometry=centres)
    return levelled.astype(np.uint8), houses, (0, 0, side * chip_m, side * chip_m)


@dataclass(frozen=True)
class LabelledScene:
    """A scene's pixels and, for each cell, the share that its labels give to each meaning."""

    ground: TrainingArea
    rgb: NDArray[np.uint8]
    usable: NDArray[np.bool_]
    cloud: Cells  # 1 under thick cloud, 0 where the ground can be read, between where unsure
    standing: Cells
    destroyed: Cells
    doubtful: Cells  # near damage, where rubble may or may not lie
    marked: Cells  # (rows, columns, 3): ground, building and rubble, from the marks
    broken: Cells | float = 0.0  # houses that half stand, where a survey saw them from above


def read_scenes(ground: TrainingArea) -> list[LabelledScene]:
    """Return a ground's scenes, levelled as they are for mapping."""
    if ground.survey != "chips":
        return [_read_scene(ground, path) for path in scene_paths(ground)]
    rgb, houses, bounds = chip_sheet(scene_paths(ground))
    usable = np.ones(np.array(rgb.shape[:2]) // CELL_PX, bool)
    return [_labelled(ground, rgb, usable, np.zeros(usable.shape, np.float32), houses, bounds)]


def _read_scene(ground: TrainingArea, path: Path) -> LabelledScene:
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
    ground: TrainingArea,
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
    seen_broken = (buildings.state == HALF_FALLEN) & (ground.survey in ("houses", "chips"))
    broken = burn_cells(buildings[seen_broken].buffer(REACHES[ground.survey][0]), bounds)
    return LabelledScene(ground, rgb, usable, cloud, standing, destroyed, doubtful, marked, broken)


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
