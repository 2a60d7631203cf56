"""Downloading the wanted ground of a view into one GeoTIFF, in parts that outlast a failure."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio import DatasetReader, windows
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import RasterioError
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from rasterio.warp import reproject
from rasterio.windows import Window

from geodamage.catalogues.choice import View
from geodamage.catalogues.items import Item
from geodamage.catalogues.links import is_web
from geodamage.classes import WINDOW_M
from geodamage.errors import InputError, OutputError, ServerError
from geodamage.files import atomic_write, digest_of
from geodamage.imagery.bands import colour_bands
from geodamage.imagery.nodata import has_palette, read_shown
from geodamage.imagery.read_errors import cause_of, lasting_cause, sound_jpeg, with_retries
from geodamage.imagery.sources import GDAL_SETTINGS, Source, keeping_open, open_or_reuse
from geodamage.limits import COARSEST_PIXEL_M
from geodamage.notes import Progress
from geodamage.urls import file_name
from geodamage.vectors.crs import WGS84, metric_crs

T = TypeVar("T")
Part = tuple[Window, NDArray[Any], NDArray[np.bool_]]  # its place, pixels and mask
PART_PX = 1024
FINEST_PIXEL_M = 0.25  # a drone's finer pixels are read from overviews, as `map` needs only 0.5 m
DEGREE_M = 111_320
GEOTIFF = {
    "driver": "GTiff",
    "tiled": True,
    "compress": "deflate",
    "zlevel": 1,
    "bigtiff": "IF_SAFER",
}


class AssetError(InputError):
    """The picture of some items is missing or unfit, and waiting will not cure that."""

    def __init__(self, items: Sequence[Item], cause: str) -> None:
        super().__init__(cause)
        self.items = items


@dataclass(frozen=True)
class Tile:
    """An item's picture, on the grid at which it is read."""

    item: Item
    crs: Any
    transform: Affine
    size: tuple[float, float]  # width and height
    step: int  # stored pixels to one that is read
    pixel_m: float
    bands: tuple[int, ...]
    count: int  # 1 for grey, or else 3
    dtype: str

    def in_pixels(self, shape: shapely.Geometry, crs: Any = WGS84) -> shapely.Geometry:
        """Lay a shape on this grid."""
        dense = shapely.segmentize(shape, shape.length / 64)
        placed = gpd.GeoSeries([dense], crs=crs).to_crs(self.crs)
        return placed.affine_transform((~self.transform).to_shapely()).iloc[0]

    def on_ground(self, shape: shapely.Geometry) -> shapely.Geometry:
        """Take a shape from this grid to its CRS."""
        return shapely.affinity.affine_transform(shape, self.transform.to_shapely())


def with_margin(ground: shapely.Geometry, margin_m: float) -> shapely.Geometry:
    """Widen ground in degrees by at least some metres."""
    degree_m = DEGREE_M * math.cos(math.radians(ground.centroid.y))
    return ground.buffer(margin_m / degree_m, join_style="mitre", mitre_limit=2)


def download(view: View, path: Path, scratch: Path, progress: Progress) -> None:
    """Write a view's ground, with its mask and time, on the grid of its first tile.

    Parts are kept in `scratch` until the file is whole, so a second call reads only the rest.
    """
    with keeping_open():
        tiles = [_from_picture(item, partial(_tile, item)) for item in view.items]
        grid = tiles[0]
        wanted = grid.in_pixels(with_margin(view.ground, WINDOW_M))  # the network looks that far
        outlines = [grid.in_pixels(t.on_ground(shapely.box(0, 0, *t.size)), t.crs) for t in tiles]
        wanted &= shapely.union_all(outlines)
        if not wanted.area:
            raise AssetError(view.items, "Its picture does not lie where the catalogue says.")
        folder = scratch / digest_of(
            repr((grid.item.acquisition, grid.transform, wanted.wkt)).encode()
        )
        parts = {folder / f"{part.col_off}_{part.row_off}.tif": part for part in _parts(wanted)}
        for done, (file, part) in enumerate(parts.items(), 1):
            if not file.exists():
                near = [
                    t for t, its in zip(tiles, outlines, strict=True) if its.intersects(_box(part))
                ]
                pixels, shown = _mosaic(near, grid, part)
                to_grid = Affine.translation(part.col_off, part.row_off)
                shown &= geometry_mask([wanted], shown.shape, to_grid, True, invert=True)
                _write(file, grid, part, [(part, pixels * shown, shown)], view)
            progress(done, len(parts))
    _write(path, grid, windows.union(*parts.values()), _stored(parts, view), view)
    shutil.rmtree(folder)


def _from_picture(item: Item, read: Callable[[DatasetReader], T]) -> T:
    """Read from an item's picture, with retries."""
    # Other formats, such as VRT, can name files on this machine.
    source = Source((item.address,), item.address, (("driver", "GTiff"),))

    def once() -> T:
        with open_or_reuse(source) as dataset, sound_jpeg():
            return read(dataset)

    name = file_name(item.address)
    try:
        return with_retries(item.address, once)
    except InputError as error:
        raise AssetError([item], str(error)) from error
    except RasterioError as error:
        cause = f"{name}: cannot be read: {cause_of(item.address, error)}."
        if lasting_cause(error) or not is_web(item.address) or "not an image" in cause:
            raise AssetError([item], cause) from error
        raise ServerError(
            f"{name}: its download keeps breaking off. Run the same command to go on from there."
        ) from error


def _tile(item: Item, dataset: DatasetReader) -> Tile:
    name = file_name(item.address)
    if not dataset.crs:
        raise InputError(f"{name}: states no CRS.")
    if dataset.tags(ns="OVERVIEWS"):
        raise InputError(f"{name}: takes its overviews from another file.")
    x = dataset.width // 2
    y = dataset.height // 2
    centre = gpd.GeoSeries([shapely.box(x, y, x + 1, y + 1)], crs=dataset.crs)
    centre = centre.affine_transform(dataset.transform.to_shapely())
    pixel_m = centre.to_crs(metric_crs(name, centre)).area.iloc[0] ** 0.5
    if not 0 < pixel_m <= COARSEST_PIXEL_M:
        raise InputError(f"{name}: its {pixel_m:,.1f} m pixels are too coarse to show buildings.")
    step = 2 ** max(0, math.ceil(math.log2(FINEST_PIXEL_M / pixel_m) - 1e-6))
    bands = colour_bands(name, dataset, None)
    palette = has_palette(dataset, bands)
    return Tile(
        item=item,
        crs=dataset.crs,
        transform=dataset.transform * Affine.scale(step),
        size=(dataset.width // step, dataset.height // step),
        step=step,
        pixel_m=pixel_m * step,
        bands=bands,
        count=3 if palette else len(set(bands)),
        dtype="uint8" if palette else dataset.dtypes[0],
    )


def _parts(wanted: shapely.Geometry) -> list[Window]:
    """Cut a shape in pixels along the picture's own blocks, so that none is downloaded twice."""
    whole = _window(wanted)
    rows, columns = (
        range(start // PART_PX * PART_PX, stop, PART_PX) for start, stop in whole.toranges()
    )
    squares = (Window(column, row, PART_PX, PART_PX) for row, column in product(rows, columns))
    return [square.intersection(whole) for square in squares if _box(square).intersects(wanted)]


def _mosaic(
    tiles: Sequence[Tile], grid: Tile, part: Window
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return a part's (bands, rows, columns) pixels, and where any tile shows ground."""
    pixels = np.zeros((grid.count, part.height, part.width), grid.dtype)
    shown = np.zeros(pixels.shape[1:], bool)
    for tile in tiles:
        its_part = tile.in_pixels(grid.on_ground(_box(part)), grid.crs)
        its_part &= shapely.box(0, 0, *tile.size)
        if shown.all() or its_part.area < 1:
            continue
        window = _window(its_part)
        read = partial(
            read_shown,
            bands=tile.bands,
            pixel_m=tile.pixel_m,
            window=Window(*(tile.step * edge for edge in window.flatten())),
            out_shape=(window.height, window.width),
            resampling=Resampling.average,
        )
        values, valid = _from_picture(tile.item, read)
        # On one grid, as the tiles of a view mostly are, this only copies.
        placed, _ = reproject(
            np.concatenate([values[: grid.count], valid[None]]),
            np.zeros((grid.count + 1, *shown.shape), grid.dtype),
            src_transform=windows.transform(window, tile.transform),
            src_crs=tile.crs,
            dst_transform=windows.transform(part, grid.transform),
            dst_crs=grid.crs,
        )
        new = (placed[-1] > 0) & ~shown
        np.copyto(pixels, placed[:-1], where=new)
        shown |= new
    return pixels, shown


def _stored(parts: dict[Path, Window], view: View) -> Iterator[Part]:
    """Read the parts back, and refuse a picture that none of them shows."""
    blank = True
    for file, window in parts.items():
        with rasterio.open(file) as dataset:
            pixels = dataset.read()
            shown = dataset.read_masks(1) > 0
        blank = blank and not shown.any()
        yield window, pixels, shown
    if blank:
        raise AssetError(view.items, "Its picture is blank over the area.")


def _write(path: Path, grid: Tile, whole: Window, parts: Iterable[Part], view: View) -> None:
    """Write a window of a grid from its parts. What no part holds is masked."""
    profile = GEOTIFF | {
        "width": whole.width,
        "height": whole.height,
        "count": grid.count,
        "dtype": grid.dtype,
        "crs": grid.crs,
        "transform": windows.transform(whole, grid.transform),
        "photometric": "RGB" if grid.count == 3 else "MINISBLACK",
    }
    with _checked_write(path) as file, rasterio.open(file, "w", **profile) as out:
        out.update_tags(ns="IMAGERY", ACQUISITIONDATETIME=view.start[:19].replace("T", " "))
        out.update_tags(TIFFTAG_COPYRIGHT=view.credit)
        for part, pixels, shown in parts:
            column = part.col_off - whole.col_off
            window = Window(column, part.row_off - whole.row_off, part.width, part.height)
            out.write(pixels, window=window)
            out.write_mask(shown, window=window)


@contextmanager
def _checked_write(path: Path) -> Iterator[Path]:
    """Keep a GeoTIFF only if it can be read back, as closing it on a full disk raises nothing."""
    try:
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, **GDAL_SETTINGS),
            atomic_write(path) as file,
        ):
            yield file
            with rasterio.open(file) as written:
                if MaskFlags.per_dataset not in written.mask_flag_enums[0]:
                    raise RasterioError("Its mask is missing.")
                for _, window in written.block_windows(1):
                    written.read(1, window=window, masked=True)
    except (RasterioError, CPLE_BaseError) as error:
        raise OutputError(
            f"{path.name}: cannot be written. Make sure that the folder has room."
        ) from error


def _window(shape: shapely.Geometry) -> Window:
    """Return the whole pixels around a shape, heedless of rounding errors."""
    left, top, right, bottom = np.round(shape.bounds, 3)
    column = math.floor(left)
    row = math.floor(top)
    return Window(column, row, math.ceil(right) - column, math.ceil(bottom) - row)


def _box(window: Window) -> shapely.Geometry:
    """Return a window's shape, less its very edge, so that it does not touch its neighbours."""
    (top, bottom), (left, right) = window.toranges()
    return shapely.box(left + 0.01, top + 0.01, right - 0.01, bottom - 0.01)
