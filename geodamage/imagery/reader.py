"""The one reader: any imagery as levelled 8-bit RGB on a metric grid, with what is valid in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import geometry_mask
from rasterio.transform import from_origin

from geodamage.classes import PIXEL_M
from geodamage.geometry import Bounds
from geodamage.grid import shape_of
from geodamage.imagery.blur import SQUARE_PX, blurred_squares
from geodamage.imagery.deliveries import Delivery
from geodamage.imagery.levelling import levelled, surroundings
from geodamage.imagery.mosaic import Layers, read_mosaics
from geodamage.imagery.scene import Scene


@dataclass(frozen=True)
class Pixels:
    """A rectangle of ground, north up."""

    rgb: NDArray[np.uint8]  # (rows, columns, 3), black where not valid
    valid: NDArray[np.bool_]  # (rows, columns), as are the rest
    blurred: NDArray[np.bool_]  # valid, but too blurred or compressed to show rubble
    unreadable: NDArray[np.bool_]  # not valid, because a file failed
    unlevelled: Layers | None = None  # the file's own tones, if all are of one delivery


@dataclass(frozen=True)
class Imagery:
    """Deliveries under one metric CRS. Each shows where it graded, and elsewhere the first."""

    deliveries: tuple[Delivery, ...]
    crs: str

    @property
    def scenes(self) -> list[Scene]:
        """Those of every delivery, in order."""
        return [scene for delivery in self.deliveries for scene in delivery.scenes]

    @property
    def outline(self) -> shapely.Geometry:
        return shapely.union_all([scene.outline for scene in self.scenes])


def read_pixels(imagery: Imagery, bounds: Bounds, pixel_m: float = PIXEL_M) -> Pixels:
    """Read a rectangle, which may reach past the scenes."""
    read = partial(read_delivery, crs=imagery.crs, bounds=bounds, pixel_m=pixel_m)
    return _as_chosen(imagery, bounds, pixel_m, read)


def in_true_colours(pixels: Pixels, delivery: Delivery) -> Pixels:
    """Undo the levelling. An image of over 8 bits keeps it, having no tones made for a screen."""
    if pixels.unlevelled is None or any(scene.stretch for scene in delivery.scenes):
        return pixels
    return replace(pixels, rgb=np.dstack(list(pixels.unlevelled[:3])))


def read_close_up(
    imagery: Imagery, bounds: Bounds, pixel_m: float = PIXEL_M, true_colours: bool = False
) -> Pixels:
    """Read a rectangle for the eye: levelled by its own ground alone, and not judged for blur.

    The ground that `read_pixels` reads around it would take several times as long.
    """

    def read(delivery: Delivery) -> Pixels:
        (own,) = read_mosaics(delivery.scenes, imagery.crs, [bounds])
        margins = np.abs(np.subtract(surroundings(bounds), bounds)) / PIXEL_M
        left, bottom, right, top = margins.round().astype(int)
        alone = np.pad(own.layers, [(0, 0), (top, bottom), (left, right)])
        if pixel_m != PIXEL_M:
            (own,) = read_mosaics(delivery.scenes, imagery.crs, [bounds], pixel_m)
        valid = own.layers[3] > 0
        rgb = levelled(own.layers, bounds, alone, delivery.tones)
        pixels = Pixels(rgb, valid, np.zeros_like(valid), own.unreadable & ~valid, own.layers)
        return in_true_colours(pixels, delivery) if true_colours else pixels

    return _as_chosen(imagery, bounds, pixel_m, read)


def _as_chosen(
    imagery: Imagery, bounds: Bounds, pixel_m: float, read: Callable[[Delivery], Pixels]
) -> Pixels:
    """Lay on each other as many deliveries as the rectangle needs."""
    shape = shape_of(bounds, pixel_m)
    box = shapely.box(*bounds)
    grid = from_origin(bounds[0], bounds[3], pixel_m, pixel_m)
    pixels = Pixels(np.zeros((*shape, 3), np.uint8), *np.zeros((3, *shape), bool))
    for delivery in imagery.deliveries:
        chosen = np.zeros(shape, bool)
        if len(imagery.deliveries) > 1 and (near := shapely.clip_by_rect(delivery.graded, *bounds)):
            chosen = geometry_mask([near], shape, grid, invert=True)
        if delivery.reaches(box) and (chosen.any() or not pixels.valid.all()):
            pixels = overlaid(pixels, read(delivery), chosen)
    return pixels


def overlaid(under: Pixels, over: Pixels, chosen: NDArray[np.bool_]) -> Pixels:
    """Take the second pixels where they are chosen, and wherever the first have a gap."""
    taken = over.valid & (chosen | ~under.valid)
    valid = under.valid | over.valid
    rgb = np.where(taken[..., None], over.rgb, under.rgb) if under.valid.any() else over.rgb
    blurred = np.where(taken, over.blurred, under.blurred)
    return Pixels(rgb, valid, blurred, (under.unreadable | over.unreadable) & ~valid)


def read_delivery(
    delivery: Delivery, crs: str, bounds: Bounds, pixel_m: float = PIXEL_M, retry: bool = False
) -> Pixels:
    """Read a rectangle of one delivery, levelled and judged by the ground around it.

    With `retry`, a read that fails is tried again for a while before its ground is given up.
    """
    outer = surroundings(bounds)
    (around,) = read_mosaics(delivery.scenes, crs, [outer], retry=retry)
    top = (outer[3] - bounds[3]) / PIXEL_M
    left = (bounds[0] - outer[0]) / PIXEL_M
    height, width = shape_of(bounds, pixel_m)
    rows = _under(top, height, pixel_m)
    columns = _under(left, width, pixel_m)
    on_same_grid = pixel_m == PIXEL_M and top % 1 == 0 and left % 1 == 0
    if on_same_grid:
        own = around.part(rows[0], columns[0], (height, width))
    else:
        (own,) = read_mosaics(delivery.scenes, crs, [bounds], pixel_m, retry)

    squares = blurred_squares(around.layers, delivery.detail)
    smooth = squares[:, columns // SQUARE_PX].take(rows // SQUARE_PX, axis=0)
    valid = own.layers[3] > 0
    rgb = levelled(own.layers, bounds, around.layers, delivery.tones)
    return Pixels(rgb, valid, (smooth | own.spoilt) & valid, own.unreadable & ~valid, own.layers)


def _under(start: float, count: int, pixel_m: float) -> NDArray[np.int64]:
    """Return the surroundings' pixel under the centre of each of so many rows or columns."""
    return (start + (np.arange(count) + 0.5) * pixel_m / PIXEL_M).astype(np.int64)
