"""Which pixels of a file show ground. A gap that passed for ground could hide a collapse.

GDAL's own mask heeds only one of no-data, alpha and a mask band, and alpha only in some files.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags
from scipy import ndimage

WIDEST_SHADOW_M, STEP_M = 30, 2
WHITE = 0xFFFFFF
LEAST_LIT = 140  # the mean sum of the other two bands, over ground that one band lacks
LEAST_VALUE = -999  # fill values such as -9999 lie at or below it, tagged or not


def read_shown(
    source: DatasetReader, bands: tuple[int, ...], pixel_m: float, **where: Any
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return (3, rows, columns) values, and where they show ground. pixel_m is as they are read."""
    values, nodata = source.read(bands, **where), source.nodata
    shown = np.ones(values.shape[1:], bool)
    if has_palette(source, bands):
        values, shown = _looked_up(source, bands[0], values[0])
        nodata = None
    if values.dtype.kind == "f":
        shown &= np.isfinite(values).all(0)
    if ColorInterp.alpha in source.colorinterp:
        shown &= source.read(source.colorinterp.index(ColorInterp.alpha) + 1, **where) > 0
    flags = source.mask_flag_enums[bands[0] - 1]
    if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        shown &= source.read_masks(bands[0], **where) > 0
    if values.dtype.kind == "f" or values.dtype in (np.int16, np.int32):
        shown &= values.max(0) > LEAST_VALUE

    # Black is a gap, tagged or not. But shadows reach 0 and roofs 255, and true gaps are larger.
    blank = ~values.any(0)
    if nodata is not None:
        no_data = (values == nodata).all(0)
        if values.dtype == np.uint8 and nodata in (0, 255):
            blank |= no_data
        else:
            shown &= ~no_data
    if (blank & shown).any():
        shown &= ~(_large(blank, pixel_m) | _wide(blank | ~shown, pixel_m)) | ~blank
    return values, shown


def has_palette(source: DatasetReader, bands: tuple[int, ...]) -> bool:
    """Say whether the values of these bands only index a table of colours."""
    return bool(source.colorinterp[bands[0] - 1] == ColorInterp.palette)


def _looked_up(
    source: DatasetReader, band: int, indices: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the colours that a band's indices stand for, and where they are opaque."""
    table = np.array([*source.colormap(band).values(), (0, 0, 0, 0)], np.uint8).T
    colours = table.take(indices, axis=1, mode="clip")
    return colours[:3], (colours[3] > 0) & (indices != source.nodata)


def black_or_white(values: NDArray[Any], tolerance: int = 0) -> NDArray[np.bool_]:
    """Find pixels at either end of their type's range in every band, as a collar's are."""
    white = np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).max - tolerance
    found: NDArray[np.bool_] = (np.abs(values).max(0) <= tolerance) | (values.min(0) >= white)
    return found


def flat_fill(layers: NDArray[np.uint8], pixel_m: float) -> NDArray[np.bool_]:
    """Find wide patches of exactly one colour, as a mosaic's fill or a redaction is.

    No ground is that even. White is left to the model, as a bright roof can be all white.
    """
    step, size = _steps(pixel_m)
    *rgb, alpha = layers[:, ::step, ::step]
    colour = np.where(alpha, np.tensordot([1 << 16, 1 << 8, 1], rgb, 1), WHITE)
    even = (ndimage.morphological_gradient(colour, size) == 0) & (colour != WHITE)
    return _enlarged(ndimage.maximum_filter(even, size), step, layers.shape[1:])


def dead_band(layers: NDArray[np.uint8], pixel_m: float) -> NDArray[np.bool_]:
    """Find wide ground that one band lacks, as at a strip's end. Its colours are false.

    Water and deep shadow can have no red either, but then the other bands are dark too.
    """
    step, size = _steps(pixel_m)
    *rgb, alpha = layers[:, ::step, ::step]
    dead = np.zeros(alpha.shape, bool)
    lacking = [band == 0 for band in rgb if ((band == 0) & (alpha > 0)).sum() >= size**2]
    for empty in lacking:
        wide, _ = ndimage.label(ndimage.grey_opening(empty & (alpha > 0), size))
        sums = np.bincount(wide.ravel(), np.sum(rgb, 0).ravel())
        dead |= (wide > 0) & (sums > LEAST_LIT * np.bincount(wide.ravel()))[wide]
    return _enlarged(ndimage.maximum_filter(dead, 3), step, layers.shape[1:])


def _wide(gaps: NDArray[np.bool_], pixel_m: float) -> NDArray[np.bool_]:
    """Find the gaps that a square fits in. One at the edge may go on, so the square may too."""
    step, size = _steps(pixel_m)
    coarse = ndimage.grey_opening(np.pad(gaps[::step, ::step], size, constant_values=True), size)
    return _enlarged(ndimage.maximum_filter(coarse[size:-size, size:-size], 3), step, gaps.shape)


def _large(blank: NDArray[np.bool_], pixel_m: float) -> NDArray[np.bool_]:
    """Find the blanks with that square's area, however narrow, such as seams between strips."""
    step, size = _steps(pixel_m)
    regions, _ = ndimage.label(blank[::step, ::step], np.ones((3, 3)))
    large = (np.bincount(regions.ravel()) > size**2)[regions] & (regions > 0)
    return _enlarged(ndimage.maximum_filter(large, 3), step, blank.shape)


def _steps(pixel_m: float) -> tuple[int, int]:
    """Return the pixels between samples, and the samples across the widest shadow."""
    step = max(1, int(STEP_M / pixel_m))
    return step, max(3, int(WIDEST_SHADOW_M / pixel_m / step) | 1)


def _enlarged(coarse: NDArray[np.bool_], step: int, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    return coarse.repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]]
