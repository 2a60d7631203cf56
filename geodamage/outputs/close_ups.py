"""Full-resolution pictures of the sites and blocks that matter most."""

import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from geodamage.classes import PIXEL_M
from geodamage.damage.summary import Summary
from geodamage.geometry import Bounds
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.reader import Imagery, Pixels, read_close_up

Taken = dict[Bounds, Picture]  # by their views
# All of them stay within a few megabytes.
MARGIN_M = 12
NARROWEST_M = 80
WIDEST_M = 260
NUMBERED = 12  # the sites that the briefing shows
# Of each list in the web map.
MOST_SITES = 100
MOST_BLOCKS = 20
READERS = 2  # threads, which GDAL lets decode at the same time


def wanted_close_ups(summary: Summary, sharp: bool) -> dict[str, Bounds]:
    """Return a square view of the first sites by id and, unless all is sharp, the first blocks."""
    sites = summary.sites[: NUMBERED if sharp else MOST_SITES]
    places = dict(zip(sites.site_id, sites.bounds.itertuples(index=False), strict=True))
    for listed in () if sharp else (summary.worst, summary.to_review):
        blocks = listed[~listed.is_empty][:MOST_BLOCKS]
        places |= zip(blocks.block_id, blocks.bounds.itertuples(index=False), strict=True)
    return {name: _view(place) for name, place in places.items()}


def read_close_ups(imagery: Imagery, views: Sequence[Bounds]) -> tuple[Taken, Taken]:
    """Return the pictures of views that were read whole, and of those where a file failed."""

    def read(view: Bounds) -> tuple[Picture | None, bool]:
        pixels = read_close_up(imagery, view)
        return picture("after", pixels, view, _pixel_m(view)), bool(pixels.unreadable.any())

    whole: Taken = {}
    holed: Taken = {}
    with ThreadPoolExecutor(READERS) as readers:
        for view, (item, failed) in zip(views, readers.map(read, views), strict=True):
            if item:
                (holed if failed else whole)[view] = item
    return whole, holed


def cut_close_ups(pictures: Sequence[Picture], views: Sequence[Bounds]) -> Taken:
    """Make close-ups of other pictures, for want of the image."""
    return {view: item for view in views if (item := _from_pictures(pictures, view))}


def _view(place: Bounds) -> Bounds:
    centre = np.add(place[:2], place[2:]) // 2
    reach = np.ceil(max(np.subtract(place[2:], place[:2])) / 2) + MARGIN_M
    reach = max(reach, NARROWEST_M / 2)
    return tuple(np.r_[centre - reach, centre + reach].tolist())


def _pixel_m(view: Bounds) -> float:
    return PIXEL_M * max(1, (view[2] - view[0]) / WIDEST_M)


def _from_pictures(pictures: Sequence[Picture], bounds: Bounds) -> Picture | None:
    rgba = np.asarray(mosaic(pictures, bounds, _pixel_m(bounds)))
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
