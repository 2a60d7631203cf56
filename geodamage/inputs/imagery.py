"""The one reader: any georeferenced scenes as 8-bit RGB on a metric grid, with a mask."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import geometry_mask
from rasterio.transform import Affine, from_origin
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window
from scipy import ndimage

from geodamage.classes import PIXEL_M

Bounds = tuple[float, float, float, float]  # west, south, east, north
WIDEST_ROOF_M = 30

GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 64_000_000,  # its default is a twentieth of the machine, in every worker
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG reads as grey ground
}
REMOTE_SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_TIMEOUT": 60,
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/",  # or one failed request is remembered as the answer
}


@dataclass(frozen=True)
class Pixels:
    """A rectangle of ground, north up."""

    rgb: NDArray[np.uint8]  # (rows, columns, 3), black where not valid
    valid: NDArray[np.bool_]  # (rows, columns)


@dataclass(frozen=True)
class Stretch:
    """Turns a scene's numbers into 8 bits, alike in every window."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float = 1.0

    def __call__(self, bands: NDArray[np.number]) -> NDArray[np.uint8]:
        low, high = (np.array(ends, np.float32)[:, None, None] for ends in (self.low, self.high))
        scaled = np.nan_to_num((bands.astype(np.float32) - low) / (high - low)).clip(0, 1)
        stretched: NDArray[np.uint8] = (255 * scaled**self.gamma + 0.5).astype(np.uint8)
        return stretched


@dataclass(frozen=True)
class Scene:
    """One image file and how to read it. Holds no open handle, so it can travel to a worker."""

    path: str
    crs: str
    bands: tuple[int, ...]  # red, green, blue, counted from 1
    stretch: Stretch | None
    pixel_m: float
    overviews: tuple[int, ...]
    outline: shapely.Geometry  # around the pixels that show ground, in the imagery's CRS
    collar: shapely.Geometry  # blank margins, tagged or not
    fingerprint: str  # tells this picture from others, wherever it is stored


@dataclass(frozen=True)
class Imagery:
    """Scenes under one metric CRS. Where they overlap, the first wins."""

    scenes: tuple[Scene, ...]
    crs: str

    @property
    def outline(self) -> shapely.Geometry:
        return shapely.union_all([scene.outline for scene in self.scenes])

    @property
    def fingerprint(self) -> str:
        return "+".join(sorted(scene.fingerprint for scene in self.scenes))


def is_remote(path: str) -> bool:
    return "://" in path


def file_name(path: str) -> str:
    """Name a file without its folders, or the passwords and tokens that a URL can hold."""
    return PurePath(urlsplit(path).path if is_remote(path) else path).name


@contextmanager
def opened(path: str, **options: int) -> Iterator[rasterio.DatasetReader]:
    with rasterio.Env(**GDAL_SETTINGS, **(REMOTE_SETTINGS if is_remote(path) else {})):
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            source = rasterio.open(path, **options)
        with source:
            if source.transform.is_identity and source.gcps[0]:
                # Warping follows control points only where GDAL chooses the grid itself.
                alpha = ColorInterp.alpha not in source.colorinterp
                with WarpedVRT(source, resampling=Resampling.cubic, add_alpha=alpha) as rectified:
                    yield rectified
            else:
                yield source


def read_pixels(imagery: Imagery, bounds: Bounds, pixel_m: float = PIXEL_M) -> Pixels:
    """Read a rectangle, which may reach past the scenes. Raises RasterioError if a read fails."""
    west, south, east, north = bounds
    shape = round((north - south) / pixel_m), round((east - west) / pixel_m)
    grid, box = from_origin(west, north, pixel_m, pixel_m), shapely.box(*bounds)
    rgb, valid = np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    for scene in imagery.scenes:
        if scene.outline.intersects(box) and not valid.all():
            bands, fresh = _warp(scene, imagery.crs, grid, shape)
            if scene.collar.intersects(box):
                fresh &= geometry_mask(
                    [shapely.clip_by_rect(scene.collar, *box.buffer(9).bounds)], shape, grid
                )
            fresh &= ~valid
            for colour, band in enumerate(bands):
                rgb[..., colour] += band * fresh
            valid |= fresh
    return Pixels(rgb, valid)


def _warp(
    scene: Scene, crs: str, grid: Affine, shape: tuple[int, int]
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    level = sum(scene.pixel_m * factor <= grid.a * 1.01 for factor in scene.overviews) - 1
    with opened(scene.path, **({"overview_level": level} if level >= 0 else {})) as source:
        floats = source.dtypes[0].startswith("float")
        nodata = np.nan if floats and source.nodata is None else source.nodata
        a, b, _, d, e, _ = source.transform[:6]
        # Pixels that already have the right size and direction are not resampled, which would blur.
        same = scene.crs == crs and np.allclose([a, b, d, abs(e)], [grid.a, 0, 0, grid.a])
        if same and e < 0:
            bands, valid = _copied(source, scene.bands, grid, shape)
        else:
            with WarpedVRT(
                source,
                src_crs=scene.crs,
                src_nodata=nodata,
                nodata=nodata,
                crs=crs,
                transform=grid,
                height=shape[0],
                width=shape[1],
                resampling=Resampling.nearest if same else Resampling.cubic,
                add_alpha=ColorInterp.alpha not in source.colorinterp,
            ) as warped:
                layers = warped.read(
                    [*scene.bands, warped.colorinterp.index(ColorInterp.alpha) + 1]
                )
            bands, valid = layers[:3], layers[3] > 0
    if nodata in (0, 255) and not scene.stretch and not valid.all():
        # Shadows and white roofs can reach the no-data value. True gaps are wider.
        size = int(WIDEST_ROOF_M / grid.a) | 1
        inside = geometry_mask([scene.outline], shape, grid, invert=True)
        specks = ~valid & inside & ndimage.grey_closing(valid | ~inside, size)
        bands[:, specks], valid = nodata, valid | specks
    return scene.stretch(bands) if scene.stretch else bands, valid


def _copied(
    source: rasterio.DatasetReader, indexes: tuple[int, ...], grid: Affine, shape: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Do what a nearest-neighbour warp would, several times faster."""
    left, top = np.floor(~source.transform * (grid * (0.5, 0.5))).astype(int).tolist()
    rows, columns = (
        np.clip([start, start + size], 0, end)
        for start, size, end in zip((top, left), shape, source.shape, strict=True)
    )
    bands, valid = np.zeros((3, *shape), source.dtypes[0]), np.zeros(shape, bool)
    if np.ptp(rows) and np.ptp(columns):
        window, part = (
            Window.from_slices(rows.tolist(), columns.tolist()),
            np.s_[slice(*rows - top), slice(*columns - left)],
        )
        bands[:, *part] = source.read(indexes, window=window)
        valid[part] = source.read_masks(indexes, window=window).any(0) & ~np.isnan(bands[0][part])
    return bands, valid
