"""Collars: the black or white margin around a scene, which is often not tagged as no-data."""

from itertools import product

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.features import shapes
from rasterio.windows import Window
from scipy import ndimage

from geodamage.errors import InputError
from geodamage.imagery.failures import overlooking_damage
from geodamage.imagery.gaps import black_or_white, read_shown

SURVEY_PX = 4096  # collars are traced on a copy no wider than this
MOST_DECODED_PX = 2e9  # for that copy, which takes about half a minute
LEAST_OF_EDGE = 0.05  # the share of it along which a collar runs
BLANK_TOLERANCE = 4  # of 255; compression leaves a collar not quite black or white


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
    with overlooking_damage(source):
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
    first, last = ground[rows].argmax(1), ground.shape[1] - ground[rows, ::-1].argmax(1)
    corners = [np.c_[x, y] for x in (first, last) for y in (rows, rows + 1)]
    return shapely.multipoints(np.concatenate(corners)).convex_hull


def _is_quick(source: DatasetReader) -> bool:
    """Say whether a small copy can be had. If not, blank ground is still unseen when it is read."""
    pixels = source.width * source.height / max(source.overviews(1), default=1) ** 2
    # A VRT reads only where it has files, however far apart they lie.
    return bool(source.driver == "VRT" or pixels < MOST_DECODED_PX)
