"""Many small views of one image, read at little more than the cost of the ground that they span."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, Pixels, read_pixels

NEIGHBOURS_M = 672  # each read levels 11 ha or more around it, so views this near are read as one


def read_views(
    imagery: Imagery, views: Sequence[Bounds], pixel_m: float
) -> Iterator[tuple[int, Pixels]]:
    """Yield each view's number and pixels, in any order. Its edges move to the nearest pixel's."""
    table = pd.DataFrame(views, columns=["west", "south", "east", "north"])
    for _, near in table.groupby([table.west // NEIGHBOURS_M, table.south // NEIGHBOURS_M]):
        west, north = near.west.min(), near.north.max()
        sheet = read_pixels(imagery, (west, near.south.min(), near.east.max(), north), pixel_m)
        for number, view in near.iterrows():
            edges_m = [north - view.north, north - view.south, view.west - west, view.east - west]
            top, bottom, left, right = np.divide(edges_m, pixel_m).round().astype(int)
            layers = (layer[top:bottom, left:right] for layer in vars(sheet).values())
            yield number, Pixels(*layers)
