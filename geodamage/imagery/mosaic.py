"""Warping scenes onto a metric grid, as one 8-bit mosaic. What cannot be read is left out."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from PIL import Image
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.features import geometry_mask
from rasterio.transform import Affine, from_origin
from rasterio.warp import reproject, transform
from rasterio.windows import Window

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.geometry import Bounds
from geodamage.grid import shape_of
from geodamage.imagery.nodata import false_ground, read_shown
from geodamage.imagery.read_errors import sound_jpeg, with_retries
from geodamage.imagery.scene import Scene
from geodamage.imagery.sources import open_or_reuse
from geodamage.urls import is_remote

Layers = NDArray[np.uint8]  # red, green, blue and alpha
Corner = NDArray[np.int64]  # a row and a column of a file
PART_PX = 896  # warped at a time, which bounds memory
NO_OVERVIEWS = {"GDAL_OVERVIEW_OVERSAMPLING_THRESHOLD": "0"}  # reaches the files of a VRT too
KERNEL_PX = 6  # read beyond a part, for the resampling kernel
MOST_REDUCED = 3  # times. Only a sliver at a scene's edge is finer, and padding it would be costly


def read_layers(
    source: rasterio.DatasetReader, scene: Scene, crs: str, bounds: Bounds, pixel_m: float
) -> Layers:
    """Read a rectangle, which may reach past the scene. Raises RasterioError if a read fails.

    Alpha is 1 where there is ground to see. Elsewhere every layer is 0.
    """
    grid = from_origin(bounds[0], bounds[3], pixel_m, pixel_m)
    shape = shape_of(bounds, pixel_m)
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
    if not (last > first).all():
        return
    read = _layers(source, scene, first, last, shrink)
    steps = ((last - first) / read.shape[1:])[::-1]
    read_grid = source.transform * Affine.translation(*first[::-1]) * Affine.scale(*steps)
    to_read = ~read_grid * grid
    is_finer = all(1 < step < MOST_REDUCED for step in (to_read.a, to_read.e))
    if is_finer and to_read.is_rectilinear and scene.crs == crs:
        layers[:] = _reduced(read, to_read, width, height)
        return
    # Left to GDAL, the kernel's width would depend on how much of the scene is in view.
    scale = min(1, scene.pixel_m * shrink / grid.a)
    layers[:] = reproject(
        read,
        np.zeros_like(layers),
        read_grid,
        src_crs=scene.crs,
        dst_transform=grid,
        dst_crs=crs,
        src_alpha=4,
        dst_alpha=4,
        resampling=resampling,
        XSCALE=scale,
        YSCALE=scale,
    )[0]


def _reduced(read: Layers, to_read: Affine, width: int, height: int) -> Layers:
    """Do what a cubic warp to larger pixels would, one axis at a time, which is far faster."""
    left, top = to_read * (0, 0)
    right, bottom = to_read * (width, height)
    x, y = (int(edge) - KERNEL_PX for edge in (left, top))
    image = Image.merge("RGBA", list(map(Image.fromarray, read)))
    # Cropping pads with gaps, where the rectangle reaches past the scene.
    padded = image.crop((x, y, int(right) + KERNEL_PX, int(bottom) + KERNEL_PX))
    box = left - x, top - y, right - x, bottom - y
    reduced = padded.resize((width, height), Image.Resampling.BICUBIC, box)
    return np.stack([np.asarray(band) for band in reduced.split()])


def _layers(
    source: rasterio.DatasetReader, scene: Scene, first: Corner, last: Corner, shrink: int = 1
) -> Layers:
    top, left = first
    height, width = last - first
    with rasterio.Env(**({} if shrink == 1 or _has_own_overviews(source, scene) else NO_OVERVIEWS)):
        values, shown = read_shown(
            source,
            scene.bands,
            scene.pixel_m * shrink,
            window=Window(left, top, width, height),
            out_shape=(math.ceil(height / shrink), math.ceil(width / shrink)),
            resampling=Resampling.average,
        )
    if scene.stretch:
        shown &= ~scene.stretch.is_fill(values)
        values = scene.stretch(values)
    return np.concatenate([values, shown.view(np.uint8)[None] * np.uint8(255)])


def _has_own_overviews(source: rasterio.DatasetReader, scene: Scene) -> bool:
    """Say whether overviews were written with the pixels. Any others can show an older picture.

    GDAL stops calling a file a COG once it is edited, and reads no side files of a URL.
    """
    is_cog = source.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
    side_file = any(path.lower().endswith((".ovr", ".aux")) for path in source.files)
    return is_remote(scene.path) or ((is_cog or source.driver.startswith("JP2")) and not side_file)


@dataclass(frozen=True)
class Mosaic:
    """A rectangle of ground in the files' own tones."""

    bounds: Bounds
    pixel_m: float
    layers: Layers
    spoilt: NDArray[np.bool_]  # from a file whose detail is false
    unreadable: NDArray[np.bool_]  # where a file failed; a later one may have filled in

    @classmethod
    def blank(cls, bounds: Bounds, pixel_m: float) -> "Mosaic":
        shape = shape_of(bounds, pixel_m)
        layers = np.zeros((4, *shape), np.uint8)
        return cls(bounds, pixel_m, layers, np.zeros(shape, bool), np.zeros(shape, bool))

    def lacks(self, scene: Scene) -> bool:
        """Say whether the scene could add to it."""
        reaches = scene.outline.intersects(shapely.box(*self.bounds))
        return bool(reaches and self.layers[3].min() == 0)

    def fill(self, layers: Layers, scene: Scene) -> None:
        """Take a scene's pixels where there are none yet."""
        fresh = layers[3] > self.layers[3]
        for ours, theirs in zip(self.layers, layers, strict=True):
            ours += theirs * fresh.view(np.uint8)  # gaps are 0, and a masked copy is slow
        if scene.spoilt:
            self.spoilt[fresh] = True

    def part(self, top: int, left: int, shape: tuple[int, int]) -> "Mosaic":
        """Return a view of so many rows and columns, or of as many as there are."""
        cut = np.s_[top : top + shape[0], left : left + shape[1]]
        height, width = np.multiply(self.spoilt[cut].shape, self.pixel_m).tolist()
        west = self.bounds[0] + left * self.pixel_m
        north = self.bounds[3] - top * self.pixel_m
        arrays = self.layers[:, *cut], self.spoilt[cut], self.unreadable[cut]
        return Mosaic((west, north - height, west + width, north), self.pixel_m, *arrays)

    def windows(self) -> list["Mosaic"]:
        """Return views of its parts, each a window's pixels wide."""
        tops, lefts = (range(0, size, WINDOW_PX) for size in self.spoilt.shape)
        return [self.part(top, left, (WINDOW_PX, WINDOW_PX)) for top, left in product(tops, lefts)]


def read_mosaics(
    scenes: Sequence[Scene],
    crs: str,
    rectangles: Sequence[Bounds],
    pixel_m: float = PIXEL_M,
    retry: bool = False,
) -> list[Mosaic]:
    """Read rectangles, with one opening of each file. Where files overlap, the first wins.

    With `retry`, a read that fails is tried again for a while before its ground is given up.
    """
    mosaics = [Mosaic.blank(bounds, pixel_m) for bounds in rectangles]
    for scene in scenes:
        try:
            if retry:
                with_retries(scene.path, _fill, mosaics, scene, crs)
            else:
                _fill(mosaics, scene, crs)
        except RasterioError:
            _salvage([part for mosaic in mosaics for part in mosaic.windows()], scene, crs)
    return mosaics


def failure_to_open(scene: Scene) -> RasterioError | None:
    """Return the error with which a scene cannot be opened at all, if there is one."""
    try:
        with open_or_reuse(scene.source):
            return None
    except RasterioError as error:
        return error


def _fill(mosaics: Sequence[Mosaic], scene: Scene, crs: str) -> None:
    if lacking := [mosaic for mosaic in mosaics if mosaic.lacks(scene)]:
        with open_or_reuse(scene.source) as dataset:
            for mosaic in lacking:
                mosaic.fill(read_layers(dataset, scene, crs, mosaic.bounds, mosaic.pixel_m), scene)


def _salvage(parts: Sequence[Mosaic], scene: Scene, crs: str) -> None:
    """Read the parts one by one, and mark those that fail."""
    opens = not failure_to_open(scene)
    for part in parts:
        with suppress(RasterioError):
            if opens:
                _fill([part], scene, crs)
                continue
        grid = from_origin(part.bounds[0], part.bounds[3], part.pixel_m, part.pixel_m)
        part.unreadable[:] |= geometry_mask([scene.outline], part.spoilt.shape, grid, invert=True)
