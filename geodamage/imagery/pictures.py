"""Small pictures of the ground, kept so that maps can be drawn again without the image."""

import io
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from pyproj import CRS
from rasterio.features import geometry_mask
from rasterio.transform import from_bounds
from rasterio.warp import reproject, transform_bounds

from geodamage.classes import PIXEL_M
from geodamage.files import atomic_write
from geodamage.geometry import Bounds
from geodamage.grid import shape_of
from geodamage.imagery.reader import Imagery, Pixels, read_close_up

if TYPE_CHECKING:  # a worker starts sooner without it
    import geopandas as gpd

When = Literal["after", "before"]
QUALITY = 66
READERS = 2  # threads, which GDAL lets decode at the same time


class Picture(NamedTuple):
    """A compressed picture of a rectangle, from after the earthquake or before it."""

    when: When
    bounds: Bounds
    pixel_m: float
    content: bytes  # JPEG or WebP


def picture(when: When, pixels: Pixels, bounds: Bounds, pixel_m: float = PIXEL_M) -> Picture | None:
    """Compress the valid part of some pixels, at pixel_m or as they are if that is coarser."""
    west, _, east, north = bounds
    given_m = (east - west) / pixels.valid.shape[1]
    rows, columns = (np.flatnonzero(pixels.valid.any(axis)) for axis in (1, 0))
    if not len(rows):
        return None
    top = int(rows[0])
    bottom = int(rows[-1]) + 1
    left = int(columns[0])
    right = int(columns[-1]) + 1
    cut = np.s_[top:bottom, left:right]
    content = _compressed(pixels.rgb[cut], pixels.valid[cut], scale=min(1, given_m / pixel_m))
    cut_west = west + left * given_m
    cut_east = west + right * given_m
    cut_north = north - top * given_m
    cut_south = north - bottom * given_m
    return Picture(when, (cut_west, cut_south, cut_east, cut_north), max(given_m, pixel_m), content)


def _compressed(rgb: NDArray[np.uint8], valid: NDArray[np.bool_], scale: float) -> bytes:
    """JPEG is far quicker to write than WebP, but cannot leave gaps transparent."""
    image = Image.fromarray(rgb)
    file = io.BytesIO()
    options: dict[str, Any] = {"format": "JPEG", "optimize": True}
    if not valid.all():
        image.putalpha(Image.fromarray(valid.view(np.uint8) * 255))
        options = {"format": "WEBP", "method": 0}
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image.resize(size, Image.Resampling.BOX, reducing_gap=1).save(file, quality=QUALITY, **options)
    return file.getvalue()


def save_pictures(pictures: Sequence[Picture], path: Path) -> None:
    """Write the pictures as one zip archive, with an index of their places."""
    with atomic_write(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("index.json", json.dumps([item[:3] for item in pictures]))
        for number, item in enumerate(pictures):
            archive.writestr(str(number), item.content)


def load_pictures(path: Path) -> list[Picture]:
    """Return the pictures, or none if the file is gone."""
    if not path.exists():
        return []
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read("index.json"))
        return [
            Picture(when, tuple(bounds), size, archive.read(str(n)))
            for n, (when, bounds, size) in enumerate(index)
        ]


def moved_pictures(pictures: Sequence[Picture], crs: CRS, hidden: "gpd.GeoSeries") -> list[Picture]:
    """Warp pictures from their CRS to that of some ground, and make them clear on that ground."""
    moved = []
    for item in pictures:
        bounds = transform_bounds(crs, hidden.crs, *item.bounds)
        holes = hidden.iloc[hidden.sindex.query(shapely.box(*bounds), "intersects")]
        if crs == hidden.crs and holes.empty:
            moved.append(item)
            continue
        rgba = np.asarray(Image.open(io.BytesIO(item.content)).convert("RGBA")).transpose(2, 0, 1)
        height, width = np.maximum(shape_of(bounds, item.pixel_m), 1)
        west, _, _, north = bounds
        bounds = (west, north - height * item.pixel_m, west + width * item.pixel_m, north)
        grid = from_bounds(*bounds, width, height)
        warped, _ = reproject(
            rgba,
            np.zeros((4, height, width), np.uint8),
            src_transform=from_bounds(*item.bounds, *rgba.shape[:0:-1]),
            src_crs=crs,
            dst_transform=grid,
            dst_crs=hidden.crs,
        )
        valid = warped[3] > 127
        if len(holes):
            valid &= geometry_mask(holes, valid.shape, grid)
        nowhere = np.zeros_like(valid)
        pixels = Pixels(warped[:3].transpose(1, 2, 0), valid, nowhere, nowhere)
        moved += filter(None, [picture(item.when, pixels, bounds, item.pixel_m)])
    return moved


def taken(when: When, pictures: Sequence[Picture]) -> list[Picture]:
    """Return the pictures from after the earthquake, or those from before it."""
    return [item for item in pictures if item.when == when]


def read_close_ups(
    source: Imagery | Sequence[Picture],
    views: Iterable[tuple[Bounds, float]],
    true_colours: bool = False,
) -> Iterator[Pixels]:
    """Yield each view at its pixel size: from the imagery or, where that is gone, from pictures."""

    def read(view: tuple[Bounds, float]) -> Pixels:
        if isinstance(source, Imagery):
            return read_close_up(source, *view, true_colours)
        rgba = np.asarray(picture_mosaic(source, *view))
        valid = rgba[..., 3] > 127
        nowhere = np.zeros_like(valid)
        return Pixels(rgba[..., :3], valid, nowhere, nowhere)

    with ThreadPoolExecutor(READERS) as readers:
        yield from readers.map(read, views)


def picture_mosaic(pictures: Sequence[Picture], bounds: Bounds, pixel_m: float) -> Image.Image:
    """Lay pictures on a clear sheet, the later over the earlier."""
    west, south, east, north = bounds
    shape = max(1, round((east - west) / pixel_m)), max(1, round((north - south) / pixel_m))
    sheet = Image.new("RGBA", shape, (255, 255, 255, 0))
    for item in pictures:
        shared = shapely.box(*item.bounds) & shapely.box(*bounds)
        if not shared.area:
            continue
        left, top, right, bottom = _pixel_box(shared.bounds, bounds, sheet.size).round().astype(int)
        stored = Image.open(io.BytesIO(item.content))
        shrink = item.pixel_m / pixel_m  # a JPEG is decoded far faster at a fraction of its size
        stored.draft(None, (math.ceil(stored.width * shrink), math.ceil(stored.height * shrink)))
        image = stored.convert("RGBA")
        size = max(1, right - left), max(1, bottom - top)
        box = tuple(_pixel_box(shared.bounds, item.bounds, image.size))
        part = image.resize(size, Image.Resampling.BILINEAR, box)
        sheet.paste(part, (left, top), part)
    return sheet


def _pixel_box(part: Bounds, whole: Bounds, size: tuple[int, int]) -> NDArray[np.float64]:
    """Return the left, top, right and bottom of a part, in the pixels of a picture of the whole."""
    west, south, east, north = whole
    corners = np.array([[part[0], part[3]], [part[2], part[1]]])
    shares = (corners - (west, north)) / (east - west, south - north)
    return np.asarray((shares.clip(0, 1) * size).ravel())
