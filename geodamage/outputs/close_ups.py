"""Full-resolution pictures of the blocks that matter most."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from geodamage.classes import PIXEL_M
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, Pixels, read_pixels
from geodamage.outputs.overview import Overview

MARGIN_M, WIDEST_M = 12, 130  # so that all of them stay within a few megabytes


def close_ups(
    summary: Overview, source: Imagery | Sequence[Picture], each: int, review_too: bool
) -> dict[str, Picture]:
    """Return pictures by block id, of so many of the worst blocks and of the review list.

    They come from the image or, where that is gone, from the pictures that were kept of it.
    """
    chosen = summary.blocks.loc[
        summary.worst.index[:each].union(summary.to_review.index[: each * review_too])
    ]

    def take(block: Bounds) -> Picture | None:
        centre = np.add(block[:2], block[2:]) // 2
        reach = np.ceil(max(np.subtract(block[2:], block[:2])) / 2) + MARGIN_M
        bounds = tuple(np.r_[centre - reach, centre + reach].tolist())
        pixel_m = PIXEL_M * max(1, reach / WIDEST_M)
        if not isinstance(source, Imagery):
            return _from_pictures(source, bounds, pixel_m)
        return picture("after", read_pixels(source, bounds, pixel_m), bounds)

    with ThreadPoolExecutor(2) as pool:
        taken = pool.map(take, chosen.bounds.itertuples(index=False))
    return {block_id: item for block_id, item in zip(chosen.block_id, taken, strict=True) if item}


def _from_pictures(pictures: Sequence[Picture], bounds: Bounds, pixel_m: float) -> Picture | None:
    for item in pictures:  # as it is, since each compression loses a little
        if item.when == "after" and np.allclose(item.bounds, bounds, rtol=0, atol=0.01):
            return item
    rgba = np.asarray(mosaic(pictures, bounds, pixel_m))
    valid = rgba[..., 3] > 127
    nowhere = np.zeros_like(valid)
    return picture("after", Pixels(rgba[..., :3], valid, nowhere, nowhere), bounds)


def mosaic(pictures: Sequence[Picture], bounds: Bounds, pixel_m: float) -> Image.Image:
    """Lay the pictures from after the earthquake on a clear sheet, the later over the earlier."""
    west, south, east, north = bounds
    shape = max(1, round((east - west) / pixel_m)), max(1, round((north - south) / pixel_m))
    sheet = Image.new("RGBA", shape, (255, 255, 255, 0))
    for item in pictures:
        shared = shapely.box(*item.bounds) & shapely.box(*bounds)
        if item.when != "after" or not shared.area:
            continue
        left, top, right, bottom = _pixel_box(shared.bounds, bounds, sheet.size).round().astype(int)
        image = Image.open(io.BytesIO(item.content)).convert("RGBA")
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
