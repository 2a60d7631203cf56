"""Full-resolution pictures of the blocks that matter most."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from geodamage.classes import PIXEL_M
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.reader import Imagery, read_pixels
from geodamage.outputs.overview import Overview

MARGIN_M, WIDEST_M = 12, 130  # so that all of them stay within a few megabytes


def close_ups(
    summary: Overview, imagery: Imagery, each: int, review_too: bool
) -> dict[str, Picture]:
    """Return pictures by block id, of so many of the worst blocks and of the review list."""
    chosen = summary.blocks.loc[
        summary.worst.index[:each].union(summary.to_review.index[: each * review_too])
    ]

    def take(bounds: tuple[float, ...]) -> Picture | None:
        centre = np.add(bounds[:2], bounds[2:]) // 2
        reach = np.ceil(max(np.subtract(bounds[2:], bounds[:2])) / 2) + MARGIN_M
        west, south, east, north = np.r_[centre - reach, centre + reach].tolist()
        pixel_m = PIXEL_M * max(1, reach / WIDEST_M)
        pixels = read_pixels(imagery, (west, south, east, north), pixel_m)
        return picture("after", pixels, (west, south, east, north))

    with ThreadPoolExecutor(2) as pool:
        taken = pool.map(take, chosen.bounds.itertuples(index=False))
    return {block_id: item for block_id, item in zip(chosen.block_id, taken, strict=True) if item}
