"""Full-resolution pictures of the blocks that matter most."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest

import numpy as np
from rasterio.errors import RasterioError

from geodamage.classes import PIXEL_M
from geodamage.display.overview import Overview
from geodamage.inputs.imagery import Imagery, read_pixels
from geodamage.store.pictures import Picture, picture

MOST = 200
MARGIN_M, WIDEST_M = 12, 170  # so that all of them stay within a few megabytes


def close_ups(summary: Overview, imagery: Imagery, most: int) -> dict[str, Picture]:
    """Return pictures by block id, taken in turn from the worst blocks and the review list."""
    turns = chain.from_iterable(zip_longest(summary.worst.index, summary.to_review.index))
    chosen = summary.blocks.loc[
        [index for index in dict.fromkeys(turns) if index is not None][:most]
    ]

    def take(bounds: tuple[float, ...]) -> Picture | None:
        centre = np.add(bounds[:2], bounds[2:]) // 2
        reach = np.ceil(max(np.subtract(bounds[2:], bounds[:2])) / 2) + MARGIN_M
        west, south, east, north = np.r_[centre - reach, centre + reach].tolist()
        pixel_m = PIXEL_M * max(1, reach / WIDEST_M)
        try:
            pixels = read_pixels(imagery, (west, south, east, north), pixel_m)
        except RasterioError:  # the overview shows this block, if less sharply
            return None
        return picture("after", pixels, (west, south, east, north))

    with ThreadPoolExecutor(4) as pool:
        taken = pool.map(take, chosen.bounds.itertuples(index=False))
    return {block_id: item for block_id, item in zip(chosen.block_id, taken, strict=True) if item}
