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
BLANK_TOLERANCE = 4  # of 255; compression leaves a collar not quite black or white


def outline_and_collar(
    name: str, source: DatasetReader, bands: tuple[int, ...], pixel_m: float
) -> tuple[shapely.Geometry, shapely.Geometry] | None:
    """Trace the blank margin, in pixels. No shadow or roof runs far along an edge."""

    def blank(**where: object) -> NDArray[np.bool_]:
        values, shown = read_shown(source, bands, pixel_m, **where)
        return black_or_white(values, BLANK_TOLERANCE * (values.dtype == np.uint8)) | ~shown

    corners = product((0, source.width - 1), (0, source.height - 1))
    shape = np.ceil(np.array(source.shape) / max(1, max(source.shape) / SURVEY_PX)).astype(int)
    regions = None
    with overlooking_damage(source):
        if _is_quick(source) and any(blank(window=Window(x, y, 1, 1)).all() for x, y in corners):
            regions, _ = ndimage.label(blank(out_shape=tuple(shape)))
    if regions is None:
        return None
    edge = np.r_[regions[0], regions[-1], regions[:, 0], regions[:, -1]]
    margins = np.flatnonzero(np.bincount(edge)[1:] > len(edge) / 20) + 1
    collar = np.isin(regions, margins)
    rows = np.flatnonzero(~collar.all(1))
    if not len(rows):
        raise InputError(f"{name}: every pixel is blank. Export it again.")
    first, last = collar[rows].argmin(1), shape[1] - collar[rows, ::-1].argmin(1)
    ends = np.concatenate([np.c_[x, rows + down] for x in (first, last) for down in (0, 1)])
    traced = shapes(collar.view(np.uint8), collar)
    collar_shape = shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in traced])
    scale = (np.array(source.shape) / shape)[::-1]
    outline, margin = shapely.transform(
        [shapely.multipoints(ends).convex_hull, collar_shape], lambda p: p * scale
    )
    return outline, margin


def _is_quick(source: DatasetReader) -> bool:
    """Say whether a small copy can be had. If not, blank ground is still unseen when it is read."""
    pixels = source.width * source.height / max(source.overviews(1), default=1) ** 2
    # A VRT reads only where it has files, however far apart they lie.
    return bool(source.driver == "VRT" or pixels < MOST_DECODED_PX)
