"""Reading again after a failure: later, or from another scene."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
import shapely
from rasterio.errors import RasterioError

from geodamage.classes import PIXEL_M
from geodamage.imagery.reader import Bounds, Imagery, Pixels, is_remote, read_pixels

P = ParamSpec("P")
T = TypeVar("T")
LOCAL_WAITS_S, REMOTE_WAITS_S = (0.2, 0.8), (0.5, 1, 2, 4, 8, 16)


def patiently(path: str, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call read until it works, for about a second on a disk and half a minute on a server."""
    for wait in REMOTE_WAITS_S if is_remote(path) else LOCAL_WAITS_S:
        try:
            return read(*args, **kwargs)
        except RasterioError as error:
            if "response code: 40" in str(error):  # not found or not allowed: waiting will not help
                raise
            time.sleep(wait)
    return read(*args, **kwargs)


def read_sound_scenes(imagery: Imagery, bounds: Bounds) -> tuple[Pixels, float]:
    """Read the scenes that can be read here. Returns too the area that the others leave unseen."""
    pixels, failed = read_pixels(Imagery((), imagery.crs), bounds), []
    for scene in imagery.scenes:
        try:
            part = read_pixels(Imagery((scene,), imagery.crs), bounds)
        except RasterioError:
            failed.append(scene.outline)
            continue
        rgb = np.where(pixels.valid[..., None], pixels.rgb, part.rgb)
        pixels = Pixels(rgb, pixels.valid | part.valid)
        if pixels.valid.all():
            break
    unread = shapely.union_all(failed).intersection(shapely.box(*bounds))
    return pixels, min(unread.area, float((~pixels.valid).sum()) * PIXEL_M**2)
