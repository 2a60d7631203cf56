"""Reading again after a failure: for a while, as disks and servers recover."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from rasterio.errors import RasterioError

from geodamage.urls import is_remote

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
