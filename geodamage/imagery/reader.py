"""The one reader: any georeferenced scenes as 8-bit RGB on a metric grid, with a mask."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import PurePath
from urllib.parse import urlsplit

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import geometry_mask
from rasterio.transform import Affine, from_origin
from rasterio.vrt import WarpedVRT
from rasterio.warp import reproject, transform
from rasterio.windows import Window

from geodamage.classes import PIXEL_M
from geodamage.imagery.gaps import flat_fill, read_shown
from geodamage.imagery.jpeg import sound_jpeg

Bounds = tuple[float, float, float, float]  # west, south, east, north
Layers = NDArray[np.uint8]  # red, green, blue and alpha
Corner = NDArray[np.int64]  # a row and a column of a file
PART_PX = 896  # warped at a time, which bounds memory
KERNEL_PX = 6  # read beyond a part, for the resampling kernel

GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 64_000_000,  # its default is a twentieth of the machine, in every worker
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG reads as grey ground
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # or a truncated PNG reads as noise
    # A local VRT can name URLs too.
    "GDAL_HTTP_TIMEOUT": 60,
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/",  # or one failed request is remembered as the answer
}
REMOTE_SETTINGS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}

# An unplaced image is refused in our own words. Set once, as threads undo each other's filters.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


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
        scaled = np.nan_to_num((bands.astype(np.float32).clip(low, high) - low) / (high - low))
        stretched: NDArray[np.uint8] = (255 * scaled**self.gamma + 0.5).astype(np.uint8)
        return stretched

    def is_fill(self, bands: NDArray[np.number]) -> NDArray[np.bool_]:
        """Find untagged fill: one value in every band, far beyond what any ground or glare is."""
        low, high = min(self.low), max(self.high)
        beyond = (bands[0] < low - (high - low) / 5) | (bands[0] > high + (high - low) * 8)
        fill: NDArray[np.bool_] = beyond & (bands == bands[0]).all(0)
        return fill


@dataclass(frozen=True)
class Scene:
    """One image file and how to read it. Holds no open handle, so it can travel to a worker."""

    path: str
    crs: str
    bands: tuple[int, ...]  # red, green, blue, counted from 1
    stretch: Stretch | None
    pixel_m: float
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
def opened(path: str) -> Iterator[rasterio.DatasetReader]:
    settings = GDAL_SETTINGS | (REMOTE_SETTINGS if is_remote(path) else {})
    with rasterio.Env(**settings), rasterio.open(path) as source:
        if source.transform.is_identity and source.gcps[0]:
            # Warping follows control points only where GDAL chooses the grid itself.
            alpha = ColorInterp.alpha not in source.colorinterp
            with WarpedVRT(
                source, resampling=Resampling.cubic, add_alpha=alpha, init_dest_nodata=False
            ) as rectified:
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
            layers = _read_scene(scene, imagery.crs, grid, shape)
            fresh = (layers[3] > 127) & ~valid & ~flat_fill(layers, pixel_m)
            if scene.collar.intersects(box):
                collar = shapely.clip_by_rect(scene.collar, *box.buffer(9).bounds)
                fresh &= geometry_mask([collar], shape, grid)
            for colour, band in enumerate(layers[:3]):
                rgb[..., colour] += band * fresh
            valid |= fresh
    return Pixels(rgb, valid)


def _read_scene(scene: Scene, crs: str, grid: Affine, shape: tuple[int, int]) -> Layers:
    layers = np.zeros((4, *shape), np.uint8)
    with sound_jpeg(), opened(scene.path) as source:
        a, b, _, d, e, _ = source.transform[:6]
        # Pixels that already have the right size and direction are not resampled, which would blur.
        same = scene.crs == crs and np.allclose([a, b, d, abs(e)], [grid.a, 0, 0, grid.a])
        if same and e < 0:
            _copy(source, scene, grid, layers)
            return layers
        for top, left in product(range(0, shape[0], PART_PX), range(0, shape[1], PART_PX)):
            part = layers[:, top : top + PART_PX, left : left + PART_PX]
            resampling = Resampling.nearest if same else Resampling.cubic
            _warp(source, scene, crs, grid * Affine.translation(left, top), part, resampling)
    return layers


def _copy(source: rasterio.DatasetReader, scene: Scene, grid: Affine, layers: Layers) -> None:
    """Do what a nearest-neighbour warp would, several times faster."""
    start = np.floor(~source.transform * (grid * (0.5, 0.5))).astype(int)[::-1]
    first, last = np.clip([start, start + layers.shape[1:]], 0, source.shape)
    if (last > first).all():
        layers[:, *map(slice, first - start, last - start)] = _layers(source, scene, first, last)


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
    corners = grid * (
        np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.array(layers.shape[:0:-1])[:, None]
    )
    x, y = np.array(transform(crs, scene.crs, *corners))
    if CRS.from_user_input(scene.crs).is_geographic:  # a scene may run on past 180 degrees
        x += 360 * np.round((source.transform.c - x) / 360)
    cells = np.array(~source.transform * (x, y))[::-1] / shrink
    reach = np.array([cells.min(1) - KERNEL_PX, cells.max(1) + KERNEL_PX]).astype(int) * shrink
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
    values, shown = read_shown(
        source,
        scene.bands,
        scene.pixel_m * shrink,
        window=Window(*first[::-1], *(last - first)[::-1]),
        out_shape=tuple(-((first - last) // shrink)),
        resampling=Resampling.average,
    )
    if scene.stretch:
        values, shown = scene.stretch(values), shown & ~scene.stretch.is_fill(values)
    return np.concatenate([values, shown[None] * np.uint8(255)])
