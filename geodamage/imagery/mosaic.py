"""The files of one delivery as one picture, with what cannot be read left out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.features import geometry_mask
from rasterio.transform import from_origin

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.imagery.failures import patiently
from geodamage.imagery.keeping import reading
from geodamage.imagery.raster import Bounds, Layers, Scene, read_layers, shape_of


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
        west, north = self.bounds[0] + left * self.pixel_m, self.bounds[3] - top * self.pixel_m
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
    patient: bool = False,
) -> list[Mosaic]:
    """Read rectangles, with one opening of each file. Where files overlap, the first wins.

    With patient, a read that fails is tried again for a while before its ground is given up.
    """
    mosaics = [Mosaic.blank(bounds, pixel_m) for bounds in rectangles]
    for scene in scenes:
        try:
            if patient:
                patiently(scene.path, _fill, mosaics, scene, crs)
            else:
                _fill(mosaics, scene, crs)
        except RasterioError:
            _salvage([part for mosaic in mosaics for part in mosaic.windows()], scene, crs)
    return mosaics


def failure_to_open(scene: Scene) -> RasterioError | None:
    """Return the error with which a scene cannot be opened at all, if there is one."""
    try:
        with reading(scene.source):
            return None
    except RasterioError as error:
        return error


def _fill(mosaics: Sequence[Mosaic], scene: Scene, crs: str) -> None:
    if lacking := [mosaic for mosaic in mosaics if mosaic.lacks(scene)]:
        with reading(scene.source) as dataset:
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
