"""Many small views of one image, read at little more than the cost of the ground that they span."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, Pixels, read_pixels

NEIGHBOURS_M = 672  # each read levels 11 ha or more around it, so views this near are read as one
READERS = 2  # threads, which GDAL lets decode at the same time; each takes some 80 MB


def read_views(
    imagery: Imagery, views: Sequence[Bounds], pixel_m: float
) -> Iterator[tuple[int, Pixels]]:
    """Yield each view's number and pixels, in any order. Its edges move to the nearest pixel's."""
    table = pd.DataFrame(views, columns=["west", "south", "east", "north"])
    squares = table.groupby([table.west // NEIGHBOURS_M, table.south // NEIGHBOURS_M])
    read = partial(_read_together, imagery, pixel_m)
    with ThreadPoolExecutor(READERS) as readers:
        for found in readers.map(read, [near for _, near in squares]):
            yield from found.items()


def _read_together(imagery: Imagery, pixel_m: float, views: pd.DataFrame) -> dict[int, Pixels]:
    west, north = views.west.min(), views.north.max()
    sheet = read_pixels(imagery, (west, views.south.min(), views.east.max(), north), pixel_m)
    found = {}
    for number, view in views.iterrows():
        edges_m = [north - view.north, north - view.south, view.west - west, view.east - west]
        top, bottom, left, right = np.divide(edges_m, pixel_m).round().astype(int)
        found[number] = Pixels(*(layer[top:bottom, left:right] for layer in vars(sheet).values()))
    return found
