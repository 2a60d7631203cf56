"""Which pixels show ground, and which are no-data or collar, tagged or not.

A gap that passed for ground could hide a collapse.

GDAL's own mask heeds only one of no-data, alpha and a mask band, so each is read here. A collar is
blank ground that runs along the image's edge. Elsewhere, shadows and roofs can look like gaps, so
size decides. Untagged white is left to the model, which takes wide white ground for cloud.
"""

from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.features import shapes
from rasterio.windows import Window
from scipy import ndimage

from geodamage.errors import InputError
from geodamage.grid import dilated, eroded, wide_parts
from geodamage.imagery.read_errors import skipping_damaged_parts

WIDEST_SHADOW_M = 30
STEP_M = 2
WHITE = 0xFFFFFF
LEAST_LIT = 140  # the mean sum of the other two bands, over ground that one band lacks
LEAST_VALUE = -999  # fill values such as -9999 lie at or below it, tagged or not

SURVEY_PX = 4096  # collars are traced on a copy no wider than this
MOST_DECODED_PX = 2e9  # for that copy, which takes about half a minute
LEAST_OF_EDGE = 0.05  # the share of it along which a collar runs
BLANK_TOLERANCE = 4  # of 255; compression leaves a collar not quite black or white

GREY = 110  # about the mean of levelled ground
REACH = 7  # of the ground that is carried into a gap, in steps of two pixels
GREY_WEIGHT = 0.02


def read_shown(
    source: DatasetReader, bands: tuple[int, ...], pixel_m: float, **where: Any
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return (3, rows, columns) values, and where they show ground. pixel_m is as they are read."""
    values = source.read(bands, **where)
    nodata = source.nodata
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
        gaps = _large(blank, pixel_m) | _wide(blank | ~shown, pixel_m)
        shown &= ~(blank & gaps)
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


def false_ground(layers: NDArray[np.uint8], pixel_m: float) -> NDArray[np.bool_]:
    """Find what has values, and yet shows no ground: flat fill, and ground that a band lacks."""
    step, size = _steps(pixel_m)
    samples = np.ascontiguousarray(layers[:, ::step, ::step])
    found = _flat_fill(samples, size) | _dead_band(samples, size)
    return _enlarged(found, step, layers.shape[1:])


def _flat_fill(samples: NDArray[np.uint8], size: int) -> NDArray[np.bool_]:
    """Find wide patches of exactly one colour, as a mosaic's fill or a redaction is.

    No ground is that even. White is left to the model, as a bright roof can be all white.
    """
    red, green, blue, alpha = samples.astype(np.int32)
    colour = np.where(alpha > 0, red << 16 | green << 8 | blue, WHITE)
    even = dilated(colour, size) == eroded(colour, size)
    return dilated(even & (colour != WHITE), size)


def _dead_band(samples: NDArray[np.uint8], size: int) -> NDArray[np.bool_]:
    """Find wide ground that one band lacks, as at a strip's end. Its colours are false.

    Water and deep shadow can have no red either, but then the other bands are dark too.
    """
    rgb = samples[:3]
    shown = samples[3] > 0
    dead = np.zeros(shown.shape, bool)
    for band in rgb:
        lacking = (band == 0) & shown
        if np.count_nonzero(lacking) >= size**2 and (wide := wide_parts(lacking, size)).any():
            regions, _ = ndimage.label(wide)
            light = np.bincount(regions.ravel(), rgb.sum(0).ravel())
            lit = light > LEAST_LIT * np.bincount(regions.ravel())
            dead |= wide & lit[regions]
    return dilated(dead, 3)


def _wide(gaps: NDArray[np.bool_], pixel_m: float) -> NDArray[np.bool_]:
    """Find the gaps that a square fits in. One at the edge may go on, so the square may too."""
    step, size = _steps(pixel_m)
    padded = np.pad(gaps[::step, ::step], size, constant_values=True)
    wide = wide_parts(padded, size)[size:-size, size:-size]
    return _enlarged(dilated(wide, 3), step, gaps.shape)


def _large(blank: NDArray[np.bool_], pixel_m: float) -> NDArray[np.bool_]:
    """Find the blanks with that square's area, however narrow, such as seams between strips."""
    step, size = _steps(pixel_m)
    regions, _ = ndimage.label(blank[::step, ::step], np.ones((3, 3)))
    large = np.bincount(regions.ravel()) > size**2
    return _enlarged(dilated(large[regions] & (regions > 0), 3), step, blank.shape)


def _steps(pixel_m: float) -> tuple[int, int]:
    """Return the pixels between samples, and the samples across the widest shadow."""
    step = max(1, int(STEP_M / pixel_m))
    return step, max(3, int(WIDEST_SHADOW_M / pixel_m / step) | 1)


def _enlarged(coarse: NDArray[np.bool_], step: int, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    return coarse.repeat(step, 1).repeat(step, 0)[: shape[0], : shape[1]]


def outline_and_collar(
    name: str, source: DatasetReader, bands: tuple[int, ...], pixel_m: float
) -> tuple[shapely.Geometry, shapely.Geometry] | None:
    """Trace the blank margin, in pixels. No shadow or roof runs far along an edge."""

    def blank(**where: object) -> NDArray[np.bool_]:
        values, shown = read_shown(source, bands, pixel_m, **where)
        return black_or_white(values, BLANK_TOLERANCE * (values.dtype == np.uint8)) | ~shown

    corners = product((0, source.width - 1), (0, source.height - 1))
    shrink = max(1, max(source.shape) / SURVEY_PX)
    shape = np.ceil(np.array(source.shape) / shrink).astype(int)
    blanks = None
    with skipping_damaged_parts(source):
        if _is_quick(source) and any(blank(window=Window(x, y, 1, 1)).all() for x, y in corners):
            blanks = blank(out_shape=tuple(shape))
    if blanks is None:
        return None
    collar = _along_the_edge(blanks)
    if collar.all():
        raise InputError(f"{name}: every pixel is blank. Export it again.")
    traced = [shapely.geometry.shape(part) for part, _ in shapes(collar.view(np.uint8), collar)]
    scale = (np.array(source.shape) / shape)[::-1]
    outline, margin = shapely.transform(
        [_hull(~collar), shapely.MultiPolygon(traced)], lambda points: points * scale
    )
    return outline, margin


def _along_the_edge(blanks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Keep the blank regions that take up much of the picture's edge."""
    regions, _ = ndimage.label(blanks)
    edge = np.r_[regions[0], regions[-1], regions[:, 0], regions[:, -1]]
    margins = np.flatnonzero(np.bincount(edge)[1:] > len(edge) * LEAST_OF_EDGE) + 1
    return np.isin(regions, margins)


def _hull(ground: NDArray[np.bool_]) -> shapely.Geometry:
    """Return the convex hull of some pixels, from the corners of the first and last in each row."""
    rows = np.flatnonzero(ground.any(1))
    first = ground[rows].argmax(1)
    last = ground.shape[1] - ground[rows, ::-1].argmax(1)
    corners = [np.c_[x, y] for x in (first, last) for y in (rows, rows + 1)]
    return shapely.multipoints(np.concatenate(corners)).convex_hull


def _is_quick(source: DatasetReader) -> bool:
    """Say whether a small copy can be had. If not, blank ground is still unseen when it is read."""
    pixels = source.width * source.height / max(source.overviews(1), default=1) ** 2
    # A VRT reads only where it has files, however far apart they lie.
    return bool(source.driver == "VRT" or pixels < MOST_DECODED_PX)


def faded_into_gaps(rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Let the ground fade to grey where there is none. A black edge would hide or feign rubble."""
    if valid.all():
        return rgb
    shown = valid[::2, ::2, None].astype(np.float32)
    near = ndimage.uniform_filter(rgb[::2, ::2] * shown, REACH, axes=(0, 1))
    weight = ndimage.uniform_filter(shown, REACH, axes=(0, 1))
    faded = ((near + GREY_WEIGHT * GREY) / (weight + GREY_WEIGHT)).astype(np.uint8)
    return np.where(valid[..., None], rgb, faded.repeat(2, 0).repeat(2, 1))
