"""One georeferenced file as 8-bit RGB on a metric grid, with a mask, in its own tones."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.features import geometry_mask
from rasterio.transform import Affine, from_origin
from rasterio.warp import reproject, transform
from rasterio.windows import Window

from geodamage.classes import PIXEL_M
from geodamage.imagery.gaps import false_ground, read_shown
from geodamage.imagery.identity import Signature
from geodamage.imagery.jpeg import sound_jpeg
from geodamage.imagery.source import Source
from geodamage.imagery.stretch import Stretch

Bounds = tuple[float, float, float, float]  # west, south, east, north
Layers = NDArray[np.uint8]  # red, green, blue and alpha
Corner = NDArray[np.int64]  # a row and a column of a file
PART_PX = 896  # warped at a time, which bounds memory
KERNEL_PX = 6  # read beyond a part, for the resampling kernel


@dataclass(frozen=True)
class Scene:
    """One picture and how to read it."""

    source: Source
    crs: str
    bands: tuple[int, ...]  # red, green, blue, counted from 1
    dtype: str
    stretch: Stretch | None  # None for 8 bits
    pixel_m: float
    spoilt: bool  # by compression
    outline: shapely.Geometry  # around the pixels that show ground, in the imagery's CRS
    collar: shapely.Geometry  # blank margins, tagged or not
    signature: Signature
    name: str  # of its image: the file, or the folder of tiles that holds it
    given: int  # that image's place among those that were named
    acquired: str  # the day that the file states, or ""

    @property
    def path(self) -> str:
        """The file by which messages name it."""
        return self.source.path


def read_layers(
    source: rasterio.DatasetReader, scene: Scene, crs: str, bounds: Bounds, pixel_m: float
) -> Layers:
    """Read a rectangle, which may reach past the scene. Raises RasterioError if a read fails.

    Alpha is 1 where there is ground to see. Elsewhere every layer is 0.
    """
    grid, shape = from_origin(bounds[0], bounds[3], pixel_m, pixel_m), shape_of(bounds, pixel_m)
    with sound_jpeg():
        layers = _resampled(source, scene, crs, grid, shape)
    valid = (layers[3] > 127) & ~false_ground(layers, pixel_m)
    box = shapely.box(*bounds)
    if scene.collar.intersects(box):
        collar = shapely.clip_by_rect(scene.collar, *box.buffer(9).bounds)
        valid &= geometry_mask([collar], shape, grid)
    layers[3] = 1
    layers *= valid.view(np.uint8)
    return layers


def shape_of(bounds: Bounds, pixel_m: float = PIXEL_M) -> tuple[int, int]:
    """Return the rows and columns of a rectangle."""
    west, south, east, north = bounds
    return round((north - south) / pixel_m), round((east - west) / pixel_m)


def _resampled(
    source: rasterio.DatasetReader, scene: Scene, crs: str, grid: Affine, shape: tuple[int, int]
) -> Layers:
    a, b, _, d, e, _ = source.transform[:6]
    # Pixels that already have the right size and direction are not resampled, which would blur.
    same = scene.crs == crs and np.allclose([a, b, d, abs(e)], [grid.a, 0, 0, grid.a])
    if same and e < 0:
        return _copied(source, scene, grid, shape)
    layers = np.zeros((4, *shape), np.uint8)
    resampling = Resampling.nearest if same else Resampling.cubic
    for top, left in product(range(0, shape[0], PART_PX), range(0, shape[1], PART_PX)):
        part = layers[:, top : top + PART_PX, left : left + PART_PX]
        _warp(source, scene, crs, grid * Affine.translation(left, top), part, resampling)
    return layers


def _copied(
    source: rasterio.DatasetReader, scene: Scene, grid: Affine, shape: tuple[int, int]
) -> Layers:
    """Do what a nearest-neighbour warp would, several times faster."""
    column, row = ~source.transform * (grid * (0.5, 0.5))
    start = np.floor([row, column]).astype(int)
    first, last = np.clip([start, start + shape], 0, source.shape)
    if not (last > first).all():
        return np.zeros((4, *shape), np.uint8)
    layers = _layers(source, scene, first, last)
    margins = np.c_[first - start, start + shape - last]
    return np.pad(layers, [(0, 0), *margins]) if margins.any() else layers


def _warp(
    source: rasterio.DatasetReader,
    scene: Scene,
    crs: str,
    grid: Affine,
    layers: Layers,
    resampling: Resampling,
) -> None:
    # Fine imagery is first averaged by a power of two, which its overviews may hold already.
    shrink = 2 ** max(0, int(np.log2(grid.a * 1.01 / scene.pixel_m)))
    height, width = layers.shape[1:]
    corners = grid * (np.array([0, 0, width, width]), np.array([0, height, 0, height]))
    x, y = np.array(transform(crs, scene.crs, *corners))
    if CRS.from_user_input(scene.crs).is_geographic:  # a scene may run on past 180 degrees
        x += 360 * np.round((source.transform.c - x) / 360)
    columns, rows = ~source.transform * (x, y)
    shrunk = np.array([rows, columns]) / shrink
    reach = np.array([shrunk.min(1) - KERNEL_PX, shrunk.max(1) + KERNEL_PX]).astype(int) * shrink
    first, last = np.clip(reach, 0, source.shape)
    if (last > first).all():
        read = _layers(source, scene, first, last, shrink)
        steps = ((last - first) / read.shape[1:])[::-1]
        # Left to GDAL, the kernel's width would depend on how much of the scene is in view.
        scale = min(1, scene.pixel_m * shrink / grid.a)
        layers[:] = reproject(
            read,
            np.zeros_like(layers),
            source.transform * Affine.translation(*first[::-1]) * Affine.scale(*steps),
            src_crs=scene.crs,
            dst_transform=grid,
            dst_crs=crs,
            src_alpha=4,
            dst_alpha=4,
            resampling=resampling,
            XSCALE=scale,
            YSCALE=scale,
        )[0]


def _layers(
    source: rasterio.DatasetReader, scene: Scene, first: Corner, last: Corner, shrink: int = 1
) -> Layers:
    (top, left), (height, width) = first, last - first
    values, shown = read_shown(
        source,
        scene.bands,
        scene.pixel_m * shrink,
        window=Window(left, top, width, height),
        out_shape=(math.ceil(height / shrink), math.ceil(width / shrink)),
        resampling=Resampling.average,
    )
    if scene.stretch:
        values, shown = scene.stretch(values), shown & ~scene.stretch.is_fill(values)
    return np.concatenate([values, shown.view(np.uint8)[None] * np.uint8(255)])
